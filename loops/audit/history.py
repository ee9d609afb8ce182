"""Find and count operations, for the auditor."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal

from django.db.models import Count, Exists, F, Func, OuterRef, Prefetch, Q, QuerySet, TextField, Value
from django.db.models.functions import Cast, StrIndex
from django.db.models.lookups import GreaterThan

from loops.audit import sums
from loops.core.vocabulary import State
from loops.models import Account, Decision, Operation, Revision, Task, Verdict
from loops.models.lookups import reads_as
from loops.models.operations import FLAGGED

FLAGS = {
    "self_approved": "Self-approved",
    "by_policy": "Approved by policy",
    "by_token": "Decided by token",
    "edited": "Edited",
    "repeated": "Repeated",
    "settled_by_person": "Settled by a person",
    "unknown": "Was unknown",
    "contradicted": "Contradicted",
    "failed_late": "Failed after it was accepted",
    "escalated": "Escalated",
    "self_settled": "Settled by its author",
    "new_passkey": "New passkey",
}
_FEW = 1000  # Up to this many related rows, a query starts from them. See `Selection.having`.
_QUICK_TO_COUNT = 20_000
_CLOCKS_DIFFER_BY = timedelta(hours=6)
_COLUMN_OF = {flag: flag for flag in FLAGS} | {"unknown": "unknown_at", "escalated": "escalated_needs"}
_GROUPED = [flag for flag in FLAGS if flag != "unknown"]  # The totals count that one by its time, and group the rest.
_HAS = {flag: Q(**{flag: True}) for flag in FLAGS}
_HAS |= {"unknown": Q(unknown_at__isnull=False), "escalated": ~Q(escalated_needs=[])}


def flags_of(operation: Operation) -> list[str]:
    return [flag for flag in FLAGS if getattr(operation, _COLUMN_OF[flag])]


@dataclass
class Selection:
    """The operations that pass the auditor's filters."""

    operations: QuerySet[Operation]
    is_joined_widely: bool = False  # A filter has to be tried on each operation in turn.

    @property
    def is_slow_to_count(self) -> bool:
        return self.is_joined_widely or self.operations.order_by()[_QUICK_TO_COUNT:].exists()

    def keep(self, condition: Q) -> None:
        self.operations = self.operations.filter(condition)

    def having(self, rows: QuerySet, column: str = "pk", theirs: str = "operation", tried: QuerySet | None = None) -> Q:
        """Return the condition that an operation's `column` equals the column `theirs` of one of these rows.

        If the rows are few, the query starts from them. If they are many, it tries the newest operations in turn, which
        soon fills a page, but makes a count slow. `tried` gives the same rows in a form that suits that second plan.
        """
        if not rows.order_by()[_FEW:].exists():
            return Q(**{f"{column}__in": rows.values(theirs)})
        self.is_joined_widely = True
        return Q(Exists((rows if tried is None else tried).filter(**{theirs: OuterRef(column)})))

    def decided_by(self, account_id: int) -> Q:
        decisions = _decisions().filter(account=account_id)
        # Adding 0 keeps SQLite off the account's index, with which it would read all their decisions for each
        # operation.
        tried = _decisions().alias(who=F("account_id") + 0).filter(who=account_id)
        last = decisions.order_by("-pk").values_list("created_at", flat=True).first()
        condition = self.having(decisions, tried=tried)
        if last:  # Operations that were proposed after their last decision need not be tried.
            condition &= Q(created_at__lte=last + _CLOCKS_DIFFER_BY)
        return condition

    def involving(self, group: str) -> Q:
        """Return the condition that a revision asked for this group, or that one of its members at the time decided."""
        asked = self.having(Revision.objects.filter(_lists(F("needs"), group)))
        return asked | self.having(_decisions().filter(_lists(Cast("groups", TextField()), group)))


def matching(
    *,
    named: Q | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    agent: str = "",
    tool: str = "",
    requester: str = "",
    approver: str = "",
    group: str = "",
    allowance: str = "",
    state: str = "",
    flag: Sequence[str] = (),
    min_amount: Decimal | None = None,
    max_amount: Decimal | None = None,
    currency: str = "",
    exceptions: bool = False,
) -> Selection:
    """Select the operations that pass all of these filters.

    An operation belongs to the period in which it was proposed. An approver is whoever made any decision on it.
    """
    own = {"created_at__gte": since, "created_at__lt": until, "tool": tool, "state": state}
    found = Selection(Operation.objects.filter(named or Q(), **{name: value for name, value in own.items() if value}))
    if tool and not state:  # The index that holds the tool begins with the state.
        found.keep(Q(state__in=list(State)))
    if agent:
        found.keep(found.having(Task.objects.filter(agent=agent), "task", "pk"))
    if requester:
        asked = found.having(Task.objects.filter(requester=_account_id(requester)), "task", "pk")
        through_a_service = Operation.objects.exclude(on_behalf_of="").filter(reads_as("on_behalf_of", requester))
        if through_a_service.exists():
            asked |= found.having(through_a_service, "pk", "pk")
        found.keep(asked)
    if approver:
        found.keep(found.decided_by(_account_id(approver)))
    if group:
        found.keep(found.involving(group))
    if allowance:
        found.keep(found.having(Revision.objects.filter(allowance=allowance)))
    for each in flag:
        found.keep(_HAS[each])
    if currency or min_amount is not None or max_amount is not None:
        found.keep(sums.between(min_amount, max_amount, currency))
    if exceptions:
        found.keep(FLAGGED)
    return found


def newest(operations: QuerySet[Operation], count: int, before: Operation | None = None) -> list[Operation]:
    if before:
        moment = before.created_at
        operations = operations.filter(created_at__lte=moment).exclude(created_at=moment, pk__gte=before.pk)
    ids = list(operations.order_by("-created_at", "-pk").values_list("pk", flat=True)[:count])
    decisions = Prefetch("decisions", Decision.objects.select_related("account"))
    rows = Operation.objects.select_related("task__requester").prefetch_related(decisions).in_bulk(ids)
    return [rows[pk] for pk in ids]


@dataclass
class Totals:
    states: Counter[str] = field(default_factory=Counter)
    tools: Counter[str] = field(default_factory=Counter)
    flags: Counter[str] = field(default_factory=Counter)
    flagged: int = 0

    @property
    def operations(self) -> int:
        return self.states.total()


def totals(operations: QuerySet[Operation]) -> Totals:
    """Count the operations by state, tool and flag, in one pass over the index `operation_totals`, in its order."""
    result = Totals()
    columns = [_COLUMN_OF[flag] for flag in _GROUPED]
    groups = operations.values_list("state", "tool", *columns).annotate(Count("unknown_at"), count=Count("*"))
    for state, tool, *raised, unknown, count in groups:
        result.states[state] += count
        result.tools[tool] += count
        result.flags.update({flag: count for flag, up in zip(_GROUPED, raised, strict=True) if up}, unknown=unknown)
        result.flagged += count if any(raised) else unknown
    return result


def _account_id(name: str) -> int:
    return Account.objects.filter(username=name).values_list("pk", flat=True).first() or 0


def _decisions() -> QuerySet[Decision]:
    return Decision.objects.exclude(verdict=Verdict.COMMENT)


def _lists(json_text: F | Func, name: str) -> Q:
    """Return the condition that the name is an item of a list in this JSON text.

    Group names differ by case, so this avoids LIKE, which ignores case on SQLite.
    """
    before_another = GreaterThan(StrIndex(json_text, Value(f'"{name}",')), 0)
    at_the_end = GreaterThan(StrIndex(json_text, Value(f'"{name}"]')), 0)
    return Q(before_another) | Q(at_the_end)
