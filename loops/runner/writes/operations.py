"""An operation's moves from its proposal to its dispatch. `outcomes` has those after it.

Call these with the operation's task locked, and the operation read under that lock.
"""

from datetime import datetime
from typing import Any

from django.db import IntegrityError, transaction
from django.db.models import Q
from django.utils import timezone

from loops.core import results
from loops.core.results import Result
from loops.core.transitions import Move
from loops.core.vocabulary import UNDISPATCHED, Code, State
from loops.models import SYSTEM, Actor, AnyActor, Operation, Revision, Task, Verdict, batches
from loops.models.operations import DIGEST_VERSION, Terms
from loops.models.review import Review
from loops.policy.places import dump_needs, escalation_name
from loops.runner import agent_registry
from loops.runner.writes import ledger, moves
from loops.runner.writes.hooks import Assessment

_TERMS = [field.name for field in Terms._meta.fields]
_SHOWN = ("arguments", "runs_with", "summary", "changes", "amount", "currency")


def of_task(task: Task, operation_id: str) -> Operation:
    return task.operations.select_related("proposal").get(pk=operation_id)


def reason_for_people(operation: Operation, assessment: Assessment) -> str | None:
    """Why policy cannot approve a write that its hook would leave to policy."""
    allowance = assessment.ruling.allowance
    return Review(operation).reason_for_people() or (ledger.shortfall(operation, allowance) if allowance else None)


def propose(operation: Operation, assessment: Assessment, *, has_twin: bool) -> None:
    """Store a new operation. `has_twin`: its batch holds a repeat of it, perhaps not stored yet."""
    terms = _terms_of(operation, assessment)
    if assessment.ruling.by_policy:
        why_people = "It may be a repeat." if has_twin else reason_for_people(operation, assessment)
        terms |= {"why_people": why_people} if why_people else {"approvals_needed": 0}
    revision = _next_revision(operation, terms)
    vars(operation).update({name: getattr(revision, name) for name in _TERMS})
    around = Review(operation).surroundings
    operation.repeated, operation.repeats_sent = around.repeats > 0, around.sent_repeats
    operation.rules = agent_registry.rules().digest
    operation.save(force_insert=True)
    revision.save()
    _note_sensitive(operation)
    moves.announce(operation, None, SYSTEM)
    if operation.approvals_needed == 0:
        moves.decide(operation, Verdict.POLICY, SYSTEM)
        moves.move(operation, Move.APPROVE, by_policy=True, earlier_failed_writes=0, approved_at=timezone.now())


def approve(operation: Operation, actor: Actor, note: str = "") -> None:
    moves.decide(operation, Verdict.APPROVE, actor, note)
    review, failed = Review(operation), operation.earlier_failed_writes
    enough = not review.places.missing
    moves.move(
        operation,
        Move.APPROVE if enough else Move.ENDORSE,
        actor,
        approved_at=timezone.now() if enough else None,
        earlier_failed_writes=batches.earlier_failed_writes(operation).count() if failed is None else failed,
        self_approved=operation.self_approved or review.is_author(actor.account),
    )


def withdraw(operation: Operation, actor: Actor) -> None:
    """The digest changes, so that an approval which is sent again cannot undo this. The others' approvals stand."""
    moves.decide(operation, Verdict.WITHDRAW, actor)
    review = Review(operation)
    terms = _present_terms(operation) | {"reason": operation.reason}
    if not review.approvals:
        return _revise(operation, Move.WITHDRAW, terms, actor)
    as_they_approved_it = {name: getattr(operation, name) for name in ("earlier_failed_writes", "repeats_sent")}
    self_approved = any(decision.account and review.is_author(decision.account) for decision in review.approvals)
    terms["carried_from"] = operation.carried_from or operation.revision
    return _revise(operation, Move.WITHDRAW, terms, actor, self_approved=self_approved, **as_they_approved_it)


def reject(operation: Operation, actor: Actor, reason: str) -> None:
    moves.decide(operation, Verdict.REJECT, actor, reason)
    message = f"A person rejected this, so it did not happen. Do not repeat the same request. Their reason: {reason}"
    _refuse(operation, Move.REJECT, results.refusal(Code.REJECTED, message), reason, actor)


def send_back(operation: Operation, actor: Actor, question: str) -> None:
    moves.decide(operation, Verdict.SEND_BACK, actor, question)
    message = (
        "A person sent this back, so it did not happen. You may answer them, ask the customer, or propose it again. "
        f"Their message: {question}"
    )
    _refuse(operation, Move.SEND_BACK, results.refusal(Code.SENT_BACK, message), question, actor)


def comment(operation: Operation, actor: Actor, text: str) -> None:
    moves.decide(operation, Verdict.COMMENT, actor, text)


def edit(operation: Operation, actor: Actor, assessment: Assessment) -> None:
    moves.decide(operation, Verdict.EDIT, actor)
    _revise(operation, Move.EDIT, _reassessed(operation, assessment), actor, edited=True)
    _ask_again_for_later_writes(operation, f"{actor.name} edited an earlier write of the same reply.")


def ask_again(operation: Operation, reason: str, assessment: Assessment | None = None, **changes: Any) -> None:
    """Pending again, with a new digest and no approvals, on new terms if the hooks have run again."""
    ran_with = operation.runs_with
    terms = _reassessed(operation, assessment) if assessment else _present_terms(operation)
    _revise(operation, Move.ASK_AGAIN, terms | {"reason": reason}, SYSTEM, **changes)
    if operation.runs_with != ran_with:
        _ask_again_for_later_writes(operation, "An earlier write of the same reply would now run with other values.")


def escalate(operation: Operation) -> None:
    due = [escalation_name(need) for need, at in Review(operation).escalations().items() if at <= timezone.now()]
    if due:
        moves.move(operation, Move.ESCALATE, escalated_needs=sorted({*operation.escalated_needs, *due}))
    else:
        moves.note_who_is_awaited(operation)


def expire(operation: Operation) -> None:
    reason = "Nobody decided in time." if operation.state == State.PENDING else "It could not be sent in time."
    _refuse(operation, Move.EXPIRE, results.refusal(Code.EXPIRED, f"{reason} It did not happen."), reason)


def cancel(operation: Operation, refusal: Result, reason: str, actor: AnyActor = SYSTEM) -> None:
    _refuse(operation, Move.CANCEL, refusal, reason, actor)


def holder_of_subject(operation: Operation) -> Operation | None:
    unclaimed = Q(state=State.UNKNOWN, subject_key=operation.subject_key)  # A restore can leave several on one subject.
    return Operation.objects.filter(Q(claim=operation.subject_key) | unclaimed).first()


def claim_subject(operation: Operation) -> bool:
    """False while another operation holds the subject. Keep this in a transaction of its own: it can wait on one."""
    if not operation.subject_key or operation.claim:
        return True
    if holder_of_subject(operation):
        return False
    try:
        with transaction.atomic():
            moves.note(operation, claim=operation.subject_key)
    except IntegrityError:
        return False
    return True


def release_subject(operation: Operation) -> None:
    if operation.claim:
        moves.note(operation, claim=None)


def try_later(operation: Operation, retry_at: datetime, trace: str) -> None:
    """A hook failed before dispatch. The subject is free for others meanwhile."""
    moves.note(operation, tries=operation.tries + 1, retry_at=retry_at, trace=trace, claim=None)


def dispatch(operation: Operation, holder: str, timeout: float) -> None:
    """Only the caller that commits this may enter the tool."""
    now = timezone.now()
    guard = Q(expires_at__gt=now, task__holder=holder, task__lease_until__gt=now, task__stopping="")
    repeated = operation.repeated or operation.repeats_sent > 0
    afresh: dict[str, Any] = {"reason": "", "tries": 0, "retry_at": None, "trace": ""}
    afresh["rules"] = agent_registry.rules().digest  # The hooks have just judged it again.
    moves.move(operation, Move.DISPATCH, guard=guard, dispatched_at=now, timeout=timeout, repeated=repeated, **afresh)


def _ask_again_for_later_writes(operation: Operation, reason: str) -> None:
    """What was approved after it in its batch may rest on what it said before."""
    later = operation.task.operations.filter(proposal__in=batches.later_writes(operation), state__in=UNDISPATCHED)
    for other in later.select_related("proposal").order_by("id"):
        if other.by_policy or other.approvals():
            ask_again(other, reason)


def _terms_of(operation: Operation, assessment: Assessment) -> dict[str, Any]:
    ruling = assessment.ruling
    return {
        **{name: getattr(assessment, name) for name in _SHOWN},
        "approvals_needed": sum(need.count for need in ruling.needs),
        "needs": dump_needs(ruling.needs),
        "allowance": ruling.allowance.name if ruling.allowance else "",
        "spend": ledger.spend_of(operation, ruling.allowance),
    }


def _reassessed(operation: Operation, assessment: Assessment) -> dict[str, Any]:
    """Once a write has gone to people it stays with them, whatever the hook says now."""
    stays = operation.why_people or "It has changed since it was proposed."
    keys = {"subject_key": assessment.subject_key, "repeat_key": assessment.repeat_key}
    keys["rules"] = agent_registry.rules().digest
    return _terms_of(operation, assessment) | keys | {"why_people": stays if assessment.ruling.by_policy else ""}


def _present_terms(operation: Operation) -> dict[str, Any]:
    kept = (*_SHOWN, "needs", "allowance", "spend", "why_people")
    return {name: getattr(operation, name) for name in kept} | {
        "approvals_needed": sum(need.count for need in operation.needed)
    }


def _next_revision(operation: Operation, terms: dict[str, Any]) -> Revision:
    revision = Revision(operation=operation, revision=operation.revision + 1, digest_version=DIGEST_VERSION, **terms)
    revision.digest = operation.digest_of(revision)
    return revision


def _revise(operation: Operation, how: Move, terms: dict[str, Any], actor: AnyActor, **changes: Any) -> None:
    """New terms, which wait for people."""
    keys: dict[str, Any] = {name: terms.pop(name) for name in ("subject_key", "repeat_key", "rules") if name in terms}
    vars(operation).update(keys)
    revision = _next_revision(operation, terms)
    revision.editor = actor.account if how == Move.EDIT else None
    revision.save()
    around = Review(operation).surroundings
    afresh: dict[str, Any] = {
        "approved_at": None,
        "earlier_failed_writes": None,
        "self_approved": False,
        "by_policy": False,
    }
    afresh |= {"repeats_sent": around.sent_repeats, "repeated": operation.repeated or around.repeats > 0}
    new_terms = {name: getattr(revision, name) for name in _TERMS}
    moves.move(operation, how, actor, tries=0, retry_at=None, **keys, **new_terms, **afresh | changes)
    _note_sensitive(operation)


def _note_sensitive(operation: Operation) -> None:
    operation.task.note_sensitive([operation.arguments, operation.runs_with])


def _refuse(operation: Operation, how: Move, refusal: Result, reason: str, actor: AnyActor = SYSTEM) -> None:
    moves.answer_call(operation, refusal)
    moves.move(operation, how, actor, reason=reason, ended_at=timezone.now(), retry_at=None)
