"""Check an approved operation once more, then enter its tool, at most once.

Time passes between an approval and its dispatch. So a worker first takes the hold on the write's subject, then runs the
hooks again, and compares what they say with what the approvers were shown. If anything differs, people are asked again.
Otherwise one conditional update marks the write as dispatched, and only the worker that commits it enters the tool.
A by_caller write has no tool to enter here: its claimant is given the arguments instead (`loops.runner.gate.claims`).
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NoReturn

from django.db import IntegrityError, transaction
from django.db.models import Q
from django.utils import timezone

from loops.core import money, results
from loops.core.results import Result
from loops.core.transitions import IllegalMove, Move
from loops.core.vocabulary import IN_DOUBT, Code, State, Status
from loops.models import Operation, WriteSwitch
from loops.models.db import high_priority, writing
from loops.models.prepared import Prepared, given
from loops.models.review import Review
from loops.policy.quorum import in_words, same_needs
from loops.policy.warnings import VALUES_CHANGED
from loops.runner import agent_registry, hung, invoke, outages, tasks
from loops.runner.invoke import Crashed, Ending, TimedOut
from loops.runner.run import BaseRun, Overtaken
from loops.runner.scheduling import versions
from loops.runner.writes import by_policy, decide, hooks, ledger, moves, outcomes, restore_guard
from loops.runner.writes.hooks import Assessment
from loops.tools.contract import ToolError
from loops.tools.signature import Arguments
from loops.tools.tool import WriteTool

RENEW_OVERRUNS_SECONDS = 3
_running: set[str] = set()  # The operations whose tools this process has entered, until their endings are stored.
_AS_STORED = Prepared(lambda: Operation.objects.filter(pk=given(Operation, "id")).values())


@contextmanager
def locked_if_unchanged(run: BaseRun, operation: Operation) -> Iterator[None]:
    """Lock the task of an operation that was read without the lock, and bring the operation up to date.

    Raises Overtaken if its state or its terms have changed meanwhile.
    """
    with run.locked():
        stored = _AS_STORED.first(id=operation.pk)
        if stored is None or (stored["state"], stored["digest"]) != (operation.state, operation.digest):
            raise Overtaken
        for name, value in stored.items():
            setattr(operation, name, value)
        yield


def dispatch(run: BaseRun, operation: Operation) -> None:
    """Take an approved operation one step on: wait, refuse it, ask again, or run it."""
    if operation.waits_its_turn:
        take_turn(run, operation)
        return
    tool = hooks.declared_tool(run.agent, operation)
    lacks_tool = tool is None or tool.unavailable
    if lacks_tool and versions.better_worker(run.agent.name, operation.tool, operation.fingerprint):
        run.wait(Status.QUEUED, timezone.now(), "It is passed to a worker that has this version of the tool.")
    if tool is None:
        _refuse(run, operation, results.stale_tool())
        return
    if operation.retry_at and operation.retry_at > timezone.now():
        run.wait(Status.QUEUED, operation.retry_at, "The check before sending failed, and will be tried again.")
    restore_guard.check()
    if pause := WriteSwitch.why_paused():
        _queue(run, operation, pause)
    if problem := hung.problem(tool.name):
        _queue(run, operation, problem)
    run.stop_if_out_of_time()
    with locked_if_unchanged(run, operation):
        has_hold = hold_subject(operation)
    if not has_hold:
        _queue(run, operation, _why_subject_is_held(operation, tool))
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


def take_turn(run: BaseRun, operation: Operation) -> None:
    with locked_if_unchanged(run, operation):
        decide.take_turn(operation)


def _queue(run: BaseRun, operation: Operation, why: str) -> NoReturn:
    """Raise `Waiting`, with no timer. Whoever frees the write wakes the task, or else the sweeper does."""
    with locked_if_unchanged(run, operation):
        moves.note(operation, queued_at=timezone.now())
    run.wait(Status.QUEUED, None, why)


def _refuse(run: BaseRun, operation: Operation, refusal: Result) -> None:
    with locked_if_unchanged(run, operation):
        decide.cancel(operation, refusal, refusal.message)


def _try_later(operation: Operation, retry_at: datetime, trace: str) -> None:
    """Put off a write whose hook has failed, and release its subject to others meanwhile."""
    moves.note(operation, tries=operation.tries + 1, retry_at=retry_at, trace=trace, claim=None)


# The hold on the subject.


def hold_subject(operation: Operation) -> bool:
    """Take the hold on the write's subject. Returns False while another operation has it.

    The hold is a unique value in the column `claim`. Storing it can wait for another transaction, so it gets a
    transaction of its own, in which neither the write switch nor the audit log is locked.
    """
    if not operation.hold_key or operation.claim:
        return True
    if _holder_of_subject(operation):
        return False
    try:
        with transaction.atomic():
            moves.note(operation, claim=operation.hold_key)
    except IntegrityError:  # Another worker has taken the hold since we looked.
        return False
    return True


def release_subject(operation: Operation) -> None:
    if operation.claim:
        moves.note(operation, claim=None)


def _holder_of_subject(operation: Operation) -> Operation | None:
    """Find the write that keeps this one from being sent: one on its subject, or else with its arguments."""
    alike = Q(subject_key=operation.subject_key) if operation.subject_key else Q(repeat_key=operation.repeat_key)
    in_doubt = alike & Q(state__in=IN_DOUBT, repeatable=False)  # A restore or an upgrade can leave these with no hold.
    return Operation.objects.filter(Q(claim=operation.hold_key) | in_doubt).first()


def _why_subject_is_held(operation: Operation, tool: WriteTool) -> str:
    """Say what the write waits for. Another team's write cannot be shown, but that team can be asked."""
    holder = _holder_of_subject(operation)
    alike = f"on the same {tool.subject}" if tool.subject else "with the same arguments"
    why = f"Another write {alike} must finish first."
    if holder and holder.team not in ("", operation.team):
        why += f" It belongs to the team {holder.team}: ask them."
    return why


# Whether what was approved is still what would run.


def _reason_to_ask_again(operation: Operation, tool: WriteTool, assessment: Assessment) -> str | None:
    """Say why the approvals no longer cover this write, or return None if they do.

    It runs in the transaction that dispatches, with the write switch locked, so it sees every dispatch before this one.
    """
    review = Review(operation)
    if operation.digest != operation.digest_of(operation) or (operation.approvals_needed and review.quorum.missing):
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
    """Say how the write differs from what was put up for approval, or return None if it does not."""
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


def refresh_is_due(operation: Operation) -> bool:
    return operation.state == State.PENDING and operation.retry_at is not None


def refresh(run: BaseRun, operation: Operation) -> None:
    """Work out anew what a pending write would do, now that another write on its subject has been answered.

    Otherwise a person would approve a stale effect, only to be asked again before dispatch. That check still stands
    behind this one, so nothing unsafe follows if a hook cannot answer here, or if a refresh is lost in a crash.
    """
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
            case (_, assessment):
                reason = _change_of_terms(operation, assessment, Review(operation))
                if not reason:
                    return
                decide.ask_again(operation, reason, assessment)
            case _:
                return
        tasks.resume(run.task)


# The commit, and the tool.


def _commit_dispatch(run: BaseRun, operation: Operation, tool: WriteTool, assessment: Assessment) -> bool:
    """Make the last checks, and mark the write as dispatched. The write may run only if this returns True."""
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
    """Raises IllegalMove if the write has expired, its task is stopping, or `holder` has lost the lease."""
    now = timezone.now()
    guard = Q(expires_at__gt=now, task__holder=holder, task__lease_until__gt=now, task__stopping="")
    moves.move(
        operation,
        Move.DISPATCH,
        guard=guard,
        dispatched_at=now,
        timeout=timeout,
        repeated=operation.repeated or operation.repeats_sent > 0,
        rules=agent_registry.rules().digest,  # The hooks have just judged it again.
        reason="",
        tries=0,
        retry_at=None,
        trace="",
    )


def _enter(run: BaseRun, operation: Operation, tool: WriteTool, arguments: Arguments) -> None:
    """Run the tool, and record how it ended. Past its timeout the outcome is unknown, until it answers late."""
    deadline = operation.deadline
    context = invoke.context_for(run.task, deadline, operation)
    limit = run.agent.budget.result_bytes

    def enter() -> Any:
        if timezone.now() >= deadline:  # This process was frozen, and by now someone may have settled the write.
            raise ToolError(Code.TIMEOUT, "The write's time ran out before it could be started.")
        return tool.enter(context, arguments.keywords)

    future = invoke.start(enter)
    hung.watch(tool.name, future, operation.timeout)
    _running.add(operation.pk)
    ending = invoke.wait_for(future, (deadline - timezone.now()).total_seconds())
    if isinstance(ending, TimedOut):
        future.add_done_callback(lambda done: record_ending(operation, done.result(), limit))
        with locked_if_unchanged(run, operation):
            reason = f"The tool did not answer within {operation.timeout:g} s."
            outcomes.doubt(operation, reason, **_still_running())
    else:
        outage_seconds = record_ending(operation, ending, limit)
        run.charge(-outage_seconds)  # An outage is not working time.
    run.save()


def record_ending(operation: Operation, ending: Ending, limit: int) -> float:
    """Store how a write's tool ended, and return the seconds for which the database was away.

    This needs no lease, since what the tool said is true whoever has the task by now. Only this process knows the
    result, so it keeps trying for as long as it lives, and goes ahead of its other tasks. Behind hundreds of them the
    result could wait for half a minute, and a kill in that time would lose it.
    """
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
    what = f"operation={operation.pk} tool={type(ending).__name__.lower()}"
    try:
        with high_priority():
            return outages.retry_until_stored(store, what)
    finally:
        _running.discard(operation.pk)


# A thread cannot be stopped. So when a tool passes its timeout, or its worker stalls and loses the task, the outcome is
# called unknown while the tool may yet take effect. This process then keeps saying on the operation that the tool is
# still running, and for as long as it does, nobody may conclude that the write did not happen.


def has_unrecorded_writes() -> bool:
    """Whether a write's tool still runs in this process, or has ended in a way that is not yet stored."""
    return bool(_running)


def _still_running() -> dict[str, Any]:
    """Return the columns that say that the tool still runs. Unless they are renewed, they lapse."""
    return {"running_until": invoke.in_seconds(4 * RENEW_OVERRUNS_SECONDS), "running_on": versions.worker_name()}


def renew_overruns() -> None:
    """Say again of each tool that was given up on that it still runs in this process, until its ending is stored."""
    if not _running:
        return
    given_up_on = Operation.objects.filter(pk__in=_running.copy(), tool_ended=False).exclude(state=State.DISPATCHED)
    if given_up_on.exists():
        with writing():
            given_up_on.filter(pk__in=_running.copy()).update(**_still_running())
