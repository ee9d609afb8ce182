"""A write's batch: the writes that were proposed together with it, and so may rest on one another."""

from django.db.models import Q, QuerySet

from loops.core.vocabulary import Outcome, State
from loops.models.operations import Operation
from loops.models.tasks import Proposal

_FAILED = Q(result__outcome__in=[Outcome.REFUSED, Outcome.FAILED]) | Q(operation__state=State.FAILED)


def other_writes(operation: Operation) -> QuerySet[Proposal]:
    """In the order in which they were proposed. One that was refused before anyone was asked has no operation."""
    batch = Proposal.objects.filter(round_id=operation.proposal.round_id, kind="write")
    return batch.exclude(pk=operation.proposal_id).order_by("id")


def earlier_writes(operation: Operation) -> QuerySet[Proposal]:
    return other_writes(operation).filter(pk__lt=operation.proposal_id)


def later_writes(operation: Operation) -> QuerySet[Proposal]:
    return other_writes(operation).filter(pk__gt=operation.proposal_id)


def earlier_failed_writes(operation: Operation) -> QuerySet[Proposal]:
    return earlier_writes(operation).filter(_FAILED)
