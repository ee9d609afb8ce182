"""Read amounts as statements spell them, such as `1.234,50 €`, `USD -1,234.50` and `(12.00)`.

Signs are dropped, since one service calls a refund negative and the next positive. `1.234` alone could be either of two
numbers, so the decimal mark is decided from the whole column. Babel reads numbers for a known locale, and a statement
names none.
"""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

MARKS = (".", ",")
_LONGEST_CELL = 80
# A dot after a letter ends an abbreviation, as in "kr.12", and does not begin a fraction.
_DIGITS = re.compile(r"(?:(?<![^\W\d])[.,])?[0-9](?:[0-9.,'’ ]*[0-9])?")
_SIGNS = re.compile(r"[-+−–—()'.,\s\u200e\u200f]+")
_CURRENCY_WORDS = {"cr", "dr", "fr", "ft", "kr", "kč", "lei", "r", "rm", "rp", "rs", "zł", "元", "円", "euro"}


def _spelling(mark: str, grouping: str) -> re.Pattern[str]:
    """Thousands are grouped in threes, or as in India in twos before the last three."""
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{grouping}'’ ][0-9]{{2,3}})*[{grouping}'’ ][0-9]{{3}}"
    return re.compile(rf"(?P<whole>{grouped}|[0-9]*)(?:[{mark}](?P<fraction>[0-9]+))?")


_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}


class Figure(NamedTuple):
    digits: str  # With its marks, as the file has it.
    currency: str  # The ISO 4217 code beside it, if there is one. A sign such as $ names no one currency.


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
    codes = [word.upper() for word in words if _is_currency_code(word)]
    if not all(_is_currency_code(word) or _is_currency_sign(word) for word in words):
        return None
    return Figure(digits[0], codes[0] if codes else "")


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


def names_currency(cell: str, currency: str) -> bool:
    """Whether a cell holds this ISO 4217 code, or the currency's sign."""
    from babel.numbers import get_currency_symbol

    if cell == currency:
        return True
    return _is_currency_sign(cell) and get_currency_symbol(currency, "en").endswith(cell)


@lru_cache(maxsize=1000)
def _is_currency_code(word: str) -> bool:
    from babel.numbers import is_currency  # It is slow to import, and most commands never need it.

    return is_currency(word.upper())


def _is_currency_sign(word: str) -> bool:
    """Whether the word is a sign such as €, US$ or kr.

    `CR` and `DR`, which banks write for plus and minus, count too.
    """
    letters = "".join(character for character in word if unicodedata.category(character) != "Sc")
    if letters == word:
        return word.casefold() in _CURRENCY_WORDS
    return not letters or (letters.isalpha() and len(letters) <= 3)
