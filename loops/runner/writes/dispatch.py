"""Check an approved operation once more, then enter its tool: at most once."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.utils import timezone

from loops.core import results
from loops.core.results import Result
from loops.core.transitions import IllegalMove
from loops.core.vocabulary import Code, Status
from loops.models import Operation, WriteSwitch
from loops.models.prepared import Prepared, given
from loops.runner import hung, invoke
from loops.runner.invoke import Crashed, TimedOut
from loops.runner.run import BaseRun
from loops.runner.scheduling import versions
from loops.runner.writes import hooks, moves, operations, outcomes, overruns, recheck, restore_guard
from loops.runner.writes.hooks import Assessment
from loops.runner.writes.recording import record_ending
from loops.tools.contract import ToolError
from loops.tools.signature import Arguments
from loops.tools.tool import WriteTool

_AS_STORED = Prepared(lambda: Operation.objects.filter(pk=given(Operation, "id")).values())


class Overtaken(Exception):
    """The operation changed after it was read, so what was learned about it is void."""


@contextmanager
def locked_if_unchanged(run: BaseRun, operation: Operation) -> Iterator[None]:
    """A transaction on an operation that was read outside it. What has changed beside its terms is read anew."""
    with run.locked():
        stored = _AS_STORED.first(id=operation.pk)
        if stored is None or (stored["state"], stored["digest"]) != (operation.state, operation.digest):
            raise Overtaken
        vars(operation).update(stored)
        yield


def dispatch(run: BaseRun, operation: Operation) -> None:
    """Take an approved operation one step on: wait, refuse it, ask again, or run it."""
    if operation.waits_its_turn:
        return take_turn(run, operation)
    tool = hooks.declared_tool(run.agent, operation)
    if tool is None and versions.better_worker(run.agent.name, operation.tool, operation.fingerprint):
        return run.wait(Status.QUEUED, timezone.now(), "It is passed to a worker that has this version of the tool.")
    if tool is None:
        return _refuse(run, operation, results.stale_tool())
    if operation.retry_at and operation.retry_at > timezone.now():
        return run.wait(Status.QUEUED, operation.retry_at, "The check before sending failed, and will be tried again.")
    restore_guard.check()
    if pause := WriteSwitch.why_paused():
        return _queue(run, operation, pause)
    if problem := hung.problem(tool.name):
        return _queue(run, operation, problem)
    run.stop_if_out_of_time()
    with locked_if_unchanged(run, operation):
        claimed = operations.claim_subject(operation)
    if not claimed:
        return _queue(run, operation, _why_subject_is_held(operation, tool))
    match hooks.assess_stored(tool, operation):
        case Result() as refusal:
            _refuse(run, operation, refusal)
        case (arguments, assessment):
            run.yield_if_interrupted()
            run.hear_late_messages()
            if _commit_dispatch(run, operation, tool, assessment) and not tool.by_caller:
                _enter(run, operation, tool, arguments)
        case failed:
            trace = failed.trace if isinstance(failed, Crashed) else "A hook did not answer in time."
            with locked_if_unchanged(run, operation):
                operations.try_later(operation, hooks.retry_time(operation), trace)
    return None


def take_turn(run: BaseRun, operation: Operation) -> None:
    with locked_if_unchanged(run, operation):
        operations.take_turn(operation)


def _why_subject_is_held(operation: Operation, tool: WriteTool) -> str:
    """Another team's write cannot be shown, but its team can be asked to settle it."""
    holder = operations.holder_of_subject(operation)
    theirs = (
        f" It belongs to the team {holder.team}: ask them."
        if holder and holder.team not in ("", operation.team)
        else ""
    )
    alike = f"on the same {tool.subject}" if tool.subject else "with the same arguments"
    return f"Another write {alike} must finish first.{theirs}"


def _queue(run: BaseRun, operation: Operation, why: str) -> None:
    """Sleep until what holds the write back is gone. Whoever removes it wakes the task, or else the sweeper does."""
    with locked_if_unchanged(run, operation):
        moves.note(operation, queued_at=timezone.now())
    run.wait(Status.QUEUED, None, why)


def _refuse(run: BaseRun, operation: Operation, refusal: Result) -> None:
    with locked_if_unchanged(run, operation):
        operations.cancel(operation, refusal, refusal.message)


def _commit_dispatch(run: BaseRun, operation: Operation, tool: WriteTool, assessment: Assessment) -> bool:
    with locked_if_unchanged(run, operation):
        if WriteSwitch.locked().paused or (tool.by_caller and not run.is_claimed(operation)):
            return False
        if operation.expires_at <= timezone.now():
            operations.expire(operation)
            return False
        if reason := recheck.reason_to_ask_again(operation, tool, assessment):
            self_approval = recheck.allows_self_approval(operation, tool)
            operations.ask_again(operation, reason, assessment, self_approval=self_approval)
            return False
        run.renew_lease()  # The wait for the switch may have outlasted it, and the heartbeat skips a locked task.
        try:
            operations.dispatch(operation, run.lease.holder, tool.timeout)
        except IllegalMove:  # It expired, or the lease ran out, this very moment.
            raise Overtaken from None
        restore_guard.note_dispatch(operation)
        run.save(executions=1)
    return True


def _enter(run: BaseRun, operation: Operation, tool: WriteTool, arguments: Arguments) -> None:
    deadline = operation.deadline
    context, limit = invoke.context_for(run.task, deadline, operation), run.agent.budget.result_bytes

    def enter() -> Any:
        if timezone.now() >= deadline:  # This process was frozen, and by now someone may have settled the write.
            raise ToolError(Code.TIMEOUT, "The write's time ran out before it could be started.")
        return tool.enter(context, arguments.keywords)

    future = invoke.start(enter)
    hung.watch(tool.name, future, operation.timeout)
    overruns.watch(operation.pk, future)
    ending = invoke.wait_for(future, (deadline - timezone.now()).total_seconds())
    if isinstance(ending, TimedOut):
        future.add_done_callback(lambda done: record_ending(operation, done.result(), limit))
        with locked_if_unchanged(run, operation):
            reason = f"The tool did not answer within {operation.timeout:g} s."
            outcomes.doubt(operation, reason, **overruns.still_running())
    else:
        run.charge(-record_ending(operation, ending, limit))  # An outage is not working time.
    run.save()
