"""Ids, and text that any database can hold."""

import re
import secrets
import threading
import time
import zlib
from typing import Any

from django.db import models

_ESCAPE = "\N{SYMBOL FOR ESCAPE}"
_NEEDS_ESCAPE = re.compile(f"[\x00\ud800-\udfff{_ESCAPE}]")
_ESCAPED = re.compile(f"{_ESCAPE}([0-9a-f]{{4}})")
_DIGITS = "0123456789abcdefghjkmnpqrstvwxyz"
_clock_lock = threading.Lock()
_last_tick = 0


class ContentField(models.TextField):
    """Text from a person, model or tool, given back exactly. A NUL is stored as ␛0000, a lone surrogate likewise."""

    def get_prep_value(self, value: Any) -> Any:
        value = super().get_prep_value(value)
        if value is None or (value.isascii() and "\x00" not in value):
            return value
        return _NEEDS_ESCAPE.sub(lambda found: f"{_ESCAPE}{ord(found[0]):04x}", value)

    def from_db_value(self, value: str | None, expression: Any, connection: Any) -> str | None:
        if value is None or _ESCAPE not in value:
            return value
        return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), value)


class CompressedTextField(models.TextField):
    """For long text that no query looks into. SQLite compresses nothing by itself."""

    def get_internal_type(self) -> str:
        return "BinaryField"

    def get_prep_value(self, value: str | None) -> bytes | None:
        return None if value is None else zlib.compress(value.encode(), level=1)

    def from_db_value(self, value: bytes | None, expression: Any, connection: Any) -> str | None:
        return None if value is None else zlib.decompress(value).decode()


def new_task_id() -> str:
    return f"t_{_sortable_id()}"


def new_operation_id() -> str:
    return f"op_{_sortable_id()}"


def new_call_id() -> str:
    return f"call_{_sortable_id()}"


def new_salt() -> str:
    return secrets.token_hex(32)


def _sortable_id() -> str:
    """Microseconds, then 55 random bits: ids sort by age, and differ between installations too."""
    global _last_tick
    with _clock_lock:
        _last_tick = tick = max(_last_tick + 1, time.time_ns() // 1000)
    number = tick << 55 | secrets.randbits(55)
    return "".join(_DIGITS[number >> shift & 31] for shift in range(105, -1, -5))
