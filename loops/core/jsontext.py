"""Exact JSON: reading and writing JSON text so that no number is ever rounded.

Python's `json` reads a fraction as a float, so an amount could be paid with other digits than were approved. Here a
fraction is a Decimal from the moment it is read, and is written out as the number it is. A model's arguments are held
to further rules, in `loops.core.arguments`.
"""

import dataclasses
import json
import math
import re
from collections.abc import Iterable
from decimal import Decimal
from functools import cache
from typing import Any

import simplejson
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_SEPARATOR = simplejson.RawJSON("\n")  # JSON on one line holds no line end of its own.
_PUNCTUATION = re.compile(r"[ \t\n\r]*[:,]?[ \t\n\r]*")
_SKIPPING_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)  # It converts no number, so none is too long.


def loads(text: str) -> Any:
    return json.loads(text, parse_float=Decimal)


class LongNumber(Decimal):
    """A JSON number with more digits than a float holds. Unlike a tool's Decimal, it is written out as a number."""


def loads_unrounded(text: str | bytes) -> Any:
    """Read JSON for code that expects floats, as users' code does of a context. No number is rounded to make one."""
    return json.loads(text, parse_float=_unrounded)


def _unrounded(number: str) -> float | LongNumber:
    short = float(number)
    if math.isinf(short) or repr(short) == number:  # Infinity is refused wherever it would be stored.
        return short
    try:
        exact = LongNumber(number)
    except ArithmeticError:
        raise ValueError("a number's exponent is too large") from None
    return short if Decimal(repr(short)) == exact else exact


def loads_verbatim(text: str | bytes) -> Any:
    """Read JSON that is only passed on. Each fraction keeps its spelling, and is written out as a number again."""
    return json.loads(text, parse_float=_verbatim)


def _verbatim(number: str) -> simplejson.RawJSON:
    Decimal(number)  # This raises ArithmeticError for an exponent that `loads` could not read back.
    return simplejson.RawJSON(number)


def dumps(value: Any, *, indent: int | None = None, sort_keys: bool = False) -> str:
    """Write a Decimal as the number it is, and leave non-ASCII text readable."""
    return escape_unstorable(_encoder(indent, sort_keys).encode(value))


def dumps_each(values: Iterable[Any], *, sort_keys: bool = False) -> list[str]:
    """Give what `dumps` gives for each of some parsed values.

    Starting the encoder costs more than encoding a small value, so they are encoded as one list and then cut apart.
    """
    separated = [each for value in values for each in (value, _SEPARATOR)]
    if not separated:
        return []
    text = escape_unstorable(_encoder(None, sort_keys, is_parsed=True).encode(separated))
    return text[1:-1].removesuffix(", \n").split(", \n, ")


@cache
def _encoder(indent: int | None, sort_keys: bool, is_parsed: bool = False) -> simplejson.JSONEncoder:
    """A value that was parsed holds no cycle and no named tuple, so the slow checks for those are turned off for it."""
    checks: dict[str, Any] = {"check_circular": not is_parsed, "namedtuple_as_object": not is_parsed}
    return simplejson.JSONEncoder(ensure_ascii=False, use_decimal=True, indent=indent, sort_keys=sort_keys, **checks)


def exact_json(value: Any) -> Any:
    """Turn any value that pydantic knows into plain JSON data, in which every fraction is a Decimal."""
    if isinstance(value, BaseModel):
        value = value.model_dump(by_alias=True)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = dataclasses.asdict(value)
    if isinstance(value, dict):
        return {str(to_jsonable_python(key)): exact_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [exact_json(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(exact_json, value), key=dumps)
    if isinstance(value, Decimal | float):
        return Decimal(str(value))
    return to_jsonable_python(value)


def raw_member(text: str, *path: str) -> str | None:
    """Cut the value at `path` out of valid JSON, exactly as it is written there. Of two equal keys the last counts."""
    if not path:
        return text
    text = text.strip()
    if not text.startswith("{"):
        return None
    found = None
    position = len(text) - len(text[1:].lstrip())
    while text[position] != "}":
        key, _, start = _value_at(text, position)
        _, end, position = _value_at(text, start)
        if key == path[0]:
            found = text[start:end]
    return None if found is None else raw_member(found, *path[1:])


def _value_at(text: str, start: int) -> tuple[Any, int, int]:
    """Give the value that begins at `start`, where it ends, and where the next key or value begins."""
    value, end = _SKIPPING_DECODER.raw_decode(text, start)
    gap = _PUNCTUATION.match(text, end)
    return value, end, gap.end() if gap else end


def escape_unstorable(text: str) -> str:
    """Spell out NULs and lone surrogates, which neither UTF-8 nor PostgreSQL can hold."""
    if text.isascii() and "\x00" not in text:
        return text
    return _UNSTORABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def byte_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))
