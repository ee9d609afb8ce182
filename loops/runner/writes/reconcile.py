"""Find out what came of a write whose outcome is unknown. The model is never asked."""

from django.utils import timezone

from loops.core import results
from loops.core.arguments import ArgumentError
from loops.core.vocabulary import Status
from loops.models import Operation
from loops.runner import tasks
from loops.runner.invoke import Crashed, Declined, Ending, Returned
from loops.runner.run import Run
from loops.runner.writes import hooks, operations
from loops.runner.writes.dispatch import locked_if_unchanged
from loops.tools.agent import Agent
from loops.tools.tool import WriteTool


def reconciler(agent: Agent, operation: Operation) -> WriteTool | None:
    """The tool, if it has a hook that can speak for this operation. Another version may keep other records."""
    tool = agent.tools.get(operation.tool)
    if isinstance(tool, WriteTool) and tool.version == operation.tool_version and "reconcile" in tool.hooks:
        return tool
    return None


def reconcile(run: Run, operation: Operation) -> None:
    tool = reconciler(run.agent, operation)
    if tool is None:
        return run.wait(Status.NEEDS_RECONCILIATION)
    if operation.retry_at and operation.retry_at > timezone.now():
        return run.wait(Status.NEEDS_RECONCILIATION, operation.retry_at)
    too_early_until = operation.may_arrive_until  # As of before the hook looks, not after.
    ending = _ask_hook(tool, operation)
    run.restart_clock()
    with locked_if_unchanged(run, operation):
        match ending:
            case Returned(value) if value is not None and value is not False:
                result = results.of_write(value, run.agent.budget.result_bytes)
                operations.conclude(operation, result, "The automatic check found that it happened.")
            case Declined(code, message) if not too_early_until:
                result = results.failure(code, message)
                operations.conclude(operation, result, "The automatic check found that it did not happen.")
            case _:
                retry_at = min(filter(None, [hooks.retry_time(operation), too_early_until]))
                operations.try_later(operation, retry_at, ending.trace if isinstance(ending, Crashed) else "")
                return None
        tasks.resume(run.task)
    return None


def _ask_hook(tool: WriteTool, operation: Operation) -> Ending | None:
    try:
        return hooks.call_hook(tool, "reconcile", operation, tool.bind(operation.arguments))
    except ArgumentError as error:
        return Crashed(f"The stored arguments no longer fit the tool: {error}")
