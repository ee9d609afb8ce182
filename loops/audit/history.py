"""Find and count operations, for the auditor."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from django.db.models import Count, Exists, F, OuterRef, Prefetch, Q, QuerySet

from loops.models import Account, Decision, Operation, Task

FLAGS = {
    "self_approved": "Self-approved",
    "by_policy": "Approved by policy",
    "by_token": "Decided by token",
    "edited": "Edited",
    "repeated": "Repeated",
    "settled_by_person": "Settled by a person",
    "unknown": "Was unknown",
    "contradicted": "Contradicted",
}
_FEW = 1000
_CLOCKS_DIFFER_BY = timedelta(hours=6)
_COLUMNS = [flag for flag in FLAGS if flag != "unknown"]
_HAS = {flag: Q(**{flag: True}) for flag in _COLUMNS} | {"unknown": Q(unknown_at__isnull=False)}


def flags_of(operation: Operation) -> list[str]:
    return [flag for flag in FLAGS if getattr(operation, "unknown_at" if flag == "unknown" else flag)]


@dataclass
class Selection:
    operations: QuerySet[Operation]
    is_slow_to_count: bool = False

    def join(self, column: str, rows: QuerySet, their_column: str, to_try: QuerySet | None = None) -> bool:
        """A few rows lead straight to their operations. With many, a page is soon filled by trying the newest
        operations in turn, but a count has to try them all. True if they are many."""
        many = rows.order_by()[_FEW:].exists()
        tried = Exists((rows if to_try is None else to_try).filter(**{their_column: OuterRef(column)}))
        self.operations = self.operations.filter(tried if many else Q(**{f"{column}__in": rows.values(their_column)}))
        self.is_slow_to_count |= many
        return many

    def join_decider(self, account_id: int) -> None:
        decisions = Decision.objects.filter(account=account_id)
        # The sum keeps SQLite off the account's index, with which it would read all their decisions for each operation.
        to_try = Decision.objects.alias(who=F("account_id") + 0).filter(who=account_id)
        if self.join("pk", decisions, "operation", to_try):
            # Someone who has left is not looked for in all that came since.
            last = decisions.order_by("-pk").values_list("created_at", flat=True)[0]
            self.operations = self.operations.filter(created_at__lte=last + _CLOCKS_DIFFER_BY)


def matching(
    *,
    named: Q | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    agent: str = "",
    tool: str = "",
    requester: str = "",
    approver: str = "",
    state: str = "",
    flag: str = "",
    exceptions: bool = False,
) -> Selection:
    """An operation belongs to the period in which it was proposed. An approver is whoever made any decision on it."""
    own = {"created_at__gte": since, "created_at__lt": until, "tool": tool, "state": state}
    found = Selection(Operation.objects.filter(named or Q(), **{name: value for name, value in own.items() if value}))
    if agent:
        found.join("task", Task.objects.filter(agent=agent), "pk")
    if requester:
        found.join("task", Task.objects.filter(requester=_account_id(requester)), "pk")
    if approver:
        found.join_decider(_account_id(approver))
    if flag:
        found.operations = found.operations.filter(_HAS[flag])
    if exceptions:
        found.operations = found.operations.filter(Q(*_HAS.values(), _connector=Q.OR))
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
    """One pass over the index `operation_totals`, grouped in its order."""
    result = Totals()
    groups = operations.values_list("state", "tool", *_COLUMNS).annotate(Count("unknown_at"), count=Count("*"))
    for state, tool, *raised, unknown, count in groups:
        result.states[state] += count
        result.tools[tool] += count
        result.flags.update({flag: count for flag, up in zip(_COLUMNS, raised, strict=True) if up}, unknown=unknown)
        result.flagged += count if any(raised) else unknown
    return result


def _account_id(name: str) -> int:
    return Account.objects.filter(username=name).values_list("pk", flat=True).first() or 0
