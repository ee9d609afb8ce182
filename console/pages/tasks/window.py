"""Which rounds of a long task one page shows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from django.http import QueryDict

from loops.models import Task
from loops.runner.loop import copies

SIZE = 50
LARGEST = 4 * SIZE  # A page that is being watched grows, so that nothing on it goes away.
_NUMBER = re.compile(r"[0-9]{1,9}")
_ANCHOR = re.compile(r"(round|call|message|finding)-([0-9]{1,18})(?:-[0-9]+)?|op_[0-9a-z]{1,29}")


@dataclass(frozen=True)
class Window:
    first: int
    last: int
    total: int
    chosen: tuple[int, ...] = ()  # If only the rounds with problems are shown: those on this page.
    next_chosen: int | None = None  # And the first on the next.
    lowest: int = 1  # An eval's fork leaves the rounds before this one with its parent.

    @classmethod
    def asked(cls, task: Task, query: QueryDict, problems: Sequence[int] = (), opening: str = "") -> "Window":
        """Return the window that a query string asks for.

        `from` names the first round, and `at` an anchor to include. With neither, the window is around the anchor
        `opening`, or else at the end. `only=problems` shows just the rounds in `problems`.
        """
        total = task.requests
        given = query.get("from", "")
        if query.get("only") == "problems" and problems:
            start = int(given) if _NUMBER.fullmatch(given) else 0
            later = [number for number in problems if number >= start] or problems[-1:]
            chosen = tuple(later[:SIZE])
            return cls(chosen[0], chosen[-1], total, chosen, later[SIZE] if len(later) > SIZE else None)
        if _NUMBER.fullmatch(given):
            first = min(int(given), total)
        elif total <= SIZE:
            first = 1
        else:
            number = _round_of(task, query.get("at") or opening)
            if number is not None:
                first = min(number - 2, total - SIZE + 1)
            elif task.origin == "import":
                first = 1
            else:
                first = total - SIZE + 1
        lowest = copies.inherited_rounds(task) + 1
        first = max(first, lowest)
        size = LARGEST if "grow" in query else SIZE
        return cls(first, min(first + size - 1, total), total, lowest=lowest)

    @property
    def at_end(self) -> bool:
        return self.last == self.total and not self.chosen

    @property
    def is_whole(self) -> bool:
        return self.first == self.lowest and self.at_end

    @property
    def earlier(self) -> int:
        return max(self.first - SIZE, 1)

    @property
    def final(self) -> int:
        return max(self.total - SIZE + 1, 1)

    @property
    def numbers(self) -> Sequence[int]:
        return self.chosen or range(self.first, self.last + 1)

    @property
    def messages_after(self) -> list[int]:
        """The values of `after_round` whose messages are shown.

        A message goes with the round that answers it, or with the last round if none does.
        """
        return [number - 1 for number in self.numbers] + ([self.total] if self.last == self.total else [])


def _round_of(task: Task, anchor: str) -> int | None:
    found = _ANCHOR.fullmatch(anchor)
    if not found:
        return None
    match found[1]:
        case "round" | "call":
            return int(found[2])
        case "message":
            return task.messages.filter(pk=found[2]).values_list("after_round", flat=True).first()
        case "finding":
            places = task.findings.filter(pk=found[2]).values_list("round__number", "message__after_round").first()
            if places is None:
                return None
            round_number, after_round = places
            return round_number or after_round
    return task.operations.filter(pk=anchor).values_list("proposal__round__number", flat=True).first()
