"""A write's batch: the writes that were proposed together with it, and so may rest on one another.

In the loop these are the writes of one reply. In a session they are those that were open at the same time.
"""

from django.db.models import Q, QuerySet

from loops.core.vocabulary import Outcome, State
from loops.models.calls import GateCall
from loops.models.operations import Operation
from loops.models.prepared import Prepared, given
from loops.models.rounds import Proposal

_FAILED = (
    Q(result__outcome__in=[Outcome.REFUSED, Outcome.FAILED])
    | Q(operation__state=State.FAILED)
    | Q(operation__contradicted=True)
)
_OPEN_WRITES = Prepared(
    lambda: GateCall.objects.filter(proposal=given(GateCall, "proposal")).values_list("open_writes", flat=True)
)


def other_writes(operation: Operation) -> QuerySet[Proposal]:
    """Return the rest of its batch, in order. A call that was refused before anyone was asked has no operation."""
    together = _open_together(operation) if operation.task.is_session else Q(round_id=operation.proposal.round_id)
    batch = Proposal.objects.filter(together, kind="write")
    return batch.exclude(pk=operation.proposal_id).order_by("id")


def earlier_writes(operation: Operation) -> QuerySet[Proposal]:
    return other_writes(operation).filter(pk__lt=operation.proposal_id)


def later_writes(operation: Operation) -> QuerySet[Proposal]:
    return other_writes(operation).filter(pk__gt=operation.proposal_id)


def earlier_failed_writes(operation: Operation) -> QuerySet[Proposal]:
    return earlier_writes(operation).filter(_FAILED)


def _open_together(operation: Operation) -> Q:
    earlier = _OPEN_WRITES.get(proposal=operation.proposal_id)
    later = Q(task_id=operation.task_id, pk__gt=operation.proposal_id)
    if answered_at := operation.accepted_at or operation.ended_at:  # Only pages ask about a write that has its result.
        later &= Q(round__created_at__lt=answered_at)
    return Q(pk__in=earlier) | later
