"""Where each id, amount and address of a write came from. It is plain matching, and says nothing of what is right.

It reads figures as the check of answers does, and is stricter: an amount is never rounded, and an id or an address is
never found as a part of a longer one. The assistant's own words are no source, and a result that only repeats what the
assistant asked for is told apart from one that brought the value.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum
from functools import cached_property
from typing import Any, Literal

from loops.core import jsontext
from loops.core.masking import HIDDEN
from loops.transcripts import figures

Path = tuple[str | int, ...]

MOST_VALUES = 100  # A request's further values are marked as not checked.
_LONGEST_VALUE = 200  # A longer string is read as prose.
_SHORTEST_IN_GROUPS = 7  # From so many digits on, a number may be written in groups, as a telephone's is.

_MONEY_NAMES = frozenset({"amount", "price", "fee", "cost", "cents", "balance", "tip", "discount"})
_ID_NAMES = frozenset({"id", "ids", "number", "sku", "zip", "postcode", "iban", "phone", "account"})
_ADDRESS_NAMES = frozenset({"address", "street"})
_NAME_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PLAIN_NUMBER = re.compile(r"-?[0-9]{1,24}(\.[0-9]{1,24})?")
_DATE_OR_TIME = re.compile(r"\d{4}-\d\d-\d\d(?:[T ][\d:.+Z-]+)?|\d\d?:\d\d(?::\d\d)?")
_ONLINE_ADDRESS = re.compile(r"""https?://[^\s<>"]*[^\s<>".,;:!?)']|(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+""")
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
    NOWHERE = "nowhere"
    HIDDEN = "hidden"
    UNCHECKED = "unchecked"


@dataclass(frozen=True)
class Value:
    path: Path
    kind: Literal["id", "amount", "address"]
    text: str
    worth: frozenset[Decimal] = frozenset()  # The numbers that count as this amount.
    is_part: bool = False  # It stands inside a longer text, such as an email's body.


class Passage:
    """A text in which values are looked for. JSON is read field by field, so that a find can name its field."""

    def __init__(self, text: str) -> None:
        self.text = text

    def field_with(self, value: Value) -> str | None:
        """Name the field that holds the value. The name is empty in plain text, and None if the value is not here."""
        if value.kind == "amount":
            return next((self._amounts[number] for number in sorted(value.worth) if number in self._amounts), None)
        parts = _parts_of(value)
        if not all(_letters(part) in self._letters for part in parts):  # This rules most passages out quickly.
            return None
        holders = []
        for part in parts:
            pattern = _pattern(part, value.kind)
            holders.append(next((name for name, text in self._fields if pattern.search(text)), None))
        return None if None in holders else holders[0]

    @cached_property
    def without_ids(self) -> str:
        """The fields whose figures may be added up, written as `figures.Sums` reads them."""
        return "\n".join(f'"{name}": {text}' for name, text in self._fields if not _is_named_as_id(name))

    @cached_property
    def _fields(self) -> list[tuple[str, str]]:
        try:
            decoded = jsontext.loads(self.text) if self.text.lstrip().startswith(("{", "[")) else self.text
            return [(name, text.casefold()) for name, text in _named_texts(decoded)]
        except (ValueError, ArithmeticError, RecursionError):
            return [("", figures.unescaped(self.text).casefold())]

    @cached_property
    def _letters(self) -> str:
        return _letters(" ".join(text for _, text in self._fields))

    @cached_property
    def _amounts(self) -> dict[Decimal, str]:
        """Each number that stands by itself, and not in an id or a date, with the name of a field that holds it."""
        amounts: dict[Decimal, str] = {}
        for name, text in self._fields:
            numbers = list(_numbers_in(text))
            if not numbers or _is_named_as_id(name):
                continue
            words = _words_of(name)
            if "cents" in words:
                numbers += [number / 100 for number in numbers]
            for number in numbers:
                if number not in amounts or _MONEY_NAMES.intersection(words):
                    amounts[number] = name
        return amounts


@dataclass(frozen=True)
class Source:
    origin: Origin  # RESULT, CONTEXT, STAFF or CUSTOMER.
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


def marks(arguments: Any, sources: Sequence[Source], amount: Decimal | None = None) -> list[Mark]:
    """Mark the values in a write's decoded arguments. The sources come oldest first, and `amount` is the preview's."""
    sums = figures.Sums([source.passage.without_ids for source in sources if not source.is_error])
    found = []
    for count, value in enumerate(values_of(arguments, amount)):
        if HIDDEN in value.text:
            found.append(Mark(value, Origin.HIDDEN))
        elif count >= MOST_VALUES:
            found.append(Mark(value, Origin.UNCHECKED))
        else:
            found.append(_mark(value, sources, sums))
    return found


def values_of(arguments: Any, amount: Decimal | None = None) -> Iterator[Value]:
    """Pick out the ids, amounts and addresses. Dates, small counts, names and choices are left alone."""
    for path, leaf in _leaves(arguments):
        if isinstance(leaf, bool) or not isinstance(leaf, str | int | Decimal):
            continue
        name = next((step for step in reversed(path) if isinstance(step, str)), "")
        words, is_named_as_id = _words_of(name), _is_named_as_id(name)
        text = str(leaf).strip()
        if not _letters(text) and HIDDEN not in text:
            continue
        if text == HIDDEN:
            yield Value(path, "id", text)
        elif not is_named_as_id and (not isinstance(leaf, str) or _PLAIN_NUMBER.fullmatch(text)):
            yield from _number(path, leaf, words, amount)
        elif len(text) > _LONGEST_VALUE:
            yield from _in_prose(path, text)
        elif _ONLINE_ADDRESS.fullmatch(text) or (_ADDRESS_NAMES.intersection(words) and not is_named_as_id):
            yield Value(path, "address", text)
        elif is_named_as_id or _looks_like_an_id(text):
            yield Value(path, "id", text)
        else:
            yield from _in_prose(path, text)


def _number(path: Path, leaf: str | int | Decimal, words: list[str], amount: Decimal | None) -> Iterator[Value]:
    text = str(leaf).strip()
    number = Decimal(text).copy_abs()
    worth = {number}
    is_in_cents = "cents" in words or (amount is not None and number == amount.copy_abs() * 100)
    if is_in_cents and _PLAIN_NUMBER.fullmatch(text):
        worth.add(number / 100)
    is_money = bool(_MONEY_NAMES.intersection(words)) or "." in text or (amount is not None and abs(amount) in worth)
    if not number or (not is_money and number <= figures.SMALL):
        return
    if isinstance(leaf, str) and not is_money:
        yield Value(path, "id", text)
    else:
        yield Value(path, "amount", text, frozenset(worth))


def _in_prose(path: Path, text: str) -> Iterator[Value]:
    found = [Value(path, "address", address, is_part=True) for address in _ONLINE_ADDRESS.findall(text)]
    for token in figures.TOKEN.finditer(_ONLINE_ADDRESS.sub(" ", text)):
        if figures.is_money(token) and figures.QUANTITY.fullmatch(token[0]):
            found.append(Value(path, "amount", token[0], frozenset(figures.readings_of(token[0])), is_part=True))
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


def _mark(value: Value, sources: Sequence[Source], sums: figures.Sums) -> Mark:
    finds: dict[Origin, Mark] = {}
    for source in reversed(sources):
        field = source.passage.field_with(value)
        if field is None:
            continue
        is_repeated = source.asked is not None and source.asked.field_with(value) is not None
        if is_repeated and source.is_error:  # "There is no order A-9" is no evidence for A-9.
            continue
        origin = Origin.REPEATED if is_repeated else source.origin
        if origin == Origin.RESULT:
            return Mark(value, origin, source, field)
        finds.setdefault(origin, Mark(value, origin, source, field))
    if Origin.CUSTOMER in finds and Origin.REPEATED in finds:
        finds[Origin.CONFIRMED] = Mark(value, Origin.CONFIRMED, finds[Origin.REPEATED].source)
    if best := next((finds[origin] for origin in Origin if origin in finds), None):
        return best
    return Mark(value, Origin.SUM if any(map(sums.explain, value.worth)) else Origin.NOWHERE)


def _parts_of(value: Value) -> list[str]:
    """What must all be in one passage. A postal address may be put together from several of its fields."""
    text = value.text.casefold()
    if value.kind == "address" and not _ONLINE_ADDRESS.fullmatch(text):
        return [part for part in re.split(r"[,\n]", text) if _letters(part)]
    return [text]


def _pattern(part: str, kind: str) -> re.Pattern[str]:
    """Match the whole of a value. Spaces and dashes may differ, except in an email or web address."""
    if "@" in part or "://" in part:
        return re.compile(rf"(?<![\w.+@-]){re.escape(part)}(?![\w@]|[-./?#]\w)")
    if kind == "address":
        body = r"[\W_]+".join(map(re.escape, _WORD.findall(part)))
    elif part.isdigit() and len(part) < _SHORTEST_IN_GROUPS:
        body = part
    else:
        body = r"[ _()-]{0,2}".join(map(re.escape, re.sub(r"[\s_()-]", "", part.lstrip("#+"))))
    return re.compile(rf"(?<!\w)(?<!\w[-.@]){body}(?!\w|[-.@]\w)")


def _numbers_in(text: str) -> Iterator[Decimal]:
    for token in figures.TOKEN.findall(text):
        if quantity := figures.WITH_UNIT.fullmatch(token):
            yield from figures.readings_of(quantity[1])
    for spelling in figures.SOURCE_NUMBER.findall(text):
        if " " in spelling:  # Such as "1 250,00", which is more than one token.
            yield from figures.readings_of(spelling)


def _leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, step))
    else:
        yield path, value


def _named_texts(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Each plain value with the nearest name above it. A key is a text too, since ids are often used as keys."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _named_texts(item, key)
        yield from (("", key) for key in value if not key.isalpha())
    elif isinstance(value, list):
        for item in value:
            yield from _named_texts(item, name)
    elif isinstance(value, Decimal) and value.as_tuple().exponent == -3:
        yield name, f"{value}0"  # JSON's 1.250 is never a thousand and more.
    elif value is not None and not isinstance(value, bool):
        yield name, str(value)


def _is_named_as_id(name: str) -> bool:
    return not _ID_NAMES.isdisjoint(_words_of(name)[-1:])


def _words_of(name: str) -> list[str]:
    return [word.lower() for word in _NAME_PART.findall(name)]


def _letters(text: str) -> str:
    return "".join(_WORD.findall(text))
