"""Find any of many values in a text, in any letter case, in a time that does not grow with their number."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

SHORTEST = 3  # Hunting for shorter values in prose would blot out ordinary words and numbers.
_SHORTEST_INSIDE_A_WORD = 6
_WORD = re.compile(r"\w")
_FRACTION = re.compile(r"\d[.,]\d")


class Echoes:
    def __init__(self, values: Iterable[str]) -> None:
        self._values = set(map(_folded, values))
        lengths = defaultdict(set)
        for value in self._values:
            lengths[value[:SHORTEST]].add(len(value))
        self._lengths = {start: sorted(found, reverse=True) for start, found in lengths.items()}
        self._starts = re.compile(f"[{''.join(map(re.escape, {start[0] for start in lengths}))}]")

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """From left to right, the longest at each place."""
        text, done = _folded(text), 0
        for found in self._starts.finditer(text):
            if (start := found.start()) >= done:
                for length in self._lengths.get(text[start : start + SHORTEST], ()):
                    if (piece := text[start : start + length]) in self._values and _stands_alone(text, start, piece):
                        done = start + len(piece)
                        yield start, done
                        break

    def cut_off_at(self, text: str) -> int | None:
        """Where a value begins that the text's end has cut in two. Give it only a short text."""
        text = _folded(text)
        for start in range(len(text) - SHORTEST + 1):
            place = bisect_right(self._in_order, tail := text[start:])
            if any(value.startswith(tail) for value in self._in_order[place : place + 1]):
                return start
        return None

    @cached_property
    def _in_order(self) -> list[str]:
        return sorted(self._values)


def _stands_alone(text: str, start: int, piece: str) -> bool:
    """A short value counts only as a word of its own: 123 is neither in 91234 nor in 123.45."""
    end = start + len(piece)
    if len(piece) >= _SHORTEST_INSIDE_A_WORD:
        return True
    if (start and _WORD.match(text, start - 1)) or _WORD.match(text, end):
        return False
    return not (start > 1 and _FRACTION.match(text, start - 2)) and not _FRACTION.match(text, end - 1)


def _folded(text: str) -> str:
    """Each character keeps its place. In lower case İ would become two, and a sigma depends on what follows it."""
    return text.replace("İ", "i").lower().replace("ς", "σ")
