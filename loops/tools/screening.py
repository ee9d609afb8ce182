"""Judge one call alone: is its tool registered, and are its arguments valid?"""

import traceback

from loops.core import results
from loops.core.arguments import ArgumentError
from loops.core.results import Result
from loops.core.vocabulary import Code
from loops.tools.agent import Agent, BaseAgent
from loops.tools.signature import Arguments
from loops.tools.tool import UNAVAILABLE


def screen(agent: BaseAgent, name: str, text: str | None) -> Arguments | Result:
    """Return the call's validated arguments, or else the refusal that the model is to be told."""
    tool = agent.tools.get(name)
    if tool is None:
        known = ", ".join(agent.tools) or "none"
        return results.refusal(Code.UNKNOWN_TOOL, f"There is no tool {name[:80]!r}. The tools are: {known}.")
    if tool.unavailable:
        return results.refusal(Code.TOOL_ERROR, f"{UNAVAILABLE} Nothing was sent.", tool.unavailable)
    empty = (text or "").strip() in ("", "null")
    lenient = not isinstance(agent, Agent) or agent.model.rules.lenient
    if empty and lenient and not tool.signature.schema.get("properties"):
        # Some servers and clients send nothing at all for a tool that takes no arguments.
        text = "{}"
    try:
        return tool.bind(text or "")
    except ArgumentError as error:
        trace = "".join(traceback.format_exception(error.__cause__)) if error.__cause__ else ""
        return results.refusal(Code.INVALID_ARGUMENTS, str(error), trace)
