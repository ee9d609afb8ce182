"""Every change of an operation. Call these with the operation's task locked, and the operation read under that lock."""

import logging
from dataclasses import fields
from datetime import datetime
from typing import Any

from django.db import IntegrityError, transaction
from django.db.models import Q
from django.utils import timezone

from loops.audit import log as audit
from loops.core import results
from loops.core.results import Result
from loops.core.transitions import IllegalMove, Move, after
from loops.core.vocabulary import IN_DOUBT, OPEN, Code, Outcome, State
from loops.models import SYSTEM, Actor, AnyActor, Decision, Operation, Revision, Task, ToolResult, Verdict, WriteSwitch
from loops.runner import signals
from loops.runner.writes.hooks import Assessment

log = logging.getLogger(__name__)
_TERMS = ("revision", "arguments", "summary", "changes", "approvals_needed", "digest", "reason")


def of_task(task: Task, operation_id: str) -> Operation:
    return task.operations.select_related("proposal").get(pk=operation_id)


def approvals_needed(operation: Operation, assessment: Assessment, *, has_twin: bool = False) -> int:
    """Policy alone approves only what is plainly new."""
    if assessment.approvals:
        return assessment.approvals
    return int(
        has_twin
        or operation.revision > 1
        or operation.repeats().exists()
        or operation.count_earlier_failed_writes() > 0
        or WriteSwitch.objects.filter(restored_at__gt=operation.task.created_at).exists()  # A repeat may be lost.
    )


def propose(operation: Operation, assessment: Assessment, *, has_twin: bool) -> None:
    """Store a new operation. `has_twin`: its batch holds a repeat of it, perhaps not stored yet."""
    revision = _next_revision(operation, assessment, approvals_needed(operation, assessment, has_twin=has_twin))
    for name in _TERMS:
        setattr(operation, name, getattr(revision, name))
    operation.repeated, operation.repeats_sent = operation.repeats().exists(), operation.count_sent_repeats()
    operation.save(force_insert=True)
    revision.save()
    operation.task.note_sensitive([operation.arguments])
    _announce(operation, None, SYSTEM)
    if operation.approvals_needed == 0:
        _decide(operation, Verdict.POLICY, SYSTEM)
        _move(operation, Move.APPROVE, by_policy=True, earlier_failed_writes=0, approved_at=timezone.now())


def approve(operation: Operation, actor: Actor) -> None:
    _decide(operation, Verdict.APPROVE, actor)
    enough = len(operation.approvals()) >= operation.approvals_needed
    _move(
        operation,
        Move.APPROVE if enough else Move.ENDORSE,
        actor,
        approved_at=timezone.now() if enough else None,
        earlier_failed_writes=operation.count_earlier_failed_writes()
        if operation.earlier_failed_writes is None
        else operation.earlier_failed_writes,
        self_approved=operation.self_approved or operation.is_own_work_of(actor.account),
    )


def reject(operation: Operation, actor: Actor, reason: str) -> None:
    _decide(operation, Verdict.REJECT, actor, reason)
    message = f"A person rejected this, so it did not happen. Do not repeat the same request. Their reason: {reason}"
    _close(operation, Move.REJECT, results.refusal(Code.REJECTED, message), actor, reason=reason)


def edit(operation: Operation, actor: Actor, assessment: Assessment, repeat_key: str) -> None:
    _decide(operation, Verdict.EDIT, actor)
    operation.repeat_key = repeat_key
    operation.task.note_sensitive([assessment.arguments])
    _revise(operation, Move.EDIT, assessment, "", actor, edited=True, repeat_key=repeat_key)


def ask_again(operation: Operation, assessment: Assessment, reason: str, *, self_approval: bool) -> None:
    _revise(operation, Move.ASK_AGAIN, assessment, reason, SYSTEM, self_approval=self_approval)


def expire(operation: Operation) -> None:
    reason = "Nobody decided in time." if operation.state == State.PENDING else "It could not be sent in time."
    _close(operation, Move.EXPIRE, results.refusal(Code.EXPIRED, f"{reason} It did not happen."), reason=reason)


def cancel(operation: Operation, refusal: Result, reason: str, actor: AnyActor = SYSTEM) -> None:
    _close(operation, Move.CANCEL, refusal, actor, reason=reason)


def claim_subject(operation: Operation) -> bool:
    """False while another operation holds the subject. Keep this in a transaction of its own: it can wait on one."""
    if not operation.subject_key or operation.claim:
        return True
    unclaimed = Q(state=State.UNKNOWN, subject_key=operation.subject_key)  # A restore can leave several on one subject.
    if Operation.objects.filter(Q(claim=operation.subject_key) | unclaimed).exists():
        return False
    try:
        with transaction.atomic():
            _note(operation, claim=operation.subject_key)
    except IntegrityError:
        return False
    return True


def try_later(operation: Operation, retry_at: datetime, trace: str = "") -> None:
    """A hook failed, or could not tell. Before dispatch, the subject is free for others meanwhile."""
    changes: dict[str, Any] = {"checked_at": timezone.now()} if operation.state in IN_DOUBT else {"claim": None}
    _note(operation, tries=operation.tries + 1, retry_at=retry_at, trace=trace or operation.trace, **changes)


def check_now(operation: Operation) -> None:
    _note(operation, retry_at=None)


def dispatch(operation: Operation, holder: str, timeout: float) -> None:
    """Only the caller that commits this may enter the tool."""
    now = timezone.now()
    guard = Q(expires_at__gt=now, task__holder=holder, task__lease_until__gt=now, task__stopping="")
    repeated = operation.repeated or operation.repeats_sent > 0
    afresh: dict[str, Any] = {"reason": "", "tries": 0, "retry_at": None, "trace": ""}
    _move(operation, Move.DISPATCH, guard=guard, dispatched_at=now, timeout=timeout, repeated=repeated, **afresh)


def doubt(operation: Operation, reason: str, **changes: Any) -> None:
    _move(operation, Move.DOUBT, reason=reason, unknown_at=timezone.now(), **changes)


def lose_contact(operation: Operation, trace: str) -> None:
    """The tool was not seen to end, so "did not happen" must wait as after a timeout."""
    if operation.state == State.DISPATCHED:
        doubt(operation, "The call was sent, and no result came back from the tool's server.", trace=trace)


def doubt_after_restore(operation: Operation) -> None:
    """`dispatched_at` becomes the earliest time at which it can have been sent, for hooks that search from there."""
    reason = f"The database was restored from a backup in which this was {operation.state}. It may have run since."
    earliest = operation.dispatched_at or operation.approved_at or operation.created_at
    afresh: dict[str, Any] = {"unknown_at": timezone.now(), "tries": 0, "retry_at": None}
    _move(operation, Move.RESTORE, reason=reason, restored=True, dispatched_at=earliest, **afresh)


def conclude(operation: Operation, result: Result, reason: str, actor: AnyActor = SYSTEM, **changes: Any) -> None:
    move = Move.SUCCEED if result.outcome == Outcome.SUCCEEDED else Move.FAIL
    _close(operation, move, result, actor, reason=reason, **changes)


def settle(operation: Operation, actor: Actor, happened: bool, evidence: str) -> None:
    _decide(operation, Verdict.HAPPENED if happened else Verdict.NOT_HAPPENED, actor, evidence)
    if happened:
        result = results.success({"note": "A person confirmed that this happened.", "evidence": evidence})
    else:
        result = results.failure(Code.NOT_HAPPENED, f"A person found that this did not happen: {evidence}")
    conclude(operation, result, evidence, actor, settled_by_person=True)


def record_tool_result(operation: Operation, result: Result | None, trace: str = "") -> None:
    """The tool has ended, however late. With no result it raised, and what it did is not known."""
    if result and operation.state in IN_DOUBT:
        late = "The tool's own result arrived late." if operation.state == State.UNKNOWN else ""
        conclude(operation, result, late, tool_ended=True)
    elif operation.state == State.DISPATCHED:
        doubt(
            operation,
            "The tool broke off with an error, perhaps after it had taken effect.",
            tool_ended=True,
            trace=trace,
        )
    elif result:
        operation.task.note_sensitive([result.text])
        contradicted = (result.outcome == Outcome.SUCCEEDED) != (operation.state == State.SUCCEEDED)
        said = "" if operation.task.erased_at else result.text
        _move(operation, Move.HEAR_LATE, tool_ended=True, late_result=said, contradicted=contradicted)
    else:
        trace = "" if operation.task.erased_at else trace
        _move(operation, Move.HEAR_LATE, tool_ended=True, trace=trace, retry_at=None)


def _next_revision(operation: Operation, assessment: Assessment, needed: int, reason: str = "") -> Revision:
    shown = {f.name: getattr(assessment, f.name) for f in fields(assessment) if f.name in _TERMS}
    revision = Revision(
        operation=operation, revision=operation.revision + 1, approvals_needed=needed, reason=reason, **shown
    )
    revision.digest = operation.digest_of(revision)
    return revision


def _revise(
    operation: Operation, move: Move, assessment: Assessment, reason: str, actor: AnyActor, **changes: Any
) -> None:
    """New terms, which nobody has approved."""
    revision = _next_revision(operation, assessment, max(assessment.approvals, 1), reason)
    revision.editor = actor.account
    revision.save()
    changes |= {name: getattr(revision, name) for name in _TERMS}
    changes |= {"approved_at": None, "earlier_failed_writes": None, "self_approved": False, "by_policy": False}
    _move(operation, move, actor, repeats_sent=operation.count_sent_repeats(), tries=0, retry_at=None, **changes)


def _decide(operation: Operation, verdict: Verdict, actor: AnyActor, note: str = "") -> None:
    decision = Decision(operation=operation, revision=operation.revision, digest=operation.digest, verdict=verdict)
    if actor.account:
        decision.account, decision.credential, decision.note = actor.account, actor.credential, note
        decision.roles, decision.teams = actor.account.roles, actor.account.teams
    decision.save()
    audit.decided(decision, actor)


def _close(operation: Operation, move: Move, result: Result, actor: AnyActor = SYSTEM, **changes: Any) -> None:
    now = timezone.now()
    ran = operation.dispatched_at if changes.get("tool_ended") else None
    told = result.after_edit(operation.arguments) if operation.edited else result
    ToolResult.of(operation.proposal, told, seconds=(now - ran).total_seconds() if ran else None).save(
        force_insert=True
    )
    if result.outcome == Outcome.SUCCEEDED:
        operation.task.note_sensitive([result.text])
    _move(operation, move, actor, ended_at=now, retry_at=None, **changes)


def _move(operation: Operation, move: Move, actor: AnyActor = SYSTEM, guard: Q | None = None, **changes: Any) -> None:
    changes["state"] = state = after(operation.state, move)
    if state not in OPEN or state == State.PENDING:
        changes["claim"] = None
    if actor.by_token:
        changes["by_token"] = True
    _note(operation, guard, **changes)
    _announce(operation, move, actor)


def _note(operation: Operation, guard: Q | None = None, **changes: Any) -> None:
    """One conditional update. Alone, it is for the scheduling of hooks and claims, which the log does not follow."""
    unchanged = Operation.objects.filter(guard or Q(), pk=operation.pk, state=operation.state, digest=operation.digest)
    if not unchanged.update(**changes):
        raise IllegalMove(f"{operation.pk} is no longer as it was read")
    if (freed := operation.claim) and changes.get("claim", freed) is None:
        transaction.on_commit(lambda: signals.subject_freed.send(Operation, subject_key=freed), robust=True)
    for name, value in changes.items():
        setattr(operation, name, value)


def _announce(operation: Operation, move: Move | None, actor: AnyActor) -> None:
    audit.operation_changed(operation, move, actor)
    signals.operation_changed.send(Operation, operation=operation, move=move)
    log.info("operation=%s tool=%s move=%s state=%s", operation.pk, operation.tool, move or "propose", operation.state)
