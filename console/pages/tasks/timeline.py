"""Where a task's time went. Each moment counts once, however many calls shared it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from django.utils import timezone

from loops.models import Attempt, Task, ToolResult

LANES = ("queue", "model", "tools", "people", "reconciliation")
_PRECEDENCE = ("tools", "model", "reconciliation", "people")
_THINNEST = 0.3  # Per cent of the chart's width.
Span = tuple[float, float, str]


@dataclass
class Lane:
    name: str
    seconds: float = 0
    bars: list[tuple[float, float]] = field(default_factory=list)  # Left and width, in per cent.

    def draw(self, left: float, width: float) -> None:
        left, right = min(left, 100 - _THINNEST), min(left + max(width, _THINNEST), 100)
        if self.bars and left <= sum(self.bars[-1]):
            left = self.bars.pop()[0]
        self.bars.append((left, right - left))


def timeline(task: Task) -> list[Lane]:
    now = task.ended_at or timezone.now()
    said = sorted(moment.timestamp() for moment in task.messages.values_list("created_at", flat=True))
    stretches = list(_stretches(list(_spans(task, now)), said, task.created_at.timestamp(), now.timestamp()))
    total, passed = sum(seconds for _, seconds in stretches), 0.0
    lanes = {name: Lane(name) for name in LANES}
    for name, seconds in stretches:
        lanes[name].seconds += seconds
        lanes[name].draw(100 * passed / total, 100 * seconds / total)
        passed += seconds
    return list(lanes.values())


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
    """Time that no span covers is queue, unless a message ends it: then the task had ended, and it is left out."""
    edges = [(moment, step, name) for a, b, name in spans if b > a for moment, step in ((a, 1), (b, -1))]
    active: Counter[str] = Counter()
    for moment, step, name in sorted([*edges, *((moment, 0, "message") for moment in said), (end, 0, "end")]):
        lane = next((lane for lane in _PRECEDENCE if active[lane] > 0), "queue")
        if (seconds := min(moment, end) - start) > 0:
            start += seconds
            if lane != "queue" or name != "message":
                yield lane, seconds
        active[name] += step
