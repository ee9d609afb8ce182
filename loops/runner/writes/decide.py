"""What can become of an operation between its proposal and its dispatch.

People approve, reject, edit or send it back. Time escalates or expires it, and a new message or a changed effect has it
asked again. Whether a person may decide has been checked by then, in `loops.actions.decisions`.

An operation's *terms* are what its approvers are shown. They never change in place: new terms are a new revision, with
a new digest, for which the earlier approvals do not count.
"""

from typing import Any

from django.utils import timezone

from loops.audit.signatures import Signature
from loops.core import results
from loops.core.results import Result
from loops.core.transitions import Move
from loops.core.vocabulary import UNDISPATCHED, Code, State
from loops.models import SYSTEM, Actor, AnyActor, Operation, Passkey, Revision, Verdict, WriteSwitch, batches
from loops.models.operations import DIGEST_VERSION, Terms
from loops.models.review import Review, authors_of
from loops.policy.quorum import dump_needs, escalation_name
from loops.policy.warnings import Surroundings
from loops.runner import agent_registry
from loops.runner.gate import ready
from loops.runner.writes import by_policy, ledger, moves, outcomes
from loops.runner.writes.hooks import Assessment

_TERMS = [field.name for field in Terms._meta.fields]
_SHOWN = ("arguments", "runs_with", "summary", "changes", "amount", "currency")
KEYS = ("repeatable", "subject_key", "repeat_key")


# What people decide.


def approve(
    operation: Operation,
    actor: Actor,
    around: Surroundings,
    note: str = "",
    passkey: Passkey | None = None,
    signature: Signature | None = None,
) -> None:
    """Record an approval, and make the write `approved` if that was the last one needed.

    `around` was read under the same lock, and holds the warnings that the approver is known to have seen. The
    `signature`, which `passkey` made, has been checked.
    """
    warnings = "\n".join(f"{caution.lead} {caution.text}" for caution in around.cautions())
    moves.record_decision(operation, Verdict.APPROVE, actor, note, warnings, signature)
    review = Review(operation)
    earlier_failed = operation.earlier_failed_writes
    if earlier_failed is None:  # The first approval fixes this count, and dispatch asks again if it has changed.
        earlier_failed = around.earlier_failed
    enough = not review.quorum.missing
    moves.move(
        operation,
        Move.APPROVE if enough else Move.ENDORSE,
        actor,
        approved_at=timezone.now() if enough else None,
        earlier_failed_writes=earlier_failed,
        self_approved=operation.self_approved or review.is_author(actor.account),
        new_passkey=operation.new_passkey or bool(passkey and passkey.is_new),
    )


def withdraw(operation: Operation, actor: Actor) -> None:
    """Take back one person's approval, and let the others' stand.

    The digest changes, so that an approval which is sent a second time cannot undo the withdrawal.
    """
    moves.record_decision(operation, Verdict.WITHDRAW, actor)
    review = Review(operation)
    terms = _present_terms(operation) | {"reason": operation.reason}
    if not review.approvals:
        _revise(operation, Move.WITHDRAW, terms, actor)
        return
    terms["carried_from"] = operation.carried_from or operation.revision
    _revise(
        operation,
        Move.WITHDRAW,
        terms,
        actor,
        self_approved=any(decision.account and review.is_author(decision.account) for decision in review.approvals),
        # The approvals that stand were given in the knowledge of these, so dispatch must still compare with them.
        earlier_failed_writes=operation.earlier_failed_writes,
        repeats_sent=operation.repeats_sent,
        which_repeats_sent=operation.which_repeats_sent,
    )


def reject(operation: Operation, actor: Actor, reason: str) -> None:
    moves.record_decision(operation, Verdict.REJECT, actor, reason)
    message = f"A person rejected this, so it did not happen. Do not repeat the same request. Their reason: {reason}"
    _refuse(operation, Move.REJECT, results.refusal(Code.REJECTED, message), reason, actor)


def send_back(operation: Operation, actor: Actor, question: str) -> None:
    moves.record_decision(operation, Verdict.SEND_BACK, actor, question)
    message = (
        "A person sent this back, so it did not happen. You may answer them, ask the customer, or propose it again. "
        f"Their message: {question}"
    )
    _refuse(operation, Move.SEND_BACK, results.refusal(Code.SENT_BACK, message), question, actor)


def comment(operation: Operation, actor: Actor, text: str) -> None:
    moves.record_decision(operation, Verdict.COMMENT, actor, text)


def edit(operation: Operation, actor: Actor, assessment: Assessment) -> None:
    moves.record_decision(operation, Verdict.EDIT, actor)
    _revise(operation, Move.EDIT, _reassessed(operation, assessment), actor, edited=True)
    _ask_again_for_later_writes(operation, f"{actor.name} edited an earlier write of the same reply.")


# What policy, time and other events decide.


def take_turn(operation: Operation) -> None:
    """Have policy rule on a write that waited for its conversation's earlier writes, now that those are over."""
    if reason := by_policy.reason_for_people(operation, Review(operation), by_policy.earlier_writes(operation)):
        ask_again(operation, reason)
    else:
        moves.note(operation, turn_came_at=timezone.now())
        ready.note_claimable(operation.task)


def ask_again(operation: Operation, reason: str, assessment: Assessment | None = None, **changes: Any) -> None:
    """Make the write pending, with a new digest and no approvals. With an `assessment`, it gets new terms too."""
    ran_with = operation.runs_with
    terms = _reassessed(operation, assessment) if assessment else _present_terms(operation)
    if operation.by_policy:
        terms["why_people"] = reason
    _revise(operation, Move.ASK_AGAIN, terms | {"reason": reason}, SYSTEM, **changes)
    if operation.runs_with != ran_with:
        _ask_again_for_later_writes(operation, "An earlier write of the same reply would now run with other values.")


def ask_again_after_message(operation: Operation, reason: str) -> None:
    """Take away the write's approvals, because a new message may change the approvers' minds.

    If it had none, nobody is notified. They know of the request already, and a customer may write many times.
    """
    ask_again(operation, reason, notifies=operation.by_policy or bool(operation.approvals()))


def _ask_again_for_later_writes(operation: Operation, reason: str) -> None:
    """Take away the approvals of its batch's later writes, which may rest on what this one said before."""
    later = operation.task.operations.filter(proposal__in=batches.later_writes(operation), state__in=UNDISPATCHED)
    for other in later.select_related("proposal").order_by("id"):
        if other.by_policy or other.approvals():
            ask_again(other, reason)


def escalate(operation: Operation) -> None:
    """Let more groups fill each entry that has waited too long."""
    due = [escalation_name(need) for need, at in Review(operation).escalations().items() if at <= timezone.now()]
    if due:
        moves.move(operation, Move.ESCALATE, escalated_needs=sorted({*operation.escalated_needs, *due}))
    else:
        moves.note_who_is_awaited(operation)


def expire(operation: Operation) -> None:
    reason = "Nobody decided in time." if operation.state == State.PENDING else "It could not be sent in time."
    _refuse(operation, Move.EXPIRE, results.refusal(Code.EXPIRED, f"{reason} It did not happen."), reason)


def cancel(operation: Operation, refusal: Result, reason: str, actor: AnyActor = SYSTEM) -> None:
    """End an unsent write. In a database that has gone back in time it may have been sent, and becomes unknown."""
    if WriteSwitch.is_restore_needed():
        outcomes.doubt_after_restore(operation)
    else:
        _refuse(operation, Move.CANCEL, refusal, reason, actor)


def _refuse(operation: Operation, how: Move, refusal: Result, reason: str, actor: AnyActor = SYSTEM) -> None:
    """End a write that was never sent, and give its call the refusal as its result."""
    moves.answer_call(operation, refusal)
    moves.move(operation, how, actor, reason=reason, ended_at=timezone.now(), retry_at=None)


# Terms and their revisions. `propose` makes the first revision with these too.


def terms_of(operation: Operation, assessment: Assessment) -> dict[str, Any]:
    ruling = assessment.ruling
    return {
        **{name: getattr(assessment, name) for name in _SHOWN},
        "approvals_needed": sum(need.count for need in ruling.needs),
        "needs": dump_needs(ruling.needs),
        "allowance": ruling.allowance.name if ruling.allowance else "",
        "spend": ledger.spend_of(operation, ruling.allowance),
    }


def _reassessed(operation: Operation, assessment: Assessment) -> dict[str, Any]:
    """Return the terms and keys that the hooks give now. A write that has gone to people stays with them."""
    terms = terms_of(operation, assessment)
    for name in KEYS:
        terms[name] = getattr(assessment, name)
    terms["rules"] = agent_registry.rules().digest
    terms["why_people"] = ""
    if assessment.ruling.by_policy:
        terms["why_people"] = operation.why_people or "It has changed since it was proposed."
    return terms


def _present_terms(operation: Operation) -> dict[str, Any]:
    kept = (*_SHOWN, "needs", "allowance", "spend", "why_people")
    terms = {name: getattr(operation, name) for name in kept}
    terms["approvals_needed"] = sum(need.count for need in operation.needed)
    return terms


def next_revision(operation: Operation, terms: dict[str, Any]) -> Revision:
    revision = Revision(operation=operation, revision=operation.revision + 1, digest_version=DIGEST_VERSION, **terms)
    revision.digest = operation.digest_of(revision)
    return revision


def columns_of(revision: Revision) -> dict[str, Any]:
    """Return a revision's terms, of which its operation keeps a copy."""
    return {name: getattr(revision, name) for name in _TERMS}


def _revise(operation: Operation, how: Move, terms: dict[str, Any], actor: AnyActor, **changes: Any) -> None:
    """Store a new revision on these terms. The operation then waits for people, even if policy had approved it."""
    keys: dict[str, Any] = {name: terms.pop(name) for name in (*KEYS, "rules") if name in terms}
    if keys.get("repeat_key", operation.repeat_key) != operation.repeat_key:
        # If the model asks again for what a person has cut down, that must still count as a repeat.
        keys["proposed_key"] = operation.proposed_key or operation.repeat_key
    for name, value in keys.items():
        setattr(operation, name, value)
    revision = next_revision(operation, terms)
    revision.editor = actor.account if how == Move.EDIT else None
    revision.save()
    as_proposed = operation.revisions.values_list("arguments", flat=True).get(revision=1)
    afresh: dict[str, Any] = {
        "approved_at": None,
        "earlier_failed_writes": None,
        "self_approved": False,
        "by_policy": False,
        "tries": 0,
        "retry_at": None,
        "authors": authors_of(operation, as_proposed, revision.editor),
        **as_it_stands(Review(operation)),
    }
    moves.move(operation, how, actor, **keys, **columns_of(revision), **(afresh | changes))
    note_sensitive(operation)


def as_it_stands(review: Review) -> dict[str, Any]:
    """Return what is stored with each new digest, to tell later whether anything around the write has changed."""
    return {
        "first_seen": review.seen,
        "repeats_sent": review.surroundings.sent_repeats,
        "which_repeats_sent": review.which_repeats_sent,
        "repeated": review.operation.repeated or review.surroundings.repeats > 0,
    }


def note_sensitive(operation: Operation) -> None:
    operation.task.note_sensitive([operation.arguments, operation.runs_with])
