"""Whether a figure is a sum or a difference of figures that the sources give.

Among enough figures, any number is some sum. So one counts only where few of its neighbours would have counted too.
"""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from decimal import Decimal
from functools import cached_property
from itertools import combinations

_FIGURE = re.compile(
    r"""(?:"(?P<key>\w{1,40})\\?":\s?\\?"?\$?)?(?<![\w.:/#])(?<!\w-)-?"""
    r"(?P<figure>(?:[1-9]\d{0,2}(?:,\d{3}){1,2}|[1-9]\d{0,6}|0)(?:\.\d\d?)?)(?![\w:/]|[.-]\w)"
)
_LATEST = (8, 32, 128)  # How many of the latest figures are tried, in turn.
_MOST_CHANCE = 0.1


class Sums:
    """All in hundredths."""

    def __init__(self, sources: list[str]) -> None:
        self.sources = sources

    def explain(self, number: Decimal) -> bool:
        if number <= 0 or number >= 10**9 or (wanted := int(number * 100)) != number * 100:
            return False
        # A whole number is compared with the other whole numbers near it.
        step = 1 if wanted % 100 else 100
        reach = max(wanted // 10, 10 * step)
        for results in self._results:
            start, end = bisect_left(results, wanted - reach), bisect_right(results, wanted + reach)
            near = [result for result in results[start:end] if result % step == 0]
            if wanted in near and (len(near) - 1) * step <= _MOST_CHANCE * 2 * reach:
                return True
        return False

    @cached_property
    def _results(self) -> list[list[int]]:
        figures: list[int] = []  # The latest first.
        totals: set[int] = set()
        for source in reversed(self.sources):
            found = [
                (each["key"], int(Decimal(each["figure"].replace(",", "")) * 100)) for each in _FIGURE.finditer(source)
            ]
            by_key: dict[str, int] = defaultdict(int)
            for key, figure in found:
                by_key[key] += figure
            totals.update(by_key.values())  # Such as the prices of all an order's items.
            figures += [figure for _, figure in reversed(found) if figure]
            if len(figures) >= _LATEST[-1]:
                break
        pairs = (combinations(figures[:count], 2) for count in _LATEST)
        return [sorted(totals | {x for a, b in some for x in (a + b, abs(a - b))}) for some in pairs]
