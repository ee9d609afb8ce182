"""How long requests wait for people, for the inbox's report.

Each decision and each expiry stores a `Wait`, and adds it to the day's totals in the same transaction. The report's
figures come from the totals and its lists from the waits, so the two agree, and a figure costs nothing for each write.
"""

import statistics
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, date
from typing import Any

from django.db import connection
from django.db.models import Count, Max, Q, QuerySet, Sum
from django.utils import timezone

from loops.core.transitions import Move
from loops.insight.models import Wait, WaitTotal
from loops.models import Account, AnyActor, Operation, Right, plain_sql
from loops.policy.declarations import Needs

SPLITS = ("day", "hour", "tool", "group", "person")
SLOW_SECONDS = 3600
_OUTCOMES = {
    Move.APPROVE: "approved",
    Move.ENDORSE: "approved",
    Move.REJECT: "rejected",
    Move.SEND_BACK: "sent_back",
    Move.EXPIRE: "expired",
}
_DECIDED = ~Q(outcome="expired")
# The waits that each count stands for.
COUNTS = {
    "decided": _DECIDED,
    "approved": Q(outcome="approved"),
    "rejected": Q(outcome="rejected"),
    "sent_back": Q(outcome="sent_back"),
    "expired": Q(outcome="expired"),
    "slow": _DECIDED & Q(seconds__gt=SLOW_SECONDS),
}
_SUMMED = ("approved", "rejected", "sent_back", "expired", "slow", "seconds")
_ADD = f"""
    INSERT INTO insight_waittotal AS total (day, team, split, "key", {", ".join(_SUMMED)}, longest)
    VALUES {{rows}} ON CONFLICT (day, team, split, "key") DO UPDATE SET
    {", ".join(f"{name} = total.{name} + excluded.{name}" for name in _SUMMED)},
    longest = CASE WHEN excluded.longest > total.longest THEN excluded.longest ELSE total.longest END
"""


@dataclass(frozen=True)
class Figures:
    approved: int = 0
    rejected: int = 0
    sent_back: int = 0
    expired: int = 0
    slow: int = 0
    seconds: int = 0
    longest: int = 0

    @property
    def decided(self) -> int:
        return self.approved + self.rejected + self.sent_back

    @property
    def mean(self) -> float:
        return self.seconds / self.decided if self.decided else 0

    def __add__(self, other: "Figures") -> "Figures":
        sums = {name: getattr(self, name) + getattr(other, name) for name in _SUMMED}
        return Figures(**sums, longest=max(self.longest, other.longest))


@dataclass(frozen=True)
class Period:
    """The waits that ended on or between two days, of the teams that an account sees."""

    account: Account
    since: date
    until: date

    @property
    def splits(self) -> tuple[str, ...]:
        """Only an auditor sees how each person decides."""
        return tuple(split for split in SPLITS if split != "person" or self.account.may(Right.AUDIT))

    def totals(self) -> dict[str, dict[str, Figures]]:
        """The figures by split and then by key. One query reads them all, so every split has the same waits."""
        rows = WaitTotal.objects.filter(self._within, split__in=self.splits).values_list("split", "key")
        found: dict[str, dict[str, Figures]] = defaultdict(dict)
        for split, key, *figures in rows.annotate(*(Sum(name) for name in _SUMMED), Max("longest")):
            found[split][key] = Figures(*figures)
        return found

    def waits(self) -> QuerySet[Wait]:
        return Wait.objects.filter(self._within)

    @property
    def _within(self) -> Q:
        return Q(day__range=(self.since, self.until)) & self.account.visibility()


def measure(waits: QuerySet[Wait]) -> dict[str, Any]:
    """Return the `count`, `median`, `mean` and `longest` of these waits, from the waits themselves.

    An exact median takes a sort of all of them, so only a list gives one, and the report does not.
    """
    found = waits.aggregate(count=Count("pk"), total=Sum("seconds", default=0), longest=Max("seconds", default=0))
    count = found["count"]
    if not count:
        return found | {"median": 0, "mean": 0}
    middle = waits.order_by("seconds").values_list("seconds", flat=True)[(count - 1) // 2 : count // 2 + 1]
    return found | {"median": statistics.mean(middle), "mean": found["total"] / count}


def note_move(operation: Operation, move: Move | None, actor: AnyActor, **_: Any) -> None:
    """Store the wait that this move ends, if it ends one.

    The move's audit entry has taken the log's lock by now, so transactions reach the totals one at a time.
    """
    is_by_person = actor.account is not None
    is_unanswered = move == Move.EXPIRE and operation.approved_at is None  # An approved write can expire too.
    if move not in _OUTCOMES or not (is_by_person or is_unanswered):
        return
    now = timezone.now()
    wait = Wait(
        operation=operation,
        outcome=_OUTCOMES[move],
        ended_at=now,
        seconds=max(int((now - operation.created_at).total_seconds()), 0),
        team=operation.team,
        day=now.astimezone(UTC).date(),
        hour=operation.created_at.astimezone(UTC).hour,
        tool=operation.tool,
        group=_groups_asked(operation.needed),
        person=actor.name,
    )
    plain_sql.insert([wait])
    _add_to_totals(wait)


def _groups_asked(needs: Needs) -> str:
    """Name the groups as policy asked for them, before any escalation, such as "finance + leads or managers"."""
    named = {" or ".join(sorted(need.groups)) for need in needs if need.groups}
    return " + ".join(sorted(named))[:200]


def _add_to_totals(wait: Wait) -> None:
    if wait.outcome == "expired":
        added = Figures(expired=1)
    else:
        is_slow = wait.seconds > SLOW_SECONDS
        added = Figures(**{wait.outcome: 1}, slow=int(is_slow), seconds=wait.seconds, longest=wait.seconds)
    day = connection.ops.adapt_datefield_value(wait.day)
    rows = [
        [day, wait.team, split, str(getattr(wait, split)), *vars(added).values()]
        for split in SPLITS
        if split != "person" or wait.person
    ]
    places = ", ".join(f"({', '.join(['%s'] * len(row))})" for row in rows)
    with connection.cursor() as cursor:
        cursor.execute(_ADD.format(rows=places), [value for row in rows for value in row])
