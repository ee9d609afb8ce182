"""Find and count operations, for the auditor."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

from django.db.models import Count, Prefetch, Q, QuerySet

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
_COLUMNS = [flag for flag in FLAGS if flag != "unknown"]
_HAS = {flag: Q(**{flag: True}) for flag in _COLUMNS} | {"unknown": Q(unknown_at__isnull=False)}


def flags_of(operation: Operation) -> list[str]:
    return [flag for flag in FLAGS if getattr(operation, "unknown_at" if flag == "unknown" else flag)]


def matching(
    *,
    since: datetime | None = None,
    until: datetime | None = None,
    agent: str = "",
    tool: str = "",
    requester: str = "",
    approver: str = "",
    state: str = "",
    flag: str = "",
    exceptions: bool = False,
) -> QuerySet[Operation]:
    """An operation belongs to the period in which it was proposed. An approver is whoever made any decision on it."""
    own = {"created_at__gte": since, "created_at__lt": until, "tool": tool, "state": state}
    found = Operation.objects.filter(**{name: value for name, value in own.items() if value})
    if agent:
        found = found.filter(task__in=Task.objects.filter(agent=agent))
    if requester:
        found = found.filter(task__in=Task.objects.filter(requester=_account_id(requester)))
    if approver:
        found = found.filter(pk__in=Decision.objects.filter(account=_account_id(approver)).values("operation"))
    if flag:
        found = found.filter(_HAS[flag])
    return found.filter(Q(*_HAS.values(), _connector=Q.OR)) if exceptions else found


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
