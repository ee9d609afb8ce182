"""JSON text in which no number is ever rounded."""

import json
import re
from collections.abc import Iterable
from decimal import Decimal
from functools import cache
from typing import Any

import simplejson

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_PARTING = simplejson.RawJSON("\n")  # JSON on one line holds no line end of its own.


def loads(text: str) -> Any:
    return json.loads(text, parse_float=Decimal)


def loads_verbatim(text: str | bytes) -> Any:
    """For JSON that is only passed on. Each fraction keeps its digits, and is written out as a number again."""
    return json.loads(text, parse_float=_verbatim)


def _verbatim(number: str) -> simplejson.RawJSON:
    Decimal(number)  # This raises ArithmeticError for an exponent that `loads` could not read back.
    return simplejson.RawJSON(number)


def dumps(value: Any, *, indent: int | None = None, sort_keys: bool = False) -> str:
    """Write a Decimal as the number it is, and leave non-ASCII text readable."""
    return escape_unstorable(_encoder(indent, sort_keys).encode(value))


def dumps_each(values: Iterable[Any], *, sort_keys: bool = False) -> list[str]:
    """What `dumps` gives for each of these parsed values, in one call: that costs more than a small value does."""
    parted = [each for value in values for each in (value, _PARTING)]
    text = escape_unstorable(_encoder(None, sort_keys, is_parsed=True).encode(parted))
    return text[1:-1].removesuffix(", \n").split(", \n, ") if parted else []


@cache
def _encoder(indent: int | None, sort_keys: bool, is_parsed: bool = False) -> simplejson.JSONEncoder:
    """What was parsed holds no circle and no named tuple, and looking for those is much of the work."""
    checks: dict[str, Any] = {"check_circular": not is_parsed, "namedtuple_as_object": not is_parsed}
    return simplejson.JSONEncoder(ensure_ascii=False, use_decimal=True, indent=indent, sort_keys=sort_keys, **checks)


def escape_unstorable(text: str) -> str:
    """Spell out NULs and lone surrogates, which neither UTF-8 nor PostgreSQL can hold."""
    if text.isascii() and "\x00" not in text:
        return text
    return _UNSTORABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def byte_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))
