"""The outline of a long task: what people said in it, and where its problems are, whether on screen or not.

The database finds the problems, so that the page's own work does not grow with the number of rounds.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from console.pages.tasks.gate import GateSide
from console.pages.tasks.writes import TO_LOOK_AT
from loops.core.vocabulary import Code, Outcome, StopReason
from loops.insight.stats.problems import LOOP_RULE, looping_calls
from loops.models import Task
from loops.transcripts.own_words import own_words

FEWEST_ROUNDS = 6  # A shorter task is its own outline.
_MOST_TURNS = 20  # Around the rounds on screen. As many again are listed for their problems.
_MOST_MARKS = 12  # Under one turn.
# Each kind of problem, with its words for one and for several. A place that has two kinds counts under the first.
_KINDS = {
    "failed": ("failed", "failed"),
    "refused": ("refused", "refused"),
    "write": ("write to look at", "writes to look at"),
    "loop": ("loop", "loops"),
    "finding": ("with a finding", "with findings"),
    "stopped": ("stopped reply", "stopped replies"),
}


class Mark(NamedTuple):
    """The place of a problem."""

    round: int
    position: int  # Of its call, from 1. It is 0 for the round itself, and -1 for a message before it.
    anchor: str
    kind: str

    @property
    def words(self) -> str:
        return _KINDS[self.kind][0]


@dataclass
class Turn:
    """A person's message and the rounds that answer it."""

    words: str
    anchor: str
    round: int
    marks: list[Mark]
    more_marks: int
    skipped_before: int  # Turns that are not listed.


class Outline:
    def __init__(self, task: Task, gate: GateSide | None = None) -> None:
        self.task = task
        self.gate = gate

    @cached_property
    def marks(self) -> list[Mark]:
        by_anchor: dict[str, Mark] = {}
        if self.task.requests >= FEWEST_ROUNDS:
            for mark in self._find_marks():
                by_anchor.setdefault(mark.anchor, mark)
        return sorted(by_anchor.values())

    @cached_property
    def loops(self) -> set[str]:
        return {mark.anchor for mark in self.marks if mark.kind == "loop"}

    @property
    def counts(self) -> list[tuple[int, str]]:
        counted = Counter(mark.kind for mark in self.marks)
        counts = []
        for kind, (singular, plural) in _KINDS.items():
            if counted[kind]:
                counts.append((counted[kind], singular if counted[kind] == 1 else plural))
        return counts

    def next_after(self, first: int, last: int) -> Mark | None:
        """Return the first problem after rounds `first` to `last`, wrapping round to the start.

        The key `e` leads there.
        """
        later = bisect_left(self.marks, (last + 1, -1))
        if later < len(self.marks):
            return self.marks[later]
        return self.marks[0] if self.marks and self.marks[0].round < first else None

    def turns(self, around: int) -> list[Turn]:
        """List the turns near round `around`, and those that have problems."""
        said = self.task.messages.filter(role="user", waiting=False, sub_agent=None)
        starts = list(said.order_by("after_round", "pk").values_list("after_round", "pk"))
        marks: dict[int, list[Mark]] = defaultdict(list)
        for mark in self.marks:
            marks[bisect_left(starts, (mark.round, 0)) - 1].append(mark)
        here = bisect_left(starts, (around, 0))
        lowest = max(min(here - _MOST_TURNS // 2, len(starts) - _MOST_TURNS), 0)
        listed = sorted({*range(len(starts))[lowest : lowest + _MOST_TURNS], *sorted(marks)[:_MOST_TURNS]})
        messages = said.in_bulk([starts[at][1] for at in listed if at >= 0])
        turns = []
        previous = -1
        for at in listed:
            message = messages.get(starts[at][1]) if at >= 0 else None
            words = own_words(message.text) if message else ""
            skipped = max(at - previous - 1, 0)
            previous = at
            if words or marks[at] or skipped:
                anchor, number = (f"message-{message.pk}", message.after_round + 1) if message else ("round-1", 1)
                more = max(len(marks[at]) - _MOST_MARKS, 0)
                turns.append(Turn(words, anchor, number, marks[at][:_MOST_MARKS], more, skipped))
        return turns

    def _find_marks(self) -> Iterator[Mark]:
        task = self.task
        if self.gate:  # These come first, because to a recording a write that a person rejected has failed.
            yield from (_at_call(number, position, "write") for number, position in self.gate.writes_to_look_at())
        went_wrong = task.proposals.filter(result__outcome__in=[Outcome.FAILED, Outcome.REFUSED])
        columns = ("round__number", "position", "result__outcome", "result__code", "operation")
        for number, position, outcome, code, operation in went_wrong.values_list(*columns):
            if outcome == Outcome.FAILED:
                yield _at_call(number, position, "failed")
            elif code != Code.NOT_RUN and not operation:
                yield _at_call(number, position, "refused")
        if task.ran_elsewhere:
            yield from self._findings()
        else:
            yield from self._own_problems()

    def _findings(self) -> Iterator[Mark]:
        findings = self.task.findings.exclude(severity="info").exclude(round=None, message=None)
        columns = ("rule", "round__number", "proposal__position", "message_id", "message__after_round")
        for rule, number, position, message_id, after_round in findings.values_list(*columns):
            kind = "loop" if rule == LOOP_RULE else "finding"
            if message_id:
                yield Mark(min(after_round + 1, self.task.requests), -1, f"message-{message_id}", kind)
            elif position is None:
                yield Mark(number, 0, f"round-{number}", kind)
            else:
                yield _at_call(number, position, kind)

    def _own_problems(self) -> Iterator[Mark]:
        task = self.task
        writes = task.operations.filter(TO_LOOK_AT)
        for number, position in writes.values_list("proposal__round__number", "proposal__position"):
            yield _at_call(number, position, "write")
        for number, position in looping_calls(task.proposals.all()).values_list("round__number", "position"):
            yield _at_call(number, position, "loop")
        stopped = task.rounds.exclude(stop_reason__in=["", StopReason.FINAL_ANSWER])
        for number in stopped.values_list("number", flat=True):
            yield Mark(number, 0, f"round-{number}", "stopped")


def _at_call(number: int, position: int, kind: str) -> Mark:
    return Mark(number, position + 1, f"call-{number}-{position + 1}", kind)
