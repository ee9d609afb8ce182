"""Check an approved operation once more, then enter its tool, at most once.

Time passes between an approval and its dispatch. So a worker first takes the hold on the write's subject, then runs the
hooks again, and compares what they say with what the approvers were shown. If anything differs, people are asked again.
Otherwise one conditional update marks the write as dispatched, and only the worker that commits it enters the tool.
"""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from django.db import IntegrityError, transaction
from django.db.models import Q
from django.dispatch import receiver
from django.utils import timezone

from loops.core import money, results
from loops.core.results import Result
from loops.core.transitions import IllegalMove, Move
from loops.core.vocabulary import IN_DOUBT, Code, State, Status
from loops.models import Operation, WriteSwitch
from loops.models.db import writing
from loops.models.prepared import Prepared, given
from loops.models.review import Review
from loops.policy.quorum import in_words, same_needs
from loops.policy.warnings import VALUES_CHANGED
from loops.runner import agent_registry, hung, invoke, outages, signals, tasks
from loops.runner.invoke import Crashed, Ending, TimedOut, in_seconds
from loops.runner.run import BaseRun
from loops.runner.scheduling import versions
from loops.runner.writes import by_policy, decide, hooks, ledger, moves, outcomes, restore_guard
from loops.runner.writes.hooks import Assessment
from loops.tools.contract import ToolError
from loops.tools.signature import Arguments
from loops.tools.tool import WriteTool

RENEW_OVERRUNS_SECONDS = 3
_running: set[str] = set()  # The operations whose tools are running in this process.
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
        claimed = hold_subject(operation)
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
                _try_later(operation, hooks.retry_time(operation), trace)
    return None


def take_turn(run: BaseRun, operation: Operation) -> None:
    with locked_if_unchanged(run, operation):
        decide.take_turn(operation)


def _queue(run: BaseRun, operation: Operation, why: str) -> None:
    """Sleep until what holds the write back is gone. Whoever removes it wakes the task, or else the sweeper does."""
    with locked_if_unchanged(run, operation):
        moves.note(operation, queued_at=timezone.now())
    run.wait(Status.QUEUED, None, why)


def _refuse(run: BaseRun, operation: Operation, refusal: Result) -> None:
    with locked_if_unchanged(run, operation):
        decide.cancel(operation, refusal, refusal.message)


def _try_later(operation: Operation, retry_at: datetime, trace: str) -> None:
    """A hook failed before dispatch. The subject is free for others meanwhile."""
    moves.note(operation, tries=operation.tries + 1, retry_at=retry_at, trace=trace, claim=None)


# The hold on the subject.


def hold_subject(operation: Operation) -> bool:
    """False while another operation holds the subject. Keep this in a transaction of its own: it can wait on one."""
    if not operation.hold_key or operation.claim:
        return True
    if _holder_of_subject(operation):
        return False
    try:
        with transaction.atomic():
            moves.note(operation, claim=operation.hold_key)
    except IntegrityError:
        return False
    return True


def release_subject(operation: Operation) -> None:
    if operation.claim:
        moves.note(operation, claim=None)


def _holder_of_subject(operation: Operation) -> Operation | None:
    """The other write that keeps this one from being sent: on its subject, or else with its arguments."""
    alike = Q(subject_key=operation.subject_key) if operation.subject_key else Q(repeat_key=operation.repeat_key)
    in_doubt = alike & Q(state__in=IN_DOUBT, repeatable=False)  # A restore or an upgrade can leave these with no claim.
    return Operation.objects.filter(Q(claim=operation.hold_key) | in_doubt).first()


def _why_subject_is_held(operation: Operation, tool: WriteTool) -> str:
    """Another team's write cannot be shown, but its team can be asked to settle it."""
    holder = _holder_of_subject(operation)
    theirs = (
        f" It belongs to the team {holder.team}: ask them."
        if holder and holder.team not in ("", operation.team)
        else ""
    )
    alike = f"on the same {tool.subject}" if tool.subject else "with the same arguments"
    return f"Another write {alike} must finish first.{theirs}"


# Whether what was approved is still what would run.


def _reason_to_ask_again(operation: Operation, tool: WriteTool, assessment: Assessment) -> str | None:
    """The check just before dispatch. Call it in the transaction that dispatches, with the write switch locked."""
    review = Review(operation)
    if operation.digest != operation.digest_of(operation) or (operation.approvals_needed and review.places.missing):
        return "The stored request does not match what was approved."
    if operation.approvals_needed == 0:
        return _reason_against_policy(operation, assessment, review)
    if reason := _change_of_terms(operation, assessment, review):
        return reason
    if review.surroundings.earlier_failed != operation.earlier_failed_writes:
        return "An earlier write of the same reply did not happen."
    for approval in review.approvals:  # The tool may have come to forbid this since the write was proposed.
        if not _allows_self_approval(operation, tool) and approval.account and review.is_author(approval.account):
            return f"{approval.account} may no longer approve this."
    return review.lapsed_approval()


def _allows_self_approval(operation: Operation, tool: WriteTool) -> bool:
    return tool.self_approval or operation.keeps_self_approval


def _reason_against_policy(operation: Operation, assessment: Assessment, review: Review) -> str | None:
    if not assessment.ruling.by_policy:
        return f"The approvals needed changed from none to {in_words(assessment.ruling.needs)}."
    return (
        by_policy.reason_for_people(operation, review, by_policy.earlier_writes(operation))
        or _change_of_terms(operation, assessment, review)
        or ledger.shortfall(operation, assessment.ruling.allowance)
    )


def _change_of_terms(operation: Operation, assessment: Assessment, review: Review) -> str | None:
    ruling = assessment.ruling
    if assessment.runs_with != operation.runs_with:
        return VALUES_CHANGED
    if review.which_repeats_sent != operation.which_repeats_sent:
        return "A write like this one was sent after this was put up for approval."
    if (assessment.summary, assessment.changes) != (operation.summary, operation.changes):
        return "The effect changed after it was put up for approval."
    if not money.same_amount(assessment.amount, operation.amount) or assessment.currency != operation.currency:
        return "The amount changed after it was put up for approval."
    if operation.repeatable and not assessment.repeatable:
        return "Its tool is no longer declared repeatable."
    if ledger.spend_of(operation, ruling.allowance) != operation.spend:
        return "The allowance that it counts against, or its spend, changed."
    if operation.approvals_needed and not same_needs(ruling.needs, operation.needed):
        return f"The approvals needed changed from {in_words(operation.needed)} to {in_words(ruling.needs)}."
    return None


@receiver(signals.write_answered)
def _ask_for_refresh(operation: Operation, **_: Any) -> None:
    waiting = operation.on_same_subject().filter(state=State.PENDING)
    for task_id in dict.fromkeys(waiting.values_list("task_id", flat=True)[:100]):
        with tasks.locked(task_id) as task:
            if waiting.filter(task=task).update(retry_at=timezone.now()):
                tasks.resume(task)


def refresh_is_due(operation: Operation) -> bool:
    return operation.state == State.PENDING and operation.retry_at is not None


def refresh(run: BaseRun, operation: Operation) -> None:
    """If a hook cannot answer, the request stays as it is, and the check before dispatch decides."""
    with locked_if_unchanged(run, operation):
        moves.note(operation, retry_at=None)
    tool = hooks.declared_tool(run.agent, operation)
    if tool is None:
        return
    assessed = hooks.assess_stored(tool, operation)
    run.restart_clock()
    with locked_if_unchanged(run, operation):
        match assessed:
            case Result() as refusal:
                decide.cancel(operation, refusal, refusal.message)
            case (_, assessment) if reason := _change_of_terms(operation, assessment, Review(operation)):
                decide.ask_again(operation, reason, assessment)
            case _:
                return
        tasks.resume(run.task)


# The commit, and the tool.


def _commit_dispatch(run: BaseRun, operation: Operation, tool: WriteTool, assessment: Assessment) -> bool:
    with locked_if_unchanged(run, operation):
        if WriteSwitch.locked().paused or (tool.by_caller and not run.is_claimed(operation)):
            return False
        if operation.expires_at <= timezone.now():
            decide.expire(operation)
            return False
        if reason := _reason_to_ask_again(operation, tool, assessment):
            self_approval = _allows_self_approval(operation, tool)
            decide.ask_again(operation, reason, assessment, self_approval=self_approval)
            return False
        run.renew_lease()  # The wait for the switch may have outlasted it, and the heartbeat skips a locked task.
        try:
            _mark_dispatched(operation, run.lease.holder, tool.timeout)
        except IllegalMove:  # It expired, or the lease ran out, this very moment.
            raise Overtaken from None
        restore_guard.note_dispatch(operation)
        run.save(executions=1)
    return True


def _mark_dispatched(operation: Operation, holder: str, timeout: float) -> None:
    """Only the caller that commits this may enter the tool."""
    now = timezone.now()
    guard = Q(expires_at__gt=now, task__holder=holder, task__lease_until__gt=now, task__stopping="")
    repeated = operation.repeated or operation.repeats_sent > 0
    afresh: dict[str, Any] = {"reason": "", "tries": 0, "retry_at": None, "trace": ""}
    afresh["rules"] = agent_registry.rules().digest  # The hooks have just judged it again.
    moves.move(operation, Move.DISPATCH, guard=guard, dispatched_at=now, timeout=timeout, repeated=repeated, **afresh)


def _enter(run: BaseRun, operation: Operation, tool: WriteTool, arguments: Arguments) -> None:
    deadline = operation.deadline
    context, limit = invoke.context_for(run.task, deadline, operation), run.agent.budget.result_bytes

    def enter() -> Any:
        if timezone.now() >= deadline:  # This process was frozen, and by now someone may have settled the write.
            raise ToolError(Code.TIMEOUT, "The write's time ran out before it could be started.")
        return tool.enter(context, arguments.keywords)

    future = invoke.start(enter)
    hung.watch(tool.name, future, operation.timeout)
    _watch_for_overrun(operation.pk, future)
    ending = invoke.wait_for(future, (deadline - timezone.now()).total_seconds())
    if isinstance(ending, TimedOut):
        future.add_done_callback(lambda done: record_ending(operation, done.result(), limit))
        with locked_if_unchanged(run, operation):
            reason = f"The tool did not answer within {operation.timeout:g} s."
            outcomes.doubt(operation, reason, **_still_running())
    else:
        run.charge(-record_ending(operation, ending, limit))  # An outage is not working time.
    run.save()


def record_ending(operation: Operation, ending: Ending, limit: int) -> float:
    """Only this process knows the result, so it keeps trying for as long as it lives. Returns the seconds for which the
    database was away."""
    result = outcomes.result_of_ending(ending, limit)

    def store() -> None:
        with tasks.locked(operation.task_id) as task:
            current = moves.read_operation(task, operation.pk)
            if isinstance(ending, Crashed) and ending.under_way:
                outcomes.lose_contact(current, ending.trace)
                tasks.resume(task)
            elif not current.tool_ended:
                outcomes.record_tool_result(current, result, ending.trace if isinstance(ending, Crashed) else "")
                tasks.resume(task)

    # The log names how it ended, in case the process is killed before the database is back.
    return outages.outlast(store, f"operation={operation.pk} tool={type(ending).__name__.lower()}")


# Tools that overrun.


def _watch_for_overrun(operation_id: str, tool: Future[Any]) -> None:
    """Call it as the tool is entered."""
    _running.add(operation_id)
    tool.add_done_callback(lambda _: _running.discard(operation_id))


def _still_running() -> dict[str, Any]:
    """The columns that say so. They lapse unless they are renewed, as when this process is restarted."""
    return {"running_until": in_seconds(4 * RENEW_OVERRUNS_SECONDS), "running_on": versions.worker_name()}


def renew_overruns() -> None:
    if not _running:
        return
    given_up_on = Operation.objects.filter(pk__in=_running.copy(), tool_ended=False).exclude(state=State.DISPATCHED)
    if given_up_on.exists():
        with writing():
            given_up_on.filter(pk__in=_running.copy()).update(**_still_running())
