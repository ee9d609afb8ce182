"""Count each task into the total of its day. Imports and forks are experiments, and are not counted.

A task can change after it was counted. So what it added is kept as its `Tally`, which is taken out of the `DailyTotal`
again when the task is counted anew. Every figure is therefore a whole number that can be subtracted exactly, and
percentiles come from histograms.

A conversation of several tasks counts once. Its lead has its ending, its tokens and its problems, and each call counts
with the task that knows most of it. So when one of its tasks changes, the tallies of the others may be `outdated`.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Any

from loops import conversation
from loops.core.vocabulary import Outcome
from loops.insight.models import DailyTotal, DoubledCall, Tally, Trouble
from loops.insight.stats import problems
from loops.insight.stats.counted import BY_PEOPLE, DECISION, EXPERIMENTS
from loops.models import Operation, Proposal, Task

# Series of counts by name: "stops", "tasks", "waits", "spent", "usage", "troubles", and for each tool "calls:NAME" and
# "writes:NAME". These are histograms: "tokens", "cost", "wait_seconds", and for each tool "seconds:NAME".
# For each version of the instructions, "problems:VERSION" counts its tasks, and those with each kind of problem.
Counts = defaultdict[str, Counter[str]]
PROBLEMS = "problems:"
OTHER_VERSIONS = "others"
_MOST_VERSIONS = 30  # In a day's total. A program may write each customer's name into its instructions.
COST_UNIT = Decimal("1e-9")  # Whole numbers can be added and taken out again exactly.
_STEP = math.log(1.1)  # A histogram's buckets are a tenth apart, so a percentile is within 5%.
_OF_A_TASK = (
    *("created_at", "team", "agent", "origin", "conversation_key", "setup"),
    *("status", "stop_reason", "tokens", "cost_text", "erased_at"),
)
_SMALLEST = 1e-9


def no_counts() -> Counts:
    return defaultdict(Counter)


def add(counts: Counts, more: Mapping[str, Mapping[str, int]], sign: int = 1) -> None:
    for name, series in more.items():
        into = counts[name]
        for key, number in series.items():
            into[key] = into.get(key, 0) + sign * number


def bucket(value: float) -> str:
    """The key under which a histogram counts this value."""
    return str(round(math.log(max(value, _SMALLEST)) / _STEP))


def percentile(histogram: Mapping[str, int], share: float) -> float | None:
    rank = math.ceil(share * sum(histogram.values()))
    for key in sorted(histogram, key=int):
        rank -= histogram[key]
        if rank <= 0:
            return middle(key)
    return None


def middle(key: str) -> float:
    """The value that a histogram's bucket stands for."""
    return 0 if key == bucket(0) else math.exp(int(key) * _STEP)


@dataclass
class Counted:
    task_id: str
    key: tuple[date, str, str]  # Of its daily total.
    counts: Counts = field(default_factory=no_counts)
    doubled: set[int] = field(default_factory=set)  # The ids of its calls that count with another task.


def count(task_ids: Collection[str]) -> dict[str, Counted]:
    """Count these tasks as they are now, and the other tasks of their conversations, by id. Nothing is stored."""
    live = Task.objects.filter(pk__in=task_ids).exclude(origin__in=EXPERIMENTS)
    found = conversation.of_each(list(live.only(*_OF_A_TASK)))
    conversations = list({each.lead.pk: each for each in found.values()}.values())
    doubled = conversation.doubled_calls(conversations)
    counted = {
        task.pk: Counted(task.pk, (task.created_at.date(), task.team, task.agent), doubled=doubled[task.pk])
        for each in conversations
        for task in each.tasks
    }
    by_version = problems.by_version(conversations, set().union(*doubled.values()))
    unanswered = problems.ended_in_providers_error([each.fullest for each in conversations])
    for each in conversations:
        counts = counted[each.lead.pk].counts
        _count_ending(counts, each.lead)
        _count_spending(counts, each.metered)
        _count_usage(counts, each.metered)
        _count_problems(counts, each.lead, by_version[each.lead.pk])
        troubles = {"failed", "loop"} & set().union(*by_version[each.lead.pk].values())
        if each.fullest.pk in unanswered:
            troubles.add("provider")
        if troubles and not each.lead.erased_at:  # Without their arguments, all calls of a tool look like a loop.
            for task in each.tasks:
                counted[task.pk].counts["troubles"].update(troubles)
    calls = Proposal.objects.filter(task_id__in=counted)
    columns = ("pk", "task_id", "tool", "kind", "result__outcome", "result__seconds", "operation__unknown_at")
    for pk, task_id, tool, kind, outcome, seconds, unknown_at in calls.values_list(*columns):
        if pk in doubled[task_id]:
            continue
        counts = counted[task_id].counts
        name = tool if kind else ""  # A name that the model made up is content, which a tally must not hold.
        of_tool = counts[f"calls:{name}"]
        of_tool["all"] += 1
        if outcome:
            of_tool[outcome] += 1
        if unknown_at:
            of_tool[Outcome.UNKNOWN.value] += 1
        if seconds is not None:
            counts[f"seconds:{name}"][bucket(seconds)] += 1
    writes = Operation.objects.filter(task_id__in=counted).annotate(decision=DECISION)
    for operation in writes.only("task_id", "tool", "created_at", "approved_at", "ended_at"):
        _count_write(counted[operation.task_id].counts, operation)
    return counted


def outdated(counted: Collection[Counted]) -> list[str]:
    """Give the ids of those of these tasks whose stored tallies say something else."""
    stored = dict(Tally.objects.filter(task_id__in=[each.task_id for each in counted]).values_list("task_id", "counts"))
    return [each.task_id for each in counted if stored.get(each.task_id) != each.counts]


def replace(counted: list[Counted]) -> None:
    """Take out what each task added before, and add what it counts now. Call it with the tasks locked."""
    task_ids = [each.task_id for each in counted]
    earlier = Tally.objects.filter(task_id__in=task_ids)
    changes: dict[tuple[date, str, str], Counts] = defaultdict(no_counts)
    for day, team, agent, counts in earlier.values_list("total__day", "total__team", "total__agent", "counts"):
        add(changes[day, team, agent], counts, -1)
    keys = sorted({*changes, *(each.key for each in counted)})  # One order of locks for everyone.
    totals = {key: _locked_total(key) for key in keys}
    versions = {key: {name for name in total.counts if name.startswith(PROBLEMS)} for key, total in totals.items()}
    for each in counted:
        _limit_versions(each.counts, versions[each.key])
        add(changes[each.key], each.counts)
    for key, total in totals.items():
        summed = total_of([total.counts, changes[key]])
        # A Counter's unary plus drops its zeros.
        total.counts = {name: +series for name, series in summed.items() if +series}
        total.save(update_fields=["counts"])
    earlier.delete()
    Tally.objects.bulk_create(
        Tally(task_id=each.task_id, total=totals[each.key], counts=each.counts) for each in counted
    )
    DoubledCall.objects.filter(task_id__in=task_ids).delete()
    DoubledCall.objects.bulk_create(
        DoubledCall(task_id=each.task_id, proposal=pk) for each in counted for pk in each.doubled
    )
    Trouble.objects.filter(task_id__in=task_ids).delete()
    Trouble.objects.bulk_create(
        Trouble(task_id=each.task_id, kind=kind) for each in counted for kind in each.counts.get("troubles", ())
    )


def total_of(parts: Iterable[Mapping[str, Mapping[str, int]]]) -> Counts:
    counts = no_counts()
    for part in parts:
        add(counts, part)
    return counts


def _locked_total(key: tuple[date, str, str]) -> DailyTotal:
    day, team, agent = key
    return DailyTotal.objects.select_for_update().get_or_create(day=day, team=team, agent=agent)[0]


def _limit_versions(counts: Counts, known: set[str]) -> None:
    """Count a task under "others" if its day has too many versions already. Otherwise add its versions to `known`."""
    for name in [name for name in counts if name.startswith(PROBLEMS)]:
        if name in known or len(known) < _MOST_VERSIONS:
            known.add(name)
        else:
            counts[PROBLEMS + OTHER_VERSIONS] |= counts.pop(name)


def _count_ending(counts: Counts, task: Task) -> None:
    if task.has_ended:
        counts["tasks"][task.status] += 1
        counts["stops"][task.stop_reason] += 1


def _count_spending(counts: Counts, metered: Task) -> None:
    """Count a task into the charts of tokens and cost. `counted.IS_CHARTED` finds the same tasks for their lists."""
    if not (metered.has_ended or metered.is_recording):
        return
    if metered.tokens:  # No tokens means that the provider reported none.
        counts["tokens"][bucket(metered.tokens)] += 1
        counts["spent"]["tokens"] += metered.tokens
    if metered.cost is not None:
        counts["cost"][bucket(float(metered.cost))] += 1
        counts["spent"]["cost"] += round(metered.cost / COST_UNIT)


def _count_problems(counts: Counts, task: Task, versions: dict[str, set[str]]) -> None:
    for version, kinds in versions.items():
        series = counts[PROBLEMS + version]
        series.update(["tasks", *kinds])
        # Its mean tells which of two versions that began on one day is the later.
        series["time_of_day"] = int(task.created_at.timestamp() * 1000) % 86_400_000


def _count_usage(counts: Counts, task: Task) -> None:
    """Count every task's tokens, ended or not, since one that waits for a person has spent them too."""
    counts["usage"].update(tasks=1, tokens=task.tokens)
    if task.cost is not None:
        counts["usage"].update(priced=1, cost=round(task.cost / COST_UNIT))


def _count_write(counts: Counts, operation: Any) -> None:
    decision = operation.decision
    counts[f"writes:{operation.tool}"][decision] += 1
    if decision != "policy":
        counts["waits"]["approved" if decision == "edited" else decision] += 1
    if decision in BY_PEOPLE:
        decided_at = operation.approved_at if decision in ("approved", "edited") else operation.ended_at
        counts["wait_seconds"][bucket((decided_at - operation.created_at).total_seconds())] += 1
