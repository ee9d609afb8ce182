"""Ask a tool's reconcile hook what came of a write whose outcome is unknown, or that its service has only accepted.

A task waits for an unknown outcome, so its own worker asks, in `reconcile`. The task of an accepted write has gone on,
or has ended, so a periodic job asks, in `start_due_checks`, and needs no lease. A reconcile hook only looks, so it does
no harm if two workers ever run it at once: the first answer wins.
"""

import logging
import threading
from dataclasses import dataclass
from datetime import datetime

from django.db import connection
from django.db.models import QuerySet
from django.utils import timezone

from loops.core import results
from loops.core.arguments import ArgumentError
from loops.core.results import Acceptance, Result
from loops.core.vocabulary import Outcome, State, Status
from loops.models import Operation
from loops.models.db import writing
from loops.runner import agent_registry, tasks
from loops.runner.invoke import Crashed, Declined, Returned, in_seconds
from loops.runner.run import BaseRun
from loops.runner.writes import hooks, moves, outcomes
from loops.runner.writes.dispatch import locked_if_unchanged
from loops.tools.agent import BaseAgent
from loops.tools.tool import WriteTool

log = logging.getLogger(__name__)
_AT_ONCE = 16
_NO_HOOK_SECONDS = 300  # A later deploy may bring one.
_FOUND = {
    Outcome.SUCCEEDED: "The automatic check found that it happened.",
    Outcome.FAILED: "The automatic check found that it did not happen.",
    Outcome.ACCEPTED: "The automatic check found that the service has accepted it.",
}
_checking: dict[str, threading.Thread] = {}  # By the operation's id.


@dataclass(frozen=True)
class Answer:
    result: Result | None  # None if the hook could not tell.
    was_due_at: datetime | None
    retry_at: datetime
    trace: str = ""


def reconciler(agent: BaseAgent, operation: Operation) -> WriteTool | None:
    """Return the tool, if its hook can speak for this operation. Another version of it may keep other records."""
    tool = agent.tools.get(operation.tool)
    if isinstance(tool, WriteTool) and tool.version == operation.tool_version and "reconcile" in tool.hooks:
        return tool
    return None


def reconcile(run: BaseRun, operation: Operation) -> None:
    """Ask the hook about an unknown outcome if that is due, or else let the task wait."""
    tool = reconciler(run.agent, operation)
    if tool is None:
        run.wait(Status.NEEDS_RECONCILIATION)
    if operation.retry_at and operation.retry_at > timezone.now():
        run.wait(Status.NEEDS_RECONCILIATION, operation.retry_at)
    answer = _ask_hook(run.agent, tool, operation)
    run.restart_clock()
    with locked_if_unchanged(run, operation):
        if _record(operation, answer):
            tasks.resume(run.task)


def start_due_checks() -> None:
    """Check the accepted writes that are due, each on its own thread, so that a hook which hangs delays no other."""
    for operation_id in [pk for pk, thread in _checking.items() if not thread.is_alive()]:
        del _checking[operation_id]
    for operation in accepted_and_due().exclude(pk__in=list(_checking))[: _AT_ONCE - len(_checking)]:
        _checking[operation.pk] = threading.Thread(target=_check_alone, args=[operation], name="settle", daemon=True)
        _checking[operation.pk].start()


def accepted_and_due() -> QuerySet[Operation]:
    accepted = Operation.objects.filter(state=State.ACCEPTED, retry_at__lte=timezone.now())
    ours = accepted.filter(task__agent__in=list(agent_registry.agents()))
    return ours.select_related("task__requester").order_by("retry_at")


def check_accepted(operation: Operation) -> None:
    """Ask the hook how an accepted write has ended, unless another worker is doing so."""
    agent = agent_registry.agents()[operation.task.agent]
    tool = reconciler(agent, operation)
    # Putting the check off keeps other workers from it. If this one dies, it comes due again by itself.
    put_off = in_seconds(tool.timeout + 5 if tool else _NO_HOOK_SECONDS)
    with writing():
        is_ours = Operation.objects.filter(pk=operation.pk, retry_at=operation.retry_at).update(retry_at=put_off)
    if not is_ours or tool is None:
        return
    operation.retry_at = put_off
    answer = _ask_hook(agent, tool, operation)
    with tasks.locked(operation.task_id) as task:
        current = moves.read_operation(task, operation.pk)
        if current.state == State.ACCEPTED and _record(current, answer):
            tasks.resume(task)


def _check_alone(operation: Operation) -> None:
    try:
        check_accepted(operation)
    except Exception as error:  # An exception's text may quote a result.
        log.error("operation=%s could not be checked: %s", operation.pk, type(error).__name__)
    finally:
        connection.close()


def _ask_hook(agent: BaseAgent, tool: WriteTool, operation: Operation) -> Answer:
    """Run the reconcile hook. Its "did not happen" is not believed while the write may still be on its way.

    That is judged before the hook looks, since the write could arrive between its look and its answer.
    """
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
    retry_at = hooks.retry_time(operation)
    if too_early_until:
        retry_at = min(retry_at, too_early_until)
    return Answer(result, operation.retry_at, retry_at, ending.trace if isinstance(ending, Crashed) else "")


def _record(operation: Operation, answer: Answer) -> bool:
    """Store the hook's answer, and return whether the operation moved."""
    result = answer.result
    was_accepted = operation.state == State.ACCEPTED
    if was_accepted and isinstance(result, Acceptance) and result.reference == operation.accepted_reference:
        result = None  # That is no news.
    if result:
        outcomes.conclude(operation, result, _FOUND[result.outcome])
    if not result or (was_accepted and operation.state == State.ACCEPTED):
        outcomes.check_later(operation, answer.was_due_at, answer.retry_at, answer.trace)
    return result is not None
