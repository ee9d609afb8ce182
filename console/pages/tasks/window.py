"""Which rounds of a long task one page shows."""

import re
from dataclasses import dataclass

from django.http import QueryDict

from loops.ingest import recordings
from loops.models import Task

SIZE = 50
LARGEST = 4 * SIZE  # A page that is being watched grows, so that nothing on it goes away.
_NUMBER = re.compile(r"[0-9]{1,9}")
_ANCHOR = re.compile(r"(round|call|message|finding)-([0-9]{1,18})(?:-[0-9]+)?|op_[0-9a-z]{1,29}")


@dataclass(frozen=True)
class Window:
    first: int
    last: int
    total: int

    @classmethod
    def asked(cls, task: Task, query: QueryDict) -> "Window":
        """`from` names the first round, and `at` an anchor to include. Otherwise: a refusal's cause, or the end."""
        total = task.requests
        if _NUMBER.fullmatch(given := query.get("from", "")):
            first = min(int(given), total)
        elif total <= SIZE:
            first = 1
        elif (number := _round_of(task, query.get("at") or _fault_of(task))) is not None:
            first = min(number - 2, total - SIZE + 1)
        else:
            first = 1 if task.origin == "import" else total - SIZE + 1
        first = max(first, 1)
        return cls(first, min(first + (LARGEST if "grow" in query else SIZE) - 1, total), total)

    @property
    def at_end(self) -> bool:
        return self.last == self.total

    @property
    def is_whole(self) -> bool:
        return self.first == 1 and self.at_end

    @property
    def earlier(self) -> int:
        return max(self.first - SIZE, 1)

    @property
    def final(self) -> int:
        return max(self.total - SIZE + 1, 1)

    @property
    def messages_after(self) -> tuple[int, int]:
        """A message belongs with the round that answers it."""
        return self.first - 1, self.last if self.at_end else self.last - 1


def _fault_of(task: Task) -> str:
    return f"finding-{fault.pk}" if (fault := recordings.fault_of(task)) else ""


def _round_of(task: Task, anchor: str) -> int | None:
    if not (found := _ANCHOR.fullmatch(anchor)):
        return None
    match found[1]:
        case "round" | "call":
            return int(found[2])
        case "message":
            return task.messages.filter(pk=found[2]).values_list("after_round", flat=True).first()
        case "finding":
            places = task.findings.filter(pk=found[2]).values_list("round__number", "message__after_round").first()
            return places and (places[0] or places[1])
    return task.operations.filter(pk=anchor).values_list("proposal__round__number", flat=True).first()
