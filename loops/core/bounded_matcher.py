"""difflib's comparison of two sequences, with a limit on its work.

On items that repeat, its time grows with the cube of their number: 2,000 words can take more than a minute.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from difflib import Match, SequenceMatcher

MOST_STEPS = 3_000_000  # A few tenths of a second.


class BoundedMatcher(SequenceMatcher[Hashable]):
    """Once the steps are used up, what is left counts as replaced. The result is then coarser, and still true."""

    def __init__(self, before: Sequence[Hashable], after: Sequence[Hashable]) -> None:
        super().__init__(None, before, after, autojunk=False)
        counts = Counter(after)
        self._steps_for = [counts[item] + 1 for item in before]
        self._steps_left = MOST_STEPS

    def find_longest_match(self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None) -> Match:
        steps = sum(self._steps_for[alo:ahi])
        if steps > self._steps_left:
            return Match(alo, blo, 0)
        self._steps_left -= steps
        return super().find_longest_match(alo, ahi, blo, bhi)
