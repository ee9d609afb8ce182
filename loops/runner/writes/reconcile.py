"""Ask a tool's reconcile hook what came of a write whose outcome is unknown, or that was accepted."""

from dataclasses import dataclass
from datetime import datetime

from django.utils import timezone

from loops.core import results
from loops.core.arguments import ArgumentError
from loops.core.results import Acceptance, Result
from loops.core.vocabulary import Outcome, State, Status
from loops.models import Operation
from loops.runner import tasks
from loops.runner.invoke import Crashed, Declined, Returned
from loops.runner.run import BaseRun
from loops.runner.writes import hooks, outcomes
from loops.runner.writes.dispatch import locked_if_unchanged
from loops.tools.agent import BaseAgent
from loops.tools.tool import WriteTool

_FOUND = {
    Outcome.SUCCEEDED: "The automatic check found that it happened.",
    Outcome.FAILED: "The automatic check found that it did not happen.",
    Outcome.ACCEPTED: "The automatic check found that the service has accepted it.",
}


@dataclass(frozen=True)
class Answer:
    result: Result | None  # None: the hook could not tell.
    was_due_at: datetime | None
    retry_at: datetime
    trace: str = ""


def reconciler(agent: BaseAgent, operation: Operation) -> WriteTool | None:
    """The tool, if it has a hook that can speak for this operation. Another version may keep other records."""
    tool = agent.tools.get(operation.tool)
    if isinstance(tool, WriteTool) and tool.version == operation.tool_version and "reconcile" in tool.hooks:
        return tool
    return None


def reconcile(run: BaseRun, operation: Operation) -> None:
    """For an unknown outcome, which its task waits for."""
    tool = reconciler(run.agent, operation)
    if tool is None:
        return run.wait(Status.NEEDS_RECONCILIATION)
    if operation.retry_at and operation.retry_at > timezone.now():
        return run.wait(Status.NEEDS_RECONCILIATION, operation.retry_at)
    answer = ask_hook(run.agent, tool, operation)
    run.restart_clock()
    with locked_if_unchanged(run, operation):
        if record(operation, answer):
            tasks.resume(run.task)
    return None


def ask_hook(agent: BaseAgent, tool: WriteTool, operation: Operation) -> Answer:
    """Whether it is too early for "did not happen" is judged as of before the hook looks, not after."""
    too_early_until = operation.may_arrive_until
    too_early = too_early_until or operation.is_still_running
    try:
        ending = hooks.call_hook(tool, "reconcile", operation, tool.bind(operation.arguments))
    except ArgumentError as error:
        ending = Crashed(f"The stored arguments no longer fit the tool: {error}")
    result = None
    match ending:
        case Returned(value) if value is not None and value is not False:
            result = outcomes.result_of_return(value, agent.budget.result_bytes)
        case Declined(code, message) if not too_early:
            result = results.failure(code, message)
    retry_at = min(filter(None, [hooks.retry_time(operation), too_early_until]))
    return Answer(result, operation.retry_at, retry_at, ending.trace if isinstance(ending, Crashed) else "")


def record(operation: Operation, answer: Answer) -> bool:
    """Whether the operation moved."""
    result, was_accepted = answer.result, operation.state == State.ACCEPTED
    if was_accepted and isinstance(result, Acceptance) and result.reference == operation.accepted_reference:
        result = None
    if result:
        outcomes.conclude(operation, result, _FOUND[result.outcome])
    if not result or (was_accepted and operation.state == State.ACCEPTED):
        outcomes.check_later(operation, answer.was_due_at, answer.retry_at, answer.trace)
    return result is not None
