"""Gather the facts by which `loops.policy.plainly_new` rules whether policy may approve a write.

Such a write may rest on the conversation's earlier ones, as an email does on the refund that it announces. So while one
of those is open it waits its turn: it is `approved`, holds no subject and is in no inbox. The ruling is made when its
turn comes, and again at dispatch.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta

from django.db.models import Max, Q
from django.db.models.functions import Coalesce
from django.utils import timezone

from loops.core.vocabulary import Outcome, State
from loops.models import GateCall, Operation, Proposal, Task, WriteSwitch
from loops.models.review import Review
from loops.models.transcript import operation_of, result_of
from loops.policy import plainly_new
from loops.policy.plainly_new import EarlierWrite, Facts, Fate

CLAIM_PATIENCE = timedelta(minutes=10)  # A caller that has not claimed its write by then may never do so.
REPLAYS_LAST = timedelta(days=1)


def turn_comes_at(earlier_open_writes: Iterable[Proposal]) -> datetime | None:
    """Say when a write need no longer wait for these earlier ones, or return None if it must wait until they end.

    Only a write that waits for its caller's claim is waited for by the clock, since that caller may never come.
    """
    latest = timezone.now()
    for proposal in earlier_open_writes:
        operation = operation_of(proposal)
        if operation is None or operation.claimable_since is None:
            return None
        latest = max(latest, operation.claimable_since + CLAIM_PATIENCE)
    return latest


def has_its_turn(earlier_open_writes: Iterable[Proposal]) -> bool:
    at = turn_comes_at(earlier_open_writes)
    return at is not None and at <= timezone.now()


def earlier_writes(operation: Operation) -> list[Proposal]:
    """Return the conversation's earlier writes, with their results and operations but not their long texts."""
    writes = Proposal.objects.filter(task=operation.task_id, kind="write", pk__lt=operation.proposal_id)
    joined = writes.select_related("round", "result", "operation", "gate")
    return list(joined.defer("round__message", "round__reasoning", "round__text", "result__text").order_by("pk"))


def reason_for_people(operation: Operation, review: Review, earlier: Iterable[Proposal]) -> str | None:
    """Say why policy may not approve this, whatever its tool's hook says. `earlier` is its `earlier_writes`."""
    # A worker's copy of the task is as old as its lease, so what people have done since is read anew.
    calls_before = Coalesce("messages__said_after", "messages__after_round")
    customers = Q(messages__role="user", messages__waiting=False)
    columns = "objection", "objected_in_round", "has_missed_message", "has_waiting_messages"
    task = Task.objects.values(*columns).annotate(latest=Max(calls_before, filter=customers)).get(pk=operation.task_id)
    before_last_message = task["latest"] or 0
    call = GateCall.objects.get(proposal_id=operation.proposal_id) if operation.task.is_session else None
    is_behind = before_last_message >= operation.proposal.round.number or bool(call and call.first_unseen)
    open_then = call.open_writes if call else []
    facts = Facts(
        tool=operation.tool,
        has_subject=bool(operation.subject_key),
        is_repeatable=operation.repeatable,
        objection=task["objection"],
        customer_wrote_since_objection=task["objected_in_round"] is None,
        earlier_writes=[_describe(proposal, before_last_message, open_then) for proposal in earlier],
        others=review.surroundings.others,
        has_seen_latest_message=not (is_behind or task["has_waiting_messages"] or task["has_missed_message"]),
        restore_may_hide_repeat=_was_restored(operation.task),
    )
    return plainly_new.reason_for_people(facts)


def _describe(proposal: Proposal, before_last_message: int, open_then: list[int]) -> EarlierWrite:
    operation = operation_of(proposal)
    is_untold = operation is not None and operation.failed_late and not operation.model_was_told
    return EarlierWrite(
        tool=proposal.tool,
        fate=_fate(proposal),
        was_put_up=operation is not None,
        is_current=proposal.round.number > before_last_message or proposal.pk in open_then,
        is_fetched=not is_untold and (not hasattr(proposal, "gate") or proposal.gate.collected),
    )


def _fate(proposal: Proposal) -> Fate:
    result = result_of(proposal)
    operation = operation_of(proposal)
    if result is None:
        return Fate.UNFINISHED
    if operation and (operation.state == State.FAILED or operation.contradicted):
        return Fate.FAILED
    if result.outcome in (Outcome.SUCCEEDED, Outcome.ACCEPTED):
        return Fate.HAPPENED
    return Fate.REFUSED if result.outcome == Outcome.REFUSED else Fate.FAILED


def _was_restored(task: Task) -> bool:
    """Whether a restore may have forgotten a write of this conversation, so that a repeat of it would look new.

    That can be so in a conversation that began before the restore. For a day it is so in any, since callers and
    customers ask again for what was forgotten.
    """
    since = min(task.created_at, timezone.now() - REPLAYS_LAST)
    return WriteSwitch.objects.filter(restored_at__gt=since).exists()
