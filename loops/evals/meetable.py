"""Find expectations that no agent could meet, or that no agent could miss. Such a case tests nothing."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from loops.core.arguments import ArgumentError
from loops.evals.cases import Expected, Write, plain_words
from loops.tools.agent import BaseAgent
from loops.tools.tool import Tool, WriteTool


def unmeetable(
    expected: Expected, agents: Iterable[BaseAgent], recorded: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    """Yield each field of `expected` that is at fault, with the reason.

    `recorded` gives the kind of each tool that the case's task called. Those count as known, since they may belong to
    an agent that is not served here.
    """
    tools = [tool for agent in agents for tool in agent.tools.values()]
    known = {tool.name for tool in tools} | recorded.keys()
    for number, write in enumerate(expected.writes, 1):
        if problem := _write_problem(write, tools, recorded):
            yield "writes", f"Write {number}: {problem}"
    for field in ("must_call", "must_not_call"):
        for name in getattr(expected, field):
            if name not in known:
                yield field, _unknown(name)
    for name in expected.must_not_call:
        if name in expected.must_call or any(write.tool == name for write in expected.writes):
            yield "must_not_call", f"{name} is also among the tools that must be called."
    for forbidden in expected.must_not_say:
        if any(plain_words(forbidden) in plain_words(required) for required in expected.must_say):
            yield "must_not_say", f"“{forbidden}” is part of the words that the answer must hold."


def refusal_of(write: Write, tool: Tool[..., Any]) -> str:
    """Say why no call to this tool could be this write, or return nothing if one could.

    The tool's `free_text` fields are not compared, so they may be left out or hold anything.
    """
    if not isinstance(tool, WriteTool):
        return f"{tool.name} is a read, and only writes can be expected. Put it among the tools that must be called."
    try:
        tool.bind(write.text)
    except ArgumentError as error:
        problems = [(field, rule) for field, rule in error.problems if field.partition(".")[0] not in tool.free_text]
        if problems:
            return f"{tool.name} would refuse it: {ArgumentError(*problems)}."
    return ""


def _write_problem(write: Write, tools: Collection[Tool[..., Any]], recorded: Mapping[str, str]) -> str:
    """Say why no agent could make this write.

    Agents may have different tools of one name, and one of them is enough.
    """
    refusals = [refusal_of(write, tool) for tool in tools if tool.name == write.tool]
    if refusals:
        return refusals[0] if all(refusals) else ""
    if recorded.get(write.tool) == "read":
        return f"{write.tool} is a read, and only writes can be expected."
    return "" if write.tool in recorded else _unknown(write.tool)


def _unknown(name: str) -> str:
    return f"No agent has a tool called {name[:80]!r}."
