"""JSON text in which no number is ever rounded."""

import json
import re
from decimal import Decimal
from typing import Any

import simplejson

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def loads(text: str) -> Any:
    return json.loads(text, parse_float=Decimal)


def dumps(value: Any, *, indent: int | None = None, sort_keys: bool = False) -> str:
    """Write a Decimal as the number it is, and leave non-ASCII text readable."""
    text = simplejson.dumps(value, ensure_ascii=False, use_decimal=True, indent=indent, sort_keys=sort_keys)
    return escape_unstorable(text)


def escape_unstorable(text: str) -> str:
    """Spell out NULs and lone surrogates, which neither UTF-8 nor PostgreSQL can hold."""
    if text.isascii() and "\x00" not in text:
        return text
    return _UNSTORABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def byte_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))
