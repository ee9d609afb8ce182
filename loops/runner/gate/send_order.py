"""The order in which a session's writes are sent: one at a time, as they were approved.

Each function takes the session's open calls, as `intake.open_calls` gives them.
"""

from collections.abc import Sequence

from django.utils import timezone

from loops.core.vocabulary import IN_DOUBT, State
from loops.models import Operation, Proposal
from loops.models.transcript import operation_of


def operations_of(calls: Sequence[Proposal]) -> list[Operation]:
    return list(filter(None, map(operation_of, calls)))


def next_to_send(calls: Sequence[Proposal], claiming: Operation | None = None) -> Operation | None:
    """Return the write that is to be sent now. There is none while the outcome of another is in doubt.

    A by_caller write counts only while it is being claimed, so an absent caller holds up no other write. `claiming` is
    treated as if it were being claimed.
    """
    operations = operations_of(calls)
    if any(operation.state in IN_DOUBT for operation in operations):
        return None
    ready = (
        operation
        for operation in operations
        if operation.state == State.APPROVED
        and (operation == claiming or not is_unclaimed(operation))
        and not operation.waits_its_turn
    )
    return min(ready, key=lambda operation: (operation.approved_at, operation.proposal_id), default=None)


def is_claimable(operation: Operation, calls: Sequence[Proposal]) -> bool:
    """Whether a claim would have its turn now. The checks of a dispatch may still refuse it."""
    return operation.by_caller and operation.expires_at > timezone.now() and next_to_send(calls, operation) == operation


def is_unclaimed(operation: Operation | None) -> bool:
    """Whether this is an approved by_caller write that no caller is claiming now."""
    if operation is None or not operation.by_caller:
        return False
    return operation.state == State.APPROVED and not operation.proposal.gate.is_being_claimed


def writes_before(operation: Operation, calls: Sequence[Proposal]) -> list[Proposal]:
    return [call for call in calls if call.kind == "write" and call.pk < operation.proposal_id]
