"""The inbox's queues. Each list is bounded, and takes a fixed number of queries."""

from dataclasses import dataclass

from django.db.models import Case, Expression, F, FloatField, OuterRef, Q, Subquery, When
from django.db.models.functions import Abs, Cast, Coalesce
from django.utils import timezone

from console.pages import spelling
from loops.core.vocabulary import UNSETTLED, State
from loops.models import Account, Message, Operation, Right, Task
from loops.models.lookups import reads_as
from loops.models.operations import UNACKNOWLEDGED, WAITS_ITS_TURN, OperationQuerySet
from loops.models.review import approvable_by, approved_by

# The customer waits from the last thing that they wrote before the request. Asking "any news?" does not reset that.
_LED_TO_IT = Message.objects.filter(task=OuterRef("task"), role="user", created_at__lte=OuterRef("created_at"))
WAITING_SINCE = Coalesce(Subquery(_LED_TO_IT.order_by("-id").values("created_at")[:1]), "created_at")
# Amounts are stored as text. Currencies are not converted, and a request with no amount comes last.
_LARGEST_FIRST = Case(
    When(amount__regex=r"^-?[0-9]+([.][0-9]+)?$", then=-Abs(Cast("amount", FloatField()))), default=1.0
)
# The orders of what waits, by their names in the address. Each has a label, and a rank of which the lowest is first.
SORTS: dict[str, tuple[str, Expression | F]] = {
    "": ("Expires first", F("expires_at")),
    "wait": ("Longest wait", WAITING_SINCE),
    "amount": ("Largest amount", _LARGEST_FIRST),
}


@dataclass(frozen=True)
class Filters:
    agent: str = ""
    tool: str = ""
    reference: str = ""

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def narrow(self, operations: OperationQuerySet) -> OperationQuerySet:
        wanted = {"task__agent": spelling.of_agent(self.agent), "tool": spelling.of_tool(self.tool)}
        if self.reference:
            operations = operations.filter(task__in=Task.objects.filter(reads_as("reference", self.reference)))
        return operations.filter(**{column: value for column, value in wanted.items() if value})


def ranked(operations: OperationQuerySet, sort: str) -> OperationQuerySet:
    """Put what waits into one of the `SORTS`, and give each its `rank`."""
    return operations.annotate(rank=SORTS[sort][1]).order_by("rank", "id")


def waiting_count(account: Account) -> int:
    """How many operations this account can approve now. One query, and none for someone who is no approver."""
    return waiting(account).count() if account.may(Right.DECIDE) else 0


def waiting(account: Account) -> OperationQuerySet:
    """What this account can approve. The soonest to expire is first."""
    return _pending(Operation.objects.decidable_by(account)).filter(approvable_by(account))


def pending(account: Account) -> OperationQuerySet:
    """All that this account can see, whoever it waits for."""
    return _pending(Operation.objects.visible_to(account))


def waiting_for_others(account: Account) -> OperationQuerySet:
    if not account.may(Right.DECIDE):
        return pending(account)
    return pending(account).filter(~(approvable_by(account) & Q(team__in=["", *account.teams])))


def unsettled(account: Account) -> OperationQuerySet:
    """Unknown outcomes, and accepted writes that are overdue."""
    wanted = Q(state=State.UNKNOWN) | Q(overdue_at__lte=timezone.now())
    return Operation.objects.decidable_by(account).filter(wanted, state__in=UNSETTLED).order_by("dispatched_at", "id")


def unacknowledged(account: Account) -> OperationQuerySet:
    """Late failures and contradictions stay until someone says that they have dealt with them."""
    return Operation.objects.decidable_by(account).filter(UNACKNOWLEDGED).order_by("-ended_at")


def under_way(account: Account) -> OperationQuerySet:
    """Approved and not yet ended, or approved by this account and waiting for another."""
    endorsed = Q(approved_by(account), state=State.PENDING, approvals_needed__gt=1)
    states = [State.PENDING, State.APPROVED, State.DISPATCHED, State.ACCEPTED]
    found = Operation.objects.visible_to(account).filter(state__in=states).exclude(WAITS_ITS_TURN)
    return found.filter(~Q(state=State.PENDING) | endorsed).order_by("expires_at", "id")


def ended(account: Account) -> OperationQuerySet:
    return Operation.objects.visible_to(account).filter(ended_at__isnull=False).order_by("-ended_at")


def _pending(operations: OperationQuerySet) -> OperationQuerySet:
    return operations.filter(state=State.PENDING, expires_at__gt=timezone.now()).order_by("expires_at", "id")
