"""JSON as servers send it, where any part may have any type, and JSON as they take it."""

import json
from decimal import Decimal
from typing import Any

import simplejson

from loops.core import jsontext

MAX_REPLY_BYTES = 32 * 2**20
MAX_NESTING = 200
_MAX_COUNT = 10**9

Json = dict[str, Any]


class Unreadable(Exception):
    """A reply that cannot be taken in. The message completes "The reply ..."."""


class _RepeatedKeys(dict[str, Any]):
    """Writes a repeated key out again, so that arguments sent as an object are judged as they were sent."""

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
    """A stored message, fit to be sent again. One that cannot be read has nothing to give back."""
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
    """A stream may cut a character between the two halves of its surrogate pair."""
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
    return [part for part in map(as_dict, as_list(value)) if part.get("type") in kinds]


def text_of(parts: list[Json], field: str = "text") -> str:
    return "".join(as_text(part.get(field)) or "" for part in parts)


def without_none(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
