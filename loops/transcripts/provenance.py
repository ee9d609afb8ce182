"""Where each id, amount and address of a write came from. It is plain matching, and says nothing of what is right.

It reads figures as the check of answers does, and is stricter: an amount is never rounded and equals only what can be
money, and an id or an address is never found as a part of a longer one. The assistant's own words are no source, and a
result that only repeats what the assistant asked for is told apart from one that brought the value.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import StrEnum
from functools import cache, cached_property
from typing import Any, Literal

from loops.core import jsontext
from loops.core.masking import HIDDEN
from loops.transcripts import amounts, figures
from loops.transcripts.amounts import MONEY_NAMES, PLAIN_NUMBER, Figure, words_of

Path = tuple[str | int, ...]

MOST_VALUES = 100  # A request's further values are marked as not checked.
_LONGEST_VALUE = 200  # A longer string is read as prose.
_MOST_CHANCE = 0.02  # Of a sum by coincidence. A wrong amount in a write costs more than one in an answer.
_SHORTEST_IN_GROUPS = 7  # From so many digits on, a number may be written in groups, as a telephone's is.

_ID_NAMES = frozenset({"id", "ids", "number", "sku", "zip", "postcode", "iban", "phone", "account"})
_ADDRESS_NAMES = frozenset({"address", "street"})
_DATE_OR_TIME = re.compile(r"\d{4}-\d\d-\d\d(?:[T ][\d:.+Z-]+)?|\d\d?:\d\d(?::\d\d)?")
_ONLINE_ADDRESS = re.compile(r"""https?://[^\s<>"]*[^\s<>".,;:!?)']|(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+""")
_DIGIT = re.compile(r"\d")
_WORD = re.compile(r"[^\W_]+")


class Origin(StrEnum):
    """Where a value was found. If it is in several places, the first of these counts."""

    RESULT = "result"
    CONTEXT = "context"
    STAFF = "staff"
    CONFIRMED = "confirmed"  # The customer said it, and a tool that was asked for it gave it back.
    CUSTOMER = "customer"
    REPEATED = "repeated"  # Nobody said it, and a tool that was asked for it gave it back.
    SUM = "sum"
    OTHER_CURRENCY = "other-currency"
    ASSISTANT = "assistant"  # This vouches for nothing, but a reader can see that it is not "nowhere".
    NOWHERE = "nowhere"
    HIDDEN = "hidden"
    UNCHECKED = "unchecked"


_UNSOURCED = (Origin.ASSISTANT, Origin.NOWHERE)
_UNFOUND = (*_UNSOURCED, Origin.OTHER_CURRENCY, Origin.HIDDEN, Origin.UNCHECKED)


@dataclass(frozen=True)
class Value:
    path: Path
    kind: Literal["id", "amount", "address"]
    text: str
    figure: Figure | None = None  # Every amount has one.
    is_part: bool = False  # It stands inside a longer text, such as an email's body.


class Passage:
    """A text in which values are looked for. JSON is read field by field, so that a find can name its field."""

    def __init__(self, text: str) -> None:
        self.text = text

    def field_with(self, value: Value) -> str | None:
        """Name the field that holds the value. The name is empty in plain text, and None if the value is not here."""
        if wanted := value.figure:
            names = [name for name, figure in self._equal_to(wanted) if not figure.is_in_another_currency(wanted)]
            return max(names, key=lambda name: amounts.is_named_as_money([name]), default=None)
        return self._field_with_text(value, is_whole=True)

    def has_in_any_currency(self, value: Value) -> bool:
        return value.figure is not None and bool(self._equal_to(value.figure))

    def mentions(self, value: Value) -> bool:
        """Whether a tool that was given this text could repeat the value from it, in whatever unit or surroundings."""
        if wanted := value.figure:
            numbers = (wanted.written, wanted.worth, wanted.worth * 100 if wanted.can_be_money else wanted.worth)
            return any(figure.written in numbers or figure.worth == wanted.worth for _, figure in self._figures)
        return self._field_with_text(value, is_whole=False) is not None

    def addends(self, *, only_money: bool, in_cents: bool) -> str:
        """The figures that may be added up, as `figures.Sums` reads them. `in_cents` is for those with no unit."""
        lines = []
        for name, figure in self._figures:
            if figure.can_be_money or not only_money:
                worth = figure.written / 100 if in_cents and figure.in_cents is None else figure.worth
                lines.append(f'"{name}": {worth.normalize():f}')
        return "\n".join(lines)

    def _equal_to(self, wanted: Figure) -> list[tuple[str, Figure]]:
        alike = (each for each in self._figures if each[1].can_be_money or not wanted.can_be_money)
        return [(name, figure) for name, figure in alike if figure.equals(wanted)]

    def _field_with_text(self, value: Value, *, is_whole: bool) -> str | None:
        parts = _parts_of(value)
        if not all(_letters(part) in self._letters for part in parts):  # This rules most passages out quickly.
            return None
        holders = []
        for part in parts:
            pattern = _pattern(part, value.kind, is_whole=is_whole)
            holders.append(next((names[-1] for names, text in self._fields if pattern.search(text)), None))
        return None if None in holders else holders[0]

    @cached_property
    def _fields(self) -> list[tuple[tuple[str, ...], str]]:
        try:
            decoded = jsontext.loads(self.text) if self.text.lstrip().startswith(("{", "[")) else self.text
            return [(names, text.casefold()) for names, text in _named_texts(decoded)]
        except (ValueError, ArithmeticError, RecursionError):
            return [(("",), figures.unescaped(self.text).casefold())]

    @cached_property
    def _letters(self) -> str:
        return _letters(" ".join(text for _, text in self._fields))

    @cached_property
    def _figures(self) -> list[tuple[str, Figure]]:
        """Each number that stands by itself, and not in an id or a date, with the name of the field that holds it."""
        numeric = [each for each in self._fields if _DIGIT.search(each[1]) and not _is_named_as_id(each[0][-1])]
        names_money = any(amounts.is_named_as_money(names) for names, _ in numeric)
        codes = (text for names, text in self._fields if "currency" in words_of(names[-1]))
        stated = frozenset(code.upper() for code in codes if len(code) == 3)
        return [
            (names[-1], replace(figure, currencies=figure.currencies or stated))
            for names, text in numeric
            for figure in amounts.in_field(names, text, money_is_elsewhere=names_money)
        ]


@dataclass(frozen=True)
class Source:
    origin: Origin  # RESULT, CONTEXT, STAFF, CUSTOMER or ASSISTANT.
    passage: Passage
    asked: Passage | None = None  # The arguments of the call that it answers.
    is_error: bool = False
    tool: str = ""
    link: str = ""


@dataclass(frozen=True)
class Mark:
    value: Value
    origin: Origin
    source: Source | None = None
    field: str = ""


def marks(arguments: Any, sources: Sequence[Source], amount: Decimal | None = None, currency: str = "") -> list[Mark]:
    """Mark the values in a write's decoded arguments. The sources come oldest first. The money is the preview's."""

    @cache
    def sums(only_money: bool, in_cents: bool) -> figures.Sums:
        passages = (each.passage for each in sources if not each.is_error and each.origin != Origin.ASSISTANT)
        return figures.Sums([each.addends(only_money=only_money, in_cents=in_cents) for each in passages], _MOST_CHANCE)

    found = []
    for count, value in enumerate(values_of(arguments, amount, currency)):
        if HIDDEN in value.text:
            found.append(Mark(value, Origin.HIDDEN))
        elif count >= MOST_VALUES:
            found.append(Mark(value, Origin.UNCHECKED))
        else:
            found.append(_mark(value, sources, sums))

    def is_rest_of_a_total(value: Value) -> bool:
        total = _total_with(value, [mark for mark in found if mark.value is not value])
        return total is not None and _mark(total, sources, sums).origin not in (Origin.REPEATED, *_UNFOUND)

    def settled(mark: Mark) -> Mark:
        if mark.origin in _UNSOURCED and is_rest_of_a_total(mark.value):
            return Mark(mark.value, Origin.SUM)
        return mark

    return [settled(mark) for mark in found]


def _total_with(value: Value, others: list[Mark]) -> Value | None:
    """Add an amount to those in the other rows of its list, if they were all found. A payment may be split so."""
    if not value.figure or value.is_part:
        return None
    rows = [mark for mark in others if _column_of(mark.value) == _column_of(value)]
    if not rows or any(mark.origin in _UNFOUND for mark in rows):
        return None
    total = value.figure.written + sum(mark.value.figure.written for mark in rows if mark.value.figure)
    return replace(value, figure=replace(value.figure, written=total))


def _column_of(value: Value) -> list[str]:
    return [step for step in value.path if isinstance(step, str)]


def values_of(arguments: Any, amount: Decimal | None = None, currency: str = "") -> Iterator[Value]:
    """Pick out the ids, amounts and addresses. Dates, small counts, names and choices are left alone."""
    for path, leaf in _leaves(arguments):
        if isinstance(leaf, bool) or not isinstance(leaf, str | int | Decimal):
            continue
        name = next((step for step in reversed(path) if isinstance(step, str)), "")
        words, is_named_as_id = words_of(name), _is_named_as_id(name)
        text = str(leaf).strip()
        if not _letters(text) and HIDDEN not in text:
            continue
        if text == HIDDEN:
            yield Value(path, "id", text)
        elif not is_named_as_id and (not isinstance(leaf, str) or PLAIN_NUMBER.fullmatch(text)):
            yield from _number(path, leaf, words, amount, currency)
        elif len(text) > _LONGEST_VALUE:
            yield from _in_prose(path, text)
        elif _ONLINE_ADDRESS.fullmatch(text) or (_ADDRESS_NAMES.intersection(words) and not is_named_as_id):
            yield Value(path, "address", text)
        elif is_named_as_id or _looks_like_an_id(text):
            yield Value(path, "id", text)
        else:
            yield from _in_prose(path, text)


def _number(
    path: Path, leaf: str | int | Decimal, words: list[str], amount: Decimal | None, currency: str
) -> Iterator[Value]:
    """Read a number as an amount or an id, or pass over a small count. `words` are those of its field's name."""
    text = str(leaf).strip()
    if not PLAIN_NUMBER.fullmatch(text):  # It has an exponent or is very long, so only the same text can equal it.
        yield Value(path, "id", text)
        return
    number = abs(Decimal(text))
    if not number:
        return
    previewed = abs(amount or Decimal(0))  # The preview gives whole units, and the argument may count cents.
    is_previewed = number in (previewed, previewed * 100)
    in_cents = "cents" in words or number == previewed * 100
    is_money = bool(MONEY_NAMES.intersection(words)) or is_previewed
    if not is_money and "." not in text:
        if number <= figures.SMALL:
            return
        if isinstance(leaf, str):
            yield Value(path, "id", text)
            return
    unit = in_cents if in_cents or is_previewed or "." in text else None
    currencies = frozenset([currency.upper()] if is_previewed and currency else [])
    yield Value(path, "amount", text, Figure(number, unit, is_money, currencies))


def _in_prose(path: Path, text: str) -> Iterator[Value]:
    found = [Value(path, "address", address, is_part=True) for address in _ONLINE_ADDRESS.findall(text)]
    for token in amounts.tokens_of(_ONLINE_ADDRESS.sub(" ", text)):
        figure = amounts.in_prose(token, is_likely=False)
        if figure and figure.currencies and figure.can_be_money:
            found.append(Value(path, "amount", token[0], figure, is_part=True))
        elif _is_a_code_in_prose(token[0]):
            found.append(Value(path, "id", token[0], is_part=True))
    yield from dict.fromkeys(value for value in found if len(value.text) <= 10 * _LONGEST_VALUE)


def _is_a_code_in_prose(token: str) -> bool:
    """Whether a word is like ORD-4471 or 80331442, and unlike 2nd, 2026 or 250ml."""
    if token.isdigit():
        return len(token) > 4
    return token[0].isalpha() and sum(map(str.isdigit, token)) >= 3


def _looks_like_an_id(text: str) -> bool:
    if len(text.split()) > 1 or _DATE_OR_TIME.fullmatch(text) or text.startswith(("$", "€", "£", "¥", "₹")):
        return False
    return any(map(str.isdigit, text)) or "@" in text


def _mark(value: Value, sources: Sequence[Source], sums: Callable[[bool, bool], figures.Sums]) -> Mark:
    """Look for the value in each source, the latest first, and mark it with the best origin that it has."""
    finds: dict[Origin, Mark] = {}
    for source in reversed(sources):
        field = source.passage.field_with(value)
        if field is None and not source.passage.has_in_any_currency(value):
            continue
        is_repeated = source.asked is not None and source.asked.mentions(value)
        if is_repeated and source.is_error:  # "There is no order A-9" is no evidence for A-9.
            continue
        if field is None:
            finds.setdefault(Origin.OTHER_CURRENCY, Mark(value, Origin.OTHER_CURRENCY, source))
            continue
        origin = Origin.REPEATED if is_repeated else source.origin
        if origin == Origin.RESULT:
            return Mark(value, origin, source, field)
        finds.setdefault(origin, Mark(value, origin, source, field))
    if Origin.CUSTOMER in finds and Origin.REPEATED in finds:
        finds[Origin.CONFIRMED] = Mark(value, Origin.CONFIRMED, finds[Origin.REPEATED].source)
    best = next((finds[origin] for origin in Origin if origin in finds), Mark(value, Origin.NOWHERE))
    figure = value.figure
    if figure and best.origin in _UNSOURCED and sums(figure.can_be_money, bool(figure.in_cents)).explain(figure.worth):
        return Mark(value, Origin.SUM)
    return best


def _parts_of(value: Value) -> list[str]:
    """What must all be in one passage. A postal address may be put together from several of its fields."""
    text = value.text.casefold()
    if value.kind == "address" and not _ONLINE_ADDRESS.fullmatch(text):
        return [part for part in re.split(r"[,\n]", text) if _letters(part)]
    return [text]


def _pattern(part: str, kind: str, *, is_whole: bool) -> re.Pattern[str]:
    """Match a value. Spaces and dashes may differ, except in an email or web address.

    Unless `is_whole`, it may be a part of a longer name, as A-9 is of order-A-9.json.
    """
    if "@" in part or "://" in part:
        return re.compile(rf"(?<![\w.+@-]){re.escape(part)}(?![\w@]|[-./?#]\w)")
    if kind == "address":
        body = r"[\W_]+".join(map(re.escape, _WORD.findall(part)))
    elif part.isdigit() and len(part) < _SHORTEST_IN_GROUPS:
        body = part
    else:
        body = r"[ _()-]{0,2}".join(map(re.escape, re.sub(r"[\s_()-]", "", part.lstrip("#+"))))
    if not is_whole:
        return re.compile(rf"(?<![^\W_]){body}(?![^\W_])")
    return re.compile(rf"(?<!\w)(?<!\w[-.@]){body}(?!\w|[-.@]\w)")


def _leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, step))
    else:
        yield path, value


def _named_texts(value: Any, names: tuple[str, ...] = ("",)) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each plain value with the nearest names above it. A key is a text too, since ids are often used as keys."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _named_texts(item, (names[-1], key))
        yield from ((("",), key) for key in value if not key.isalpha())
    elif isinstance(value, list):
        for item in value:
            yield from _named_texts(item, names)
    elif value is not None and not isinstance(value, bool):
        yield names, str(value)


def _is_named_as_id(name: str) -> bool:
    return not _ID_NAMES.isdisjoint(words_of(name)[-1:])


def _letters(text: str) -> str:
    return "".join(_WORD.findall(text))
