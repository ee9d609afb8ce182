"""Find where a text repeats any of some values, in a time that does not grow with their number.

A value counts in any letter case, and a long one also with spaces or hyphens put in or taken out.
"""

import json
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from loops.core.shortening import LEFT_OUT

Span = tuple[int, int]

SHORTEST = 3  # Hunting for shorter values in prose would blot out ordinary words and numbers.
_SHORTEST_INSIDE_A_WORD = 6
_SHORTEST_RESPACED = 8
_LONGEST_PART = 4000  # Of a value that is cut. A private key is no longer.
_FEW = 100  # So many values are quicker to look for one by one than through an index.
_WORD = re.compile(r"\w")
_FRACTION = re.compile(r"\d[.,]\d")
_GAPS = " -\t\n\r\xa0\u2010\u2011\u2013\u202f"
_BETWEEN_GAPS = re.compile(f"[^{re.escape(_GAPS)}]")
_CUT = re.compile(rf"…|\.\.\.+|{LEFT_OUT}")
_as_json_string = json.JSONEncoder(ensure_ascii=False).encode


class Echoes:
    """A set of values, prepared for finding their repetitions in any number of texts."""

    def __init__(self, values: Iterable[str]) -> None:
        spellings = {folded(spelled) for value in values for spelled in _spellings(value) if len(spelled) >= SHORTEST}
        self._as_written = _Finder(spellings)
        self._squeezed = {squeezed(spelled) for spelled in spellings}
        self._respaced = _Finder({value for value in self._squeezed if len(value) >= _SHORTEST_RESPACED})

    def spans(self, text: str) -> Iterator[Span]:
        """Yield where each value stands, and each part of one that is left beside a cut. The spans may overlap."""
        text = folded(text)
        for start, end in self._as_written.spans(text):
            if end - start >= _SHORTEST_INSIDE_A_WORD or _stands_alone(text, start, end):
                yield start, end
        if respaced := list(self._respaced.spans(squeezed(text))):
            places = [found.start() for found in _BETWEEN_GAPS.finditer(text)]
            yield from ((places[start], places[end - 1] + 1) for start, end in respaced)
        if "…" in text or "..." in text or "left out]" in text:
            cuts = list(_CUT.finditer(text))
            edges = [0, *(edge for cut in cuts for edge in cut.span()), len(text)]
            for number, cut in enumerate(cuts):
                yield from self._parts_around(cut, edges[2 * number], edges[2 * number + 3])

    def begun_length(self, text: str) -> int:
        """Count the characters at the text's end that may be the beginning of a value."""
        return max(self._beginnings.lengths_at_end(folded(text)), default=0)

    def _parts_around(self, cut: re.Match[str], since: int, until: int) -> Iterator[Span]:
        """Find the beginning of a value before a cut, and the end of one after it.

        It looks no further than the cuts on either side, so that a text of nothing but cuts is still read once.
        """
        text, (start, end) = cut.string, cut.span()
        for length in self._beginnings.lengths_at_end(text[since:start]):
            begins_a_word = length == start or not _WORD.match(text, start - length - 1)
            if length >= _SHORTEST_INSIDE_A_WORD or (length >= SHORTEST and begins_a_word):
                yield start - length, start
        # People write "the card …4242" on purpose, to say which one they mean.
        is_ours = "left out" in cut[0] or (cut[0] == "…" and text[start - 1 : start].strip())
        shortest = SHORTEST if is_ours else _SHORTEST_INSIDE_A_WORD
        for length in self._endings.lengths_at_end(text[end:until][::-1]):
            if length >= shortest:
                yield end, end + length

    @cached_property
    def _beginnings(self) -> "_Beginnings":
        return _Beginnings(self._squeezed)

    @cached_property
    def _endings(self) -> "_Beginnings":
        return _Beginnings(value[::-1] for value in self._squeezed)


class _Finder:
    """Finds exactly these values."""

    def __init__(self, values: set[str]) -> None:
        self._values = values
        self._lengths: dict[str, set[int]] = defaultdict(set)  # By the values' first characters.
        for value in values:
            self._lengths[value[:SHORTEST]].add(len(value))

    def spans(self, text: str) -> Iterator[Span]:
        if len(self._values) <= _FEW:
            for value in self._values:
                start = text.find(value)
                while start >= 0:
                    yield start, start + len(value)
                    start = text.find(value, start + len(value))
            return
        for found in self._first_characters.finditer(text):
            start = found.start()
            for length in self._lengths.get(text[start : start + SHORTEST], ()):
                if start + length <= len(text) and text[start : start + length] in self._values:
                    yield start, start + length

    @cached_property
    def _first_characters(self) -> re.Pattern[str]:
        return re.compile(f"[{re.escape(''.join({start[0] for start in self._lengths}))}]")


class _Beginnings:
    """Finds a value that a text breaks off in. The values are squeezed."""

    def __init__(self, values: Iterable[str]) -> None:
        self._in_order = sorted(filter(None, values))
        self._first_characters = {value[0] for value in self._in_order}
        # How far back a value can begin, if the text has a gap after each of its characters.
        self._reach = min(2 * max(map(len, self._in_order), default=0), _LONGEST_PART)

    def lengths_at_end(self, text: str) -> Iterator[int]:
        """The length of each stretch at the text's end that is the beginning of a value, and not all of it."""
        window = text[max(len(text) - self._reach, 0) :]
        whole = squeezed(window)
        at = 0  # The position in `whole` that matches `start` in the window.
        for start, character in enumerate(window):
            if character in _GAPS:
                continue
            if character in self._first_characters:
                following = bisect_right(self._in_order, whole[at:])
                if following < len(self._in_order) and self._in_order[following].startswith(whole[at:]):
                    yield len(window) - start
            at += 1


def folded(text: str) -> str:
    """Put text in lower case so that each character keeps its position.

    With `lower()` alone, İ would become two characters, and a sigma would depend on what follows it.
    """
    if text.isascii():
        return text.lower()
    return text.replace("İ", "i").lower().replace("ς", "σ")


def squeezed(text: str) -> str:
    """Take the spaces and hyphens out of a text."""
    for gap in _GAPS:
        text = text.replace(gap, "")
    return text


def _spellings(value: str) -> set[str]:
    """Spell a value as it is, inside a JSON string, in Markdown, and on one line as in a title."""
    if len(value) < SHORTEST:
        return set()
    in_json = (json.dumps(value)[1:-1], _as_json_string(value)[1:-1])
    return {value, *in_json, value.replace("_", r"\_").replace("*", r"\*"), " ".join(value.split())}


def _stands_alone(text: str, start: int, end: int) -> bool:
    """A short value counts only as a word of its own: 123 is neither in 91234 nor in 123.45."""
    if (start and _WORD.match(text, start - 1)) or _WORD.match(text, end):
        return False
    return not (start > 1 and _FRACTION.match(text, start - 2)) and not _FRACTION.match(text, end - 1)
