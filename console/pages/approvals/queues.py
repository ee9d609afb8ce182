"""The inbox's three queues. Each list is bounded, and takes a fixed number of queries."""

from dataclasses import dataclass
from datetime import timedelta

from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from loops.core.vocabulary import State
from loops.models import Account, Decision, Message, Operation, Right, Verdict
from loops.models.operations import OperationQuerySet

# Nothing in the console can put a contradiction right, so it leaves the queue by age. Its flag stays for good.
CONTRADICTION_SHOWN_FOR = timedelta(days=7)


@dataclass(frozen=True)
class Filters:
    agent: str = ""
    tool: str = ""
    reference: str = ""

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def narrow(self, operations: OperationQuerySet) -> OperationQuerySet:
        wanted = {"task__agent": self.agent, "tool": self.tool, "task__reference": self.reference}
        return operations.filter(**{column: value for column, value in wanted.items() if value})


def waiting_count(account: Account) -> int:
    """How many operations this account can approve now. One query, and none for someone who is no approver."""
    return waiting(account).count() if account.may(Right.DECIDE) else 0


def waiting(account: Account) -> OperationQuerySet:
    """`Operation.approval_blocker` as a query, less what the account has approved. The soonest to expire is first."""
    wrote = Exists(Message.objects.filter(task=OuterRef("task_id"), author=account))
    edited = Exists(Decision.objects.filter(operation=OuterRef("pk"), account=account, verdict=Verdict.EDIT))
    return (
        Operation.objects.decidable_by(account)
        .filter(state=State.PENDING, expires_at__gt=timezone.now())
        .filter(Q(approvals_needed=1) | ~_approved_by(account), Q(self_approval=True) | (~wrote & ~edited))
        .order_by("expires_at", "id")
    )


def unknown(account: Account) -> OperationQuerySet:
    return Operation.objects.decidable_by(account).filter(state=State.UNKNOWN).order_by("unknown_at", "id")


def contradicted(account: Account) -> OperationQuerySet:
    recent = Q(contradicted=True, ended_at__gt=timezone.now() - CONTRADICTION_SHOWN_FOR)
    return Operation.objects.decidable_by(account).filter(recent).order_by("-ended_at")


def under_way(account: Account) -> OperationQuerySet:
    """Approved and not yet ended, or approved by this account and waiting for another."""
    endorsed = Q(_approved_by(account), state=State.PENDING, approvals_needed__gt=1)
    found = Operation.objects.visible_to(account).filter(state__in=[State.PENDING, State.APPROVED, State.DISPATCHED])
    return found.filter(~Q(state=State.PENDING) | endorsed).order_by("expires_at", "id")


def ended(account: Account) -> OperationQuerySet:
    return Operation.objects.visible_to(account).filter(ended_at__isnull=False).order_by("-ended_at")


def _approved_by(account: Account) -> Exists:
    present = Decision.objects.filter(operation=OuterRef("pk"), revision=OuterRef("revision"))
    return Exists(present.filter(account=account, verdict=Verdict.APPROVE))
