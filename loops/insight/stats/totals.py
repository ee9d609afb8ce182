"""The daily totals as they stand now."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from django.db.models import Exists, OuterRef, Q, QuerySet, Value

from loops.core.vocabulary import Status
from loops.insight.models import Change, DailyTotal, DoubledCall, Tally
from loops.insight.stats import tallies
from loops.insight.stats.counted import Scope
from loops.insight.stats.tallies import Counted, Counts
from loops.models import Proposal, Task

_COUNTED_AFRESH = 500


@dataclass(frozen=True)
class Usage:
    day: date
    agent: str
    tasks: int
    tokens: int
    cost: Decimal | None  # None if no task's model had prices.

    @property
    def cost_text(self) -> str | None:
        return None if self.cost is None else f"{self.cost.normalize():f}"


@dataclass
class Totals:
    by_day: dict[tuple[date, str], Counts]  # And by agent.
    is_behind: bool  # More tasks are on the move than can be counted afresh for one page.

    def usage(self) -> list[Usage]:
        found = []
        for (day, agent), counts in sorted(self.by_day.items()):
            used = counts["usage"]
            if used["tasks"]:
                cost = used["cost"] * tallies.COST_UNIT if used["priced"] else None
                found.append(Usage(day, agent, used["tasks"], used["tokens"], cost))
        return found


def read(scope: Scope) -> Totals:
    """The stored totals, with the tasks that have moved on since they were counted put right."""
    stale, is_behind = _count_stale_tasks(scope)
    stored = DailyTotal.objects.filter(scope.account.visibility(), day__range=(scope.since, scope.until or date.max))
    if scope.agent:
        stored = stored.filter(agent=scope.agent)
    added = stored.values_list("day", "agent", "counts", Value(1))
    outdated = Tally.objects.filter(task_id__in=stale).values_list("total__day", "total__agent", "counts", Value(-1))
    by_day: dict[tuple[date, str], Counts] = defaultdict(tallies.no_counts)
    for day, agent, counts, sign in added.union(outdated, all=True):  # One statement, so that both are of one moment.
        tallies.add(by_day[day, agent], counts, sign)
    for counted in stale.values():
        day, _, agent = counted.key
        tallies.add(by_day[day, agent], counted.counts)
    return Totals(by_day, is_behind)


def tasks_with(scope: Scope, version: str, problem: str = "") -> QuerySet[Task]:
    """Those that `read` counts under this version of the instructions, and this kind of problem if one is given."""
    series, key = tallies.PROBLEMS + version, problem or "tasks"
    stale, _ = _count_stale_tasks(scope)
    afresh = [each.task_id for each in stale.values() if each.counts[series][key]]
    stored = Q(Exists(Tally.objects.filter(task=OuterRef("pk"), **{f"counts__{series}__has_key": key})))
    return scope.tasks().filter((stored & ~Q(pk__in=stale)) | Q(pk__in=afresh))


def calls(scope: Scope) -> QuerySet[Proposal]:
    """The calls that `read` counts."""
    stale, _ = _count_stale_tasks(scope)
    stored = DoubledCall.objects.filter(proposal=OuterRef("pk")).exclude(task_id__in=stale)
    afresh = [pk for each in stale.values() for pk in each.doubled]
    return Proposal.objects.filter(scope.of_task("task__"), ~Exists(stored)).exclude(pk__in=afresh)


def _count_stale_tasks(scope: Scope) -> tuple[dict[str, Counted], bool]:
    """Count afresh the tasks that have moved on since they were counted, and say whether there are more than these."""
    moving = Task.objects.filter(status__in=[Status.QUEUED, Status.RUNNING]).filter(scope.of_task())
    changed = Change.objects.filter(scope.of_task("task__"))
    found = [*moving.values_list("pk")[: _COUNTED_AFRESH + 1], *changed.values_list("task_id")[: 4 * _COUNTED_AFRESH]]
    stale = list(dict.fromkeys(pk for (pk,) in found))
    is_behind = len(stale) > _COUNTED_AFRESH or len(found) >= 4 * _COUNTED_AFRESH
    counted = tallies.count(stale[:_COUNTED_AFRESH])
    # Another task of a conversation may have begun on a day outside the scope.
    within = {pk: each for pk, each in counted.items() if scope.since <= each.key[0] <= (scope.until or date.max)}
    return within, is_behind
