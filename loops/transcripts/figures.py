"""Reading numbers and identifiers in text. The check of answers and the marks on a request's values both use this."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from decimal import Decimal
from functools import cached_property
from itertools import combinations

_LONGEST = 24  # More digits than this make an identifier, not a quantity.
SMALL = 12  # Up to here a bare whole number is usually a count or a position that the model worked out itself.
_LATEST = (8, 32, 128)  # How many of the sources' latest figures are tried in sums, in turn.
_MOST_CHANCE = 0.1  # A sum counts only if at most this share of the numbers near it are sums too.

TOKEN = re.compile(r"[A-Za-z0-9]+(?:(?:[-_@.]|(?<=\d)[,:'’\u00a0\u202f](?=\d))[A-Za-z0-9]+)*")
QUANTITY = re.compile(r"\d+(?:[.,'’\u00a0\u202f]\d+)*")
SOURCE_NUMBER = re.compile(r"\d{1,3}(?: \d{3}){1,6}(?:[.,]\d+)?(?!\d)|" + QUANTITY.pattern)
WITH_UNIT = re.compile(rf"(?:usd|eur|gbp|x)?({QUANTITY.pattern})(?:-?[a-z]+(?:[-.][a-z]+)*)?")
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|[nrt])")
_FIGURE = re.compile(
    r"""(?:"(?P<key>\w{1,40})\\?":\s?\\?"?\$?)?(?<![\w.:/#])(?<!\w-)-?"""
    r"(?P<figure>(?:[1-9]\d{0,2}(?:,\d{3}){1,2}|[1-9]\d{0,6}|0)(?:\.\d\d?)?)(?![\w:/]|[.-]\w)"
)


def unescaped(text: str) -> str:
    """Resolve JSON's escapes, so that what follows a `\\n` is not taken for a word that begins with n."""
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", text)


def looks_like_a_code(token: str) -> bool:
    return len(token) >= 6 and token.isalnum() and token.isupper()


def is_money(token: re.Match[str]) -> bool:
    before = token.string[max(token.start() - 1, 0) : token.start()]
    after = token.string[token.end() : token.end() + 8].lstrip()
    return before in ("$", "€", "£", "¥", "₹") or after.startswith(("€", "USD", "EUR", "GBP", "dollar", "euro"))


def readings_of(spelling: str) -> list[Decimal]:
    """What a spelling is worth with a decimal point, and with a decimal comma."""
    if len(spelling) > _LONGEST:
        return []
    readings = []
    for point in ".,":
        whole, _, fraction = spelling.partition(point)
        first, *groups = re.split(r"\D", whole)
        is_grouped = not groups or (len(first) <= 3 and len(groups[-1]) == 3)
        if first and is_grouped and (not fraction or fraction.isdigit()):
            readings.append(Decimal(f"{first}{''.join(groups)}.{fraction}"))
    return list(dict.fromkeys(readings))


class Sums:
    """Tells whether a number is a sum or a difference of figures that the sources give. It counts in hundredths.

    Among enough figures, any number is some sum. So one counts only where few of its neighbours would have counted too.
    """

    def __init__(self, sources: list[str], most_chance: float = _MOST_CHANCE) -> None:
        self.sources = sources
        self.most_chance = most_chance

    def explain(self, number: Decimal) -> bool:
        if number <= 0 or number >= 10**9:
            return False
        wanted = int(number * 100)
        if wanted != number * 100:
            return False
        # A whole number is compared with the other whole numbers near it.
        step = 1 if wanted % 100 else 100
        reach = max(wanted // 10, 10 * step)
        for results in self._results:
            start, end = bisect_left(results, wanted - reach), bisect_right(results, wanted + reach)
            near = [result for result in results[start:end] if result % step == 0]
            if wanted in near and (len(near) - 1) * step <= self.most_chance * 2 * reach:
                return True
        return False

    @cached_property
    def _results(self) -> list[list[int]]:
        """For each count in `_LATEST`: the totals by key, and the sums and differences of that many figures, sorted."""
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
        results = []
        for count in _LATEST:
            pairs = combinations(figures[:count], 2)
            of_pairs = {result for one, other in pairs for result in (one + other, abs(one - other))}
            results.append(sorted(totals | of_pairs))
        return results
