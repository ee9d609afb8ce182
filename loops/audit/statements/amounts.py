"""Read amounts as statements spell them, such as `1.234,50 €`, `USD -1,234.50` and `(12.00)`.

Signs are dropped, since one service calls a refund negative and the next positive. `1.234` alone could be either of two
numbers, so the decimal mark is decided from the whole column. Babel reads numbers for a known locale, and a statement
names none.
"""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from loops.audit.statements import currencies

MARKS = (".", ",")
_LONGEST_CELL = 80
# A dot after a letter ends an abbreviation, as in "kr.12", and does not begin a fraction.
_DIGITS = re.compile(r"(?:(?<![^\W\d])[.,])?[0-9](?:[0-9.,'’ ]*[0-9])?")
_SIGNS = re.compile(r"[-+−–—()'.,\s\u200e\u200f]+")
_CREDIT_OR_DEBIT = ("CR", "DR")  # Banks write these for plus and minus.


def _spelling(mark: str, grouping: str) -> re.Pattern[str]:
    """Thousands are grouped in threes, or as in India in twos before the last three."""
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{grouping}'’ ][0-9]{{2,3}})*[{grouping}'’ ][0-9]{{3}}"
    return re.compile(rf"(?P<whole>{grouped}|[0-9]*)(?:[{mark}](?P<fraction>[0-9]+))?")


_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}


class Figure(NamedTuple):
    digits: str  # With its marks, as the file has it.
    currencies: tuple[str, ...]  # The ISO 4217 codes beside it, and then the signs, such as $.


class Unclear(Exception):
    """The column's numbers cannot be read. The message names a line."""


def is_blank(cell: str) -> bool:
    """Whether the cell is empty, or holds a dash such as an accountant writes for nothing."""
    return not cell.strip(" -–—")


def is_amount(cell: str) -> bool:
    figure = figure_in(cell)
    return figure is not None and any(value_of(figure.digits, mark) is not None for mark in MARKS)


def figure_in(cell: str) -> Figure | None:
    """Find the number in a cell.

    Return None if the cell holds anything but one number, its sign and its currency, so that `12k` is never read as 12.
    """
    if len(cell) > _LONGEST_CELL:
        return None
    text = unicodedata.normalize("NFKC", cell)
    digits = _DIGITS.search(text)
    if digits is None:
        return None
    words = _SIGNS.sub(" ", f"{text[: digits.start()]} {text[digits.end() :]}").split()
    words = [word for word in words if word.upper() not in _CREDIT_OR_DEBIT]
    codes = [word.upper() for word in words if currencies.is_code(word)]
    signs = [word for word in words if not currencies.is_code(word)]
    if not all(map(currencies.is_sign, signs)):
        return None
    return Figure(digits[0], (*codes, *signs))


def value_of(digits: str, mark: str) -> Decimal | None:
    """Read the digits with this decimal mark. Return None if they are not a number that way."""
    spelled = _SPELLINGS[mark].fullmatch(digits)
    if spelled is None:
        return None
    whole = "".join(filter(str.isdigit, spelled["whole"])) or "0"
    return Decimal(f"{whole}.{spelled['fraction'] or ''}")


def decimal_mark(column: Iterable[tuple[int, str]], given: str = "") -> str:
    """Return the mark with which every cell of the column is a number. `column` gives each cell's line and digits."""
    against: dict[str, str] = {}  # For each mark, the first cell that rules it out.
    two_ways = ""  # The first cell whose value depends on the mark.
    for line, digits in column:
        values = {mark: value_of(digits, mark) for mark in MARKS}
        ruled_out = [mark for mark in MARKS if values[mark] is None]
        if len(ruled_out) == len(MARKS):
            raise Unclear(f"Line {line} has {digits!r}, which is not an amount.")
        if given in ruled_out:
            raise Unclear(f"Line {line} has {digits!r}, which is not an amount if the decimal mark is {given!r}.")
        for mark in ruled_out:
            against.setdefault(mark, f"{digits!r} on line {line}")
        if not ruled_out and not two_ways and values["."] != values[","]:
            two_ways = f"{digits!r} on line {line}"
    possible = [mark for mark in MARKS if mark not in against]
    if not possible:
        raise Unclear(f"The amounts have different decimal marks: {against[',']}, and {against['.']}.")
    if not given and len(possible) > 1 and two_ways:
        raise Unclear(f"{two_ways} can be read two ways. Choose the decimal mark (--decimal).")
    return given or possible[0]
