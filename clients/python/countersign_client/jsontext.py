"""Python values as JSON text, with no number rounded, and with the standard library alone."""

import base64
import dataclasses
import json
import re
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

_UNSTORABLE = re.compile("[\ud800-\udfff]")
_FILE = re.compile(r'(?<=[",])[A-Za-z0-9+/_=-]{10000,}+(?=\\?")')  # Base64, alone or in a data URL.


def dumps(value: Any) -> str:
    """Write a value as the server writes a tool's: a Decimal is a string. It raises if there is no such text."""
    text = json.dumps(_with_text_keys(value), default=_plain, ensure_ascii=False, allow_nan=False)
    return _UNSTORABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)  # UTF-8 has no lone surrogates.


def dumps_arguments(value: Any) -> str:
    """Write a call's arguments as a model would: a Decimal is a number, with every digit."""
    if hasattr(value, "model_dump"):
        value = value.model_dump(by_alias=True)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = dataclasses.asdict(value)
    if isinstance(value, Mapping):
        members = (f"{dumps(_as_key(key))}: {dumps_arguments(item)}" for key, item in value.items())
        return "{" + ", ".join(members) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(dumps_arguments, value)) + "]"
    if isinstance(value, set | frozenset):  # Sorted, because the same call must have the same text in any process.
        return "[" + ", ".join(sorted(map(dumps_arguments, value))) + "]"
    if isinstance(value, Decimal | float) and not isinstance(value, Enum):
        return str(Decimal(str(value)))
    return dumps(value)


def plain_messages(messages: Any) -> Any:
    """Turn any framework's messages into JSON data, without long base64.

    Only words are stored. A photo would go with every later call, and could push each past the limit on its size.
    """
    text = json.dumps(_with_text_keys(messages), default=lambda value: _plain(value, is_lenient=True))
    return json.loads(_FILE.sub("", text), parse_constant=str)


def _with_text_keys(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {_as_key(key): _with_text_keys(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_text_keys(item) for item in value]
    return value


def _as_key(key: Any) -> str:
    if not isinstance(key, str | int | float | None):
        key = _plain(key)
    return key if isinstance(key, str) else json.dumps(key)


def _plain(value: Any, is_lenient: bool = False) -> Any:
    """Convert a value that `json` does not know. If `is_lenient`, bytes become base64, and what is left its `str`."""
    try:  # Most frameworks' messages are pydantic models, and wherever there is one, pydantic is installed.
        from pydantic_core import to_jsonable_python
    except ImportError:
        return _plain_without_pydantic(value, is_lenient)
    return to_jsonable_python(value, fallback=str, bytes_mode="base64") if is_lenient else to_jsonable_python(value)


def _plain_without_pydantic(value: Any, is_lenient: bool) -> Any:
    """Convert the standard library's types as pydantic does."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: _with_text_keys(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, set | frozenset):
        return list(value)
    if isinstance(value, date | time):
        return value.isoformat().replace("+00:00", "Z")
    if isinstance(value, bytes | bytearray):
        return (base64.urlsafe_b64encode(value) if is_lenient else value).decode()
    if is_lenient or isinstance(value, Decimal | UUID | PurePath):
        return str(value)
    raise TypeError(f"A value of the type {type(value).__name__} cannot be written as JSON.")
