"""What people do about a write after it was sent: find out how it ended, say so, and deal with a late failure."""

import math

from django.utils import timezone

from loops.actions import access
from loops.actions.decisions import MAX_NOTE, changing, find_decidable, what_became_of
from loops.actions.errors import Conflict, Forbidden, require_text
from loops.core.vocabulary import UNSETTLED
from loops.models import Actor, Operation, Right
from loops.models.review import Review
from loops.runner.writes import outcomes


def settle(actor: Actor, operation_id: str, happened: bool, evidence: str) -> Operation:
    """Record a person's finding on whether an unknown or accepted write happened."""
    with changing(find_decidable(actor, operation_id)) as operation:
        review = Review(operation)
        if blocker := review.settlement_blocker(actor.account):
            raise Forbidden(blocker)
        if operation.state not in UNSETTLED:
            raise Conflict(f"Only an unknown or accepted outcome can be settled. {what_became_of(operation)}")
        blocker = None if happened else review.denial_blocker(actor.account)
        if blocker:
            raise Forbidden(blocker)
        require_text("evidence", evidence, MAX_NOTE)
        if not happened:
            _require_it_cannot_still_happen(operation)
        outcomes.settle(operation, actor, happened, evidence)
    return operation


def _require_it_cannot_still_happen(operation: Operation) -> None:
    if operation.is_still_running:
        raise Conflict(
            f"The tool is still running on the worker {operation.running_on}, so the write may yet happen. "
            "Wait for its result, or have that worker restarted, which ends it."
        )
    if until := operation.may_arrive_until:
        seconds = math.ceil((until - timezone.now()).total_seconds())
        raise Conflict(f"The write may still be on its way. Look again in {seconds} s before you say it is not.")


def check(actor: Actor, operation_id: str) -> Operation:
    """Have a worker run the reconcile hook now. It decides nothing, and a service's webhook may repeat it."""
    found = access.find_operation(actor, operation_id)
    if not (actor.account.may(Right.DECIDE) and actor.account.works_for(found.team)):
        access.require(actor, Right.START, found.team)
    if found.ended_at:
        return found
    with changing(found) as operation:
        if operation.state in UNSETTLED:
            outcomes.check_now(operation)
    return operation


def acknowledge(actor: Actor, operation_id: str, note: str) -> Operation:
    """Take a late failure or a contradiction out of the inbox, saying what was done about it."""
    with changing(find_decidable(actor, operation_id)) as operation:
        if not operation.is_unacknowledged:
            if operation.acknowledged_at is not None:
                raise Conflict("This was already acknowledged.")
            raise Conflict("There is no late failure or contradiction here.")
        require_text("note", note, MAX_NOTE)
        outcomes.acknowledge(operation, actor, note)
    return operation
