"""Where a task's time went. Each moment counts once, however many calls shared it."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import accumulate
from math import inf

from django.utils import timezone

from loops import masks
from loops.insight.models import SubAgentMark
from loops.models import Attempt, Task, ToolResult

LANES = ("queue", "model", "tools", "people", "reconciliation")
_PRECEDENCE = ("tools", "model", "reconciliation", "people")
_MOST_SUB_AGENTS = 8
_THINNEST = 0.3  # Per cent of the chart's width.
Span = tuple[float, float, str]


@dataclass
class Lane:
    name: str
    seconds: float = 0
    bars: list[tuple[float, float]] = field(default_factory=list)  # Left and width, in per cent.
    is_sub_agent: bool = False

    def draw(self, left: float, width: float) -> None:
        """Add a bar, at least wide enough to be seen. It is joined to the one before if they touch."""
        left, right = min(left, 100 - _THINNEST), min(left + max(width, _THINNEST), 100)
        if self.bars and left <= sum(self.bars[-1]):
            left = self.bars.pop()[0]
        self.bars.append((left, right - left))


def timeline_of(task: Task) -> list[Lane]:
    return recorded_timeline(task) if task.ran_elsewhere else timeline(task)


def timeline(task: Task) -> list[Lane]:
    now = task.ended_at or timezone.now()
    said = sorted(moment.timestamp() for moment in task.messages.values_list("created_at", flat=True))
    stretches = list(_stretches(list(_spans(task, now)), said, task.created_at.timestamp(), now.timestamp()))
    total = sum(seconds for _, seconds in stretches)
    passed = 0.0
    lanes = {name: Lane(name) for name in LANES}
    for name, seconds in stretches:
        lanes[name].seconds += seconds
        lanes[name].draw(100 * passed / total, 100 * seconds / total)
        passed += seconds
    return list(lanes.values())


def recorded_timeline(task: Task) -> list[Lane]:
    """Draw the times that another program noted, in lanes for the model, the tools and each sub-agent.

    The lanes may overlap, and time in which nothing ran is left out. There are no lanes if there are no times.
    """
    attempts = Attempt.objects.filter(task=task, seconds__gt=0).values_list("round_number", "started_at", "seconds")
    runs = ToolResult.objects.filter(proposal__task=task, seconds__gt=0)
    timed = [(n, asked.timestamp(), asked.timestamp() + (seconds or 0), "model") for n, asked, seconds in attempts]
    for number, returned, seconds in runs.values_list("proposal__round__number", "created_at", "seconds"):
        timed.append((number, returned.timestamp() - (seconds or 0), returned.timestamp(), "tools"))
    if not any(end > start for _, start, end, _ in timed):
        return []
    marked = SubAgentMark.objects.filter(task=task, round__isnull=False).values_list("round__number", "name")
    mask = masks.mask_of(task)
    marks = {number: mask.text(name) for number, name in marked}
    named = list(dict.fromkeys(marks[number] for number in sorted(marks)))[:_MOST_SUB_AGENTS]
    # The spans of each lane, by its name and whether it is a sub-agent's.
    spans: dict[tuple[str, bool], list[tuple[float, float]]] = {("model", False): [], ("tools", False): []}
    for number, start, end, name in sorted(timed):
        is_sub_agent = number in marks
        if is_sub_agent:
            name = marks[number] if marks[number] in named else "Others"
        spans.setdefault((name, is_sub_agent), []).append((start, end))
    busy = _merged([(start, end) for _, start, end, _ in timed])
    before = [0.0, *accumulate(end - start for start, end in busy)]
    lanes = []
    for (name, is_sub_agent), own in spans.items():
        lane = Lane(name, is_sub_agent=is_sub_agent)
        lanes.append(lane)
        for start, end in _merged(own):
            at = bisect_right(busy, (start, inf)) - 1
            lane.seconds += end - start
            lane.draw(100 * (before[at] + start - busy[at][0]) / before[-1], 100 * (end - start) / before[-1])
    return lanes


def _merged(spans: list[tuple[float, float]]) -> list[tuple[float, float]]:
    merged: list[tuple[float, float]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            start, earlier_end = merged.pop()
            end = max(end, earlier_end)
        merged.append((start, end))
    return merged


def _spans(task: Task, now: datetime) -> Iterator[Span]:
    for started, seconds in Attempt.objects.filter(task=task).values_list("started_at", "seconds"):
        yield started.timestamp(), started.timestamp() + (seconds or 0), "model"
    if task.asking_since:
        yield task.asking_since.timestamp(), now.timestamp(), "model"
    reads = ToolResult.objects.filter(proposal__task=task, proposal__kind="read", source="", seconds__isnull=False)
    for ended, seconds in reads.values_list("created_at", "seconds"):
        yield ended.timestamp() - (seconds or 0), ended.timestamp(), "tools"
    moments = task.operations.values_list("created_at", "approved_at", "dispatched_at", "unknown_at", "ended_at")
    for created, approved, sent, doubted, closed in moments:
        end = closed or now
        yield created.timestamp(), (approved or end).timestamp(), "people"
        if sent:
            yield sent.timestamp(), (doubted or end).timestamp(), "tools"
        if doubted:
            yield doubted.timestamp(), end.timestamp(), "reconciliation"


def _stretches(spans: list[Span], said: list[float], start: float, end: float) -> Iterator[tuple[str, float]]:
    """Cut the time from `start` to `end` into stretches, and yield the lane and the seconds of each.

    Where spans overlap, `_PRECEDENCE` chooses the lane. Time that no span covers was spent in the queue, unless a
    message ends it. The task had then ended and was waiting for nobody, so that time is left out.
    """
    edges = [(moment, step, name) for a, b, name in spans if b > a for moment, step in ((a, 1), (b, -1))]
    active: Counter[str] = Counter()
    for moment, step, name in sorted([*edges, *((moment, 0, "message") for moment in said), (end, 0, "end")]):
        lane = next((lane for lane in _PRECEDENCE if active[lane] > 0), "queue")
        seconds = min(moment, end) - start
        if seconds > 0:
            start += seconds
            if lane != "queue" or name != "message":
                yield lane, seconds
        active[name] += step
