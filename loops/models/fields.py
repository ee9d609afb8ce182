"""Ids, and text that any database can hold."""

import re
import secrets
import threading
import time
import zlib
from typing import Any

from django.db import models
from django.db.models.query_utils import DeferredAttribute

from loops.models import screen

_ESCAPE = "\N{SYMBOL FOR ESCAPE}"
_NEEDS_ESCAPE = re.compile(f"[\x00\ud800-\udfff{_ESCAPE}]")
_ESCAPED = re.compile(f"{_ESCAPE}([0-9a-f]{{4}})")
_DIGITS = "0123456789abcdefghjkmnpqrstvwxyz"
_clock_lock = threading.Lock()
_last_tick = 0


class _Masked(str):
    """Masked text that remembers what it stands for."""

    stored: str


class _Content(DeferredAttribute):
    """A row always holds the stored text. It gives masked text while a page or document is made: see `loops.masks`."""

    def __get__(self, row: Any, owner: Any = None) -> Any:
        if row is None:
            return self
        try:
            stored = row.__dict__[self.field.attname]
        except KeyError:
            with screen.as_stored():
                stored = super().__get__(row, owner)
        present = screen.current.get()
        if present is None or not stored:
            return stored
        shown = present.shown(row, self.field, stored)
        if shown == stored:
            return stored
        masked = _Masked(shown)
        masked.stored = stored
        return masked

    def __set__(self, row: Any, text: Any) -> None:
        """Django copies attributes from row to row, as in `refresh_from_db`, and the copy must be the real text."""
        row.__dict__[self.field.attname] = text.stored if type(text) is _Masked else text


class ContentField(models.TextField):
    """Text from a person, model or tool, given back exactly. A NUL is stored as ␛0000, a lone surrogate likewise.

    With `has_own_keys` it is JSON whose keys are ours or a schema's, so only the strings in it are masked.
    """

    descriptor_class = _Content

    def __init__(self, *args: Any, has_own_keys: bool = False, **options: Any) -> None:
        super().__init__(*args, **options)
        self.has_own_keys = has_own_keys

    def get_db_prep_save(self, value: Any, connection: Any) -> Any:
        screen.require_stored_text("Content is stored")
        return super().get_db_prep_save(value, connection)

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


def new_cursor() -> str:
    return f"ready_{_sortable_id()}"


def new_salt() -> str:
    return secrets.token_hex(32)


def _sortable_id() -> str:
    """Write the time in microseconds, then 55 random bits, in base 32. So ids sort by age, and never collide."""
    global _last_tick
    with _clock_lock:
        tick = max(_last_tick + 1, time.time_ns() // 1000)
        _last_tick = tick
    number = tick << 55 | secrets.randbits(55)
    return "".join(_DIGITS[number >> shift & 31] for shift in range(105, -1, -5))
