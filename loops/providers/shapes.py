"""Decode the JSON that servers send, and encode the JSON that they take.

Any part of a reply may have any type. So the formats read it through `as_dict`, `as_list`, `as_text` and `as_count`,
which treat a value of the wrong type as absent.
"""

import json
from decimal import Decimal
from typing import Any

import simplejson

from loops.core import jsontext

MAX_REPLY_BYTES = 32 * 2**20
MAX_NESTING = 200
EMPTY_PART_BYTES = 500  # About what an empty call or block of a stream takes in memory. It counts towards the limit.
_MAX_COUNT = 10**9

Json = dict[str, Any]


class Unreadable(Exception):
    """A reply that cannot be taken in. The message completes "The reply ..."."""


class _RepeatedKeys(dict[str, Any]):
    """An object that repeats a key. Encoding keeps the repetition, so arguments are judged as they were sent."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self._pairs = pairs

    def items(self) -> Any:
        return self._pairs


def _object(pairs: list[tuple[str, Any]]) -> Json:
    value = dict(pairs)
    return value if len(value) == len(pairs) else _RepeatedKeys(pairs)


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=Decimal, parse_constant=simplejson.RawJSON)
_ENCODER = simplejson.JSONEncoder(ensure_ascii=False, use_decimal=True, allow_nan=False, separators=(",", ":"))


def decode(raw: bytes) -> Any:
    try:
        value = _DECODER.decode(raw.decode("utf-8-sig"))
    except (ValueError, ArithmeticError):
        raise Unreadable(f"is not JSON: {raw.strip()[:2000].decode(errors='replace')}") from None
    except RecursionError:
        raise Unreadable(f"is nested deeper than {MAX_NESTING} levels") from None
    if raw.count(b"[") + raw.count(b"{") > MAX_NESTING and _too_deep(value):
        raise Unreadable(f"is nested deeper than {MAX_NESTING} levels")
    return value


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        children = ([v for _, v in item.items()] if isinstance(item, dict) else as_list(item) for item in level)
        level = [child for group in children for child in group if isinstance(child, dict | list)]
    return bool(level)


def stored(text: str) -> Any:
    """Decode a stored message so that it can be sent again. Return None if it cannot be read."""
    try:
        return json.loads(text, parse_float=Decimal, parse_constant=lambda _: None)
    except (ValueError, ArithmeticError, RecursionError):
        return None


def encode(value: Any) -> bytes:
    text = _ENCODER.encode(value)
    try:
        return text.encode()
    except UnicodeEncodeError:
        # Servers refuse a lone surrogate even when it is escaped, and would then refuse every later request.
        return _rejoin(text, "replace").encode()


def joined(fragments: list[str]) -> str:
    """Join a stream's fragments of text, mending any character that was cut in the middle of its surrogate pair."""
    return _rejoin("".join(fragments), "surrogatepass")


def _rejoin(text: str, errors: str) -> str:
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", errors)


def check_size(size: int) -> None:
    if size > MAX_REPLY_BYTES:
        raise Unreadable(f"is larger than {MAX_REPLY_BYTES // 2**20} MiB")


def as_dict(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: Any) -> str | None:
    return value if isinstance(value, str) else None


def as_count(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value <= _MAX_COUNT else None


def as_arguments(value: Any) -> str | None:
    return jsontext.dumps(value) if isinstance(value, dict) else as_text(value)


def parts_of(value: Any, *kinds: str | None) -> list[Json]:
    """Return the objects in a list whose `type` is one of these."""
    return [part for part in map(as_dict, as_list(value)) if part.get("type") in kinds]


def text_of(parts: list[Json], field: str = "text") -> str:
    return "".join(as_text(part.get(field)) or "" for part in parts)


def without_none(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
