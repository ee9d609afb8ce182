"""Ask a write tool's hooks what a call would do, and how many people must approve it."""

from dataclasses import dataclass
from datetime import datetime

from loops.core import jsontext, results
from loops.core.backoff import back_off
from loops.core.digests import sameness
from loops.core.masking import Mask
from loops.models import Operation
from loops.runner import invoke
from loops.runner.invoke import Crashed, Declined, Ending, Returned, TimedOut
from loops.tools.agent import BaseAgent
from loops.tools.contract import Preview
from loops.tools.signature import Arguments, exact_json
from loops.tools.tool import WriteTool

MAX_APPROVALS = 2**31 - 1  # What the column holds.
_SUMMARY_LENGTH = 200


@dataclass(frozen=True)
class Assessment:
    arguments: str
    summary: str
    changes: str
    approvals: int  # As the hook says: 0 may yet count as 1.


def declared_tool(agent: BaseAgent, operation: Operation) -> WriteTool | None:
    """The operation's tool, unless it has been removed or changed since the call was made."""
    tool = agent.tools.get(operation.tool)
    return tool if isinstance(tool, WriteTool) and tool.fingerprint == operation.fingerprint else None


def assess(tool: WriteTool, operation: Operation, arguments: Arguments) -> Assessment | Declined | Crashed | TimedOut:
    declared = call_hook(tool, "still_declared", operation, arguments)  # An MCP server can change its tools as we run.
    if declared and not isinstance(declared, Returned):
        return declared
    preview = call_hook(tool, "preview", operation, arguments) or Returned(_plain_preview(tool, arguments))
    if not isinstance(preview, Returned):
        return preview
    if not isinstance(preview.value, Preview):
        return Crashed(f"The preview hook of {tool.name} returned {type(preview.value).__name__}, not a Preview.")
    try:
        changes = results.serialise({str(label): pair for label, pair in preview.value.changes.items()})
    except Exception as error:
        return Crashed(f"The preview's changes cannot be written as JSON: {error!r}")
    count = call_hook(tool, "approvals", operation, arguments) or Returned(1)
    if not isinstance(count, Returned):
        return count
    if type(count.value) is not int or not 0 <= count.value <= MAX_APPROVALS:
        return Crashed(f"The approvals hook of {tool.name} returned {count.value!r}, not a whole number from 0 up.")
    return Assessment(jsontext.dumps(arguments.final), preview.value.summary, changes, count.value)


def call_hook(tool: WriteTool, name: str, operation: Operation, arguments: Arguments) -> Ending | None:
    """None if the tool has no such hook."""
    if name not in tool.hooks:
        return None
    context = invoke.context_for(operation.task, invoke.in_seconds(tool.timeout), operation)
    return invoke.call(lambda: tool.hooks[name](context, tool.fresh(arguments)), tool.timeout)


def retry_time(operation: Operation) -> datetime:
    """When to run a hook again that has just failed, or could not tell."""
    return invoke.in_seconds(back_off(operation.tries + 1, first=0.5, longest=300))


def subject_key(tool: WriteTool, arguments: Arguments) -> str:
    """Made from the validated value, so that a validator which tidies ids also unites their spellings."""
    if tool.subject is None:
        return ""
    return sameness([tool.subject, exact_json(arguments.keywords.get(tool.subject))])


def repeat_key(tool: WriteTool, arguments: Arguments) -> str:
    return sameness([tool.name, subject_key(tool, arguments) or exact_json(arguments.keywords)])


def _plain_preview(tool: WriteTool, arguments: Arguments) -> Preview:
    # Whole values or none: a mask could not recognise a sensitive value that was cut short.
    masked = Mask(tool.sensitive).value(arguments.final)
    shown = ", ".join(f"{name} {jsontext.dumps(value)}" for name, value in masked.items())
    action = tool.name.replace("_", " ").strip().capitalize() or tool.name
    return Preview(f"{action}: {shown}" if 0 < len(shown) <= _SUMMARY_LENGTH else action)
