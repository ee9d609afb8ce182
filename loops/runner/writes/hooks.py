"""Ask a write tool's hooks what a call would do, and who must approve it.

They are asked when the write is proposed, when it is edited, and again just before it is sent. Hooks are the user's
code, so each runs within the tool's timeout, with no lock held, and whatever it returns is checked here.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from loops.core import jsontext, money, results, subjects
from loops.core.arguments import ArgumentError
from loops.core.backoff import back_off
from loops.core.jsontext import exact_json
from loops.core.masking import Mask
from loops.core.results import Result
from loops.core.sameness import same_values
from loops.models import Operation
from loops.policy.declarations import Ruling
from loops.runner import invoke
from loops.runner.invoke import Crashed, Declined, Ending, Returned, TimedOut
from loops.tools.agent import BaseAgent
from loops.tools.contract import Preview
from loops.tools.received import as_received
from loops.tools.signature import Arguments
from loops.tools.tool import WriteTool

_SUMMARY_LENGTH = 200


@dataclass(frozen=True)
class Assessment:
    """What the hooks said of one call. Its fields become the operation's terms and keys."""

    arguments: str
    runs_with: str  # Empty unless the tool's validators change a value.
    summary: str
    changes: str
    amount: str  # Empty if the preview gives none.
    currency: str
    ruling: Ruling
    repeatable: bool
    subject_key: str
    repeat_key: str


def declared_tool(agent: BaseAgent, operation: Operation) -> WriteTool | None:
    """Return the operation's tool, or None if it has been removed or changed since the call was made.

    An unavailable tool is not known to have changed. `assess_stored` keeps its writes waiting until that can be told.
    """
    tool = agent.tools.get(operation.tool)
    if isinstance(tool, WriteTool) and (tool.unavailable or tool.fingerprint == operation.fingerprint):
        return tool
    return None


def assess(tool: WriteTool, operation: Operation, arguments: Arguments) -> Assessment | Declined | Crashed | TimedOut:
    """Run the hooks in turn. If one declines, crashes or times out, that is returned in place of an assessment."""
    received = as_received(arguments.keywords)
    if unsteady := _unsteady_arguments(tool, arguments, received):
        return Crashed(
            f"The validators of {tool.name} gave {unsteady} another value when they ran again, so nobody could be "
            "shown what would run. Work such a value out in the tool itself, or in a default_factory."
        )
    runs_with = "" if same_values(received, arguments.final) else jsontext.dumps(received)
    declared = call_hook(tool, "still_declared", operation, arguments)  # An MCP server can change its tools as we run.
    if declared and not isinstance(declared, Returned):
        return declared
    shown = received if runs_with else arguments.final
    preview = call_hook(tool, "preview", operation, arguments)
    if preview is None:
        preview = Returned(_plain_preview(tool, shown))
    if not isinstance(preview, Returned):
        return preview
    if not isinstance(preview.value, Preview):
        return Crashed(f"The preview hook of {tool.name} returned {type(preview.value).__name__}, not a Preview.")
    try:
        changes = results.serialise({str(label): pair for label, pair in preview.value.changes.items()})
    except Exception as error:
        return Crashed(f"The preview's changes cannot be written as JSON: {error!r}")
    approvals = call_hook(tool, "approvals", operation, arguments)
    if approvals is None:
        approvals = Returned(1)
    if not isinstance(approvals, Returned):
        return approvals
    try:
        ruling = Ruling.of(approvals.value)
    except ValueError as error:
        return Crashed(f"The approvals hook of {tool.name} returned something senseless: {error}.")
    repeatable = tool.repeatable and preview.value.amount is None  # Money is never sent again without a look.
    return Assessment(
        arguments=jsontext.dumps(arguments.final),
        runs_with=runs_with,
        summary=preview.value.summary,
        changes=changes,
        amount="" if preview.value.amount is None else money.as_text(preview.value.amount),
        currency=(preview.value.currency or "").upper(),
        ruling=ruling,
        repeatable=repeatable,
        subject_key=subject_key(tool, arguments),
        repeat_key=_repeat_key(tool, operation, arguments, repeatable),
    )


def assess_stored(tool: WriteTool, operation: Operation) -> tuple[Arguments, Assessment] | Result | Crashed | TimedOut:
    """Run the hooks again on what is stored. A Result is the refusal with which the operation must end."""
    if why := tool.unavailable:
        return Crashed(why)
    if tool.started_unavailable and tool.fingerprint != operation.fingerprint:  # Its schema may only just have come.
        return results.stale_tool()
    try:
        arguments = tool.bind(operation.arguments)
    except ArgumentError:  # Its validators have changed, though its schema has not.
        return results.stale_tool()
    match assess(tool, operation, arguments):
        case Assessment() as assessment:
            return arguments, assessment
        case Declined(code, message):
            return results.refusal(code, message)
        case failed:
            return failed


def call_hook(tool: WriteTool, name: str, operation: Operation, arguments: Arguments) -> Ending | None:
    """Run one hook on a fresh copy of the arguments. Returns None if the tool has no such hook."""
    if name not in tool.hooks:
        return None
    context = invoke.context_for(operation.task, invoke.in_seconds(tool.timeout), operation)
    return invoke.call(lambda: tool.hooks[name](context, tool.fresh(arguments)), tool.timeout, f"{tool.name}.{name}")


def retry_time(operation: Operation) -> datetime:
    """Say when to run a hook again that has just failed, or could not tell."""
    return invoke.in_seconds(back_off(operation.tries + 1, first=0.5, longest=300))


def subject_key(tool: WriteTool, arguments: Arguments) -> str:
    """Digest the subject's validated value, so that a validator which tidies ids also unites their spellings."""
    if tool.subject is None:
        return ""
    return subjects.subject_key(tool.subject, _comparable(arguments.keywords.get(tool.subject)))


def _repeat_key(tool: WriteTool, operation: Operation, arguments: Arguments, repeatable: bool) -> str:
    """Return the key that a write shares with its repeats."""
    if repeatable:  # With the task in it, the same tag in another conversation is no repeat.
        return subjects.repeat_key(tool.name, [operation.task_id, _comparable(arguments.keywords)])
    return subjects.repeat_key(tool.name, subject_key(tool, arguments) or _comparable(arguments.keywords))


def _comparable(value: Any) -> Any:
    """Write a value as stored keys were made, with `exact_json`, unless it is an object that a validator made."""
    try:
        return exact_json(value)
    except ValueError:
        return as_received(value)


def _unsteady_arguments(tool: WriteTool, arguments: Arguments, received: dict[str, Any]) -> str:
    """Name the arguments whose values differ between two validations in a row."""
    try:
        again = as_received(tool.fresh(arguments))
    except ArgumentError:
        return "the arguments"
    return ", ".join(name for name in received | again if not same_values(received.get(name), again.get(name)))


def _plain_preview(tool: WriteTool, arguments: dict[str, Any]) -> Preview:
    """Make a preview for a tool that has no hook for one."""
    # Whole values or none: a mask could not recognise a sensitive value that was cut short.
    masked = Mask(tool.sensitive).value(arguments)
    shown = ", ".join(f"{name} {jsontext.dumps(value)}" for name, value in masked.items())
    action = tool.name.replace("_", " ").strip().capitalize() or tool.name
    return Preview(f"{action}: {shown}" if 0 < len(shown) <= _SUMMARY_LENGTH else action)
