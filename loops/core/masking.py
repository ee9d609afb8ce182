"""Hide the values of a tool's sensitive fields, wherever in a task they turn up."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from loops.core import jsontext

HIDDEN = "••••••"
SHORTEST_ECHO = 3  # Hunting for shorter values in prose would blot out ordinary words and numbers.
_SHORTEST_INSIDE_A_WORD = 6


@dataclass(frozen=True)
class Mask:
    """Field names, and the values seen under them. A model repeats values in prose, so names alone would not do."""

    fields: frozenset[str] = frozenset()
    values: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.fields)

    @classmethod
    def load(cls, stored: str) -> "Mask":
        return cls(*map(frozenset, jsontext.loads(stored))) if stored else cls()

    def dump(self) -> str:
        return jsontext.dumps([sorted(self.fields), sorted(self.values)]) if self else ""

    def learn(self, fields: Iterable[str], text: str | None = None) -> "Mask":
        """This mask, widened by some field names and by what JSON text holds under its names, even if cut short."""
        names = self.fields.union(fields)
        if not names:
            return self
        found = {value for value in _values_under(names, text or "") if len(value) >= SHORTEST_ECHO}
        return Mask(names, self.values | found)

    def text(self, text: str) -> str:
        return self._echoes.sub(HIDDEN, text) if self.values else text

    def json(self, text: str) -> str:
        """JSON text with the sensitive fields and their echoes hidden. Text that hides nothing stays as it was."""
        if not self:
            return text
        try:
            value = jsontext.loads(text)
            hidden = self.value(value)
            return self.text(text) if hidden == value else jsontext.dumps(hidden)
        except (ValueError, ArithmeticError, RecursionError):
            return self.learn((), text).text(text)

    def value(self, value: Any) -> Any:
        match value:
            case {"ok": False, "error": {"code": str(code), "message": str(message), **more}, **rest} if not more:
                # Our own words for an error, whatever a tool calls its fields.
                return {"ok": False, "error": {"code": self.text(code), "message": self.text(message)}} | self.value(
                    rest
                )
        if isinstance(value, dict):
            return {self.text(k): HIDDEN if k in self.fields else self.value(v) for k, v in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if isinstance(value, str):
            return self.text(value)
        return HIDDEN if self.text(str(value)) != str(value) else value

    def numbers_hidden_as_echoes(self, value: Any, name: str = "") -> list[str]:
        """The fields that are not sensitive, yet hold a number that `value` hides."""
        if name in self.fields:
            return []
        if isinstance(value, dict | list):
            inner = value.items() if isinstance(value, dict) else ((name, item) for item in value)
            return sorted({found for key, item in inner for found in self.numbers_hidden_as_echoes(item, key)})
        return [self.text(name)] if isinstance(value, int | Decimal) and self.value(value) == HIDDEN else []

    def restore(self, edited: Any, stored: Any) -> Any:
        """Put back each stored value that an editor saw masked and left alone."""
        return _restored(edited, stored, self.value(stored))

    @cached_property
    def _echoes(self) -> re.Pattern[str]:
        spellings = {s for value in self.values for s in (value, json.dumps(value)[1:-1], jsontext.dumps(value)[1:-1])}
        patterns = (
            re.escape(s) if len(s) >= _SHORTEST_INSIDE_A_WORD else rf"(?<!\w){re.escape(s)}(?!\w)"
            for s in sorted(spellings, key=len, reverse=True)
        )
        return re.compile("|".join(patterns), re.IGNORECASE)


def _restored(edited: Any, stored: Any, shown: Any) -> Any:
    if isinstance(edited, dict) and isinstance(shown, dict):
        return {k: _restored(v, stored[k], shown[k]) if k in shown and k in stored else v for k, v in edited.items()}
    if isinstance(edited, list) and isinstance(shown, list) and edited != shown:
        return edited  # Items may have moved, and a guess could give one item another's secret.
    return stored if edited == shown != stored else edited


def _values_under(names: frozenset[str], text: str) -> Iterator[str]:
    # Read by key, not as a document: refused arguments are often cut short, or hold a key twice.
    keys = "|".join(re.escape(spelling) for name in names for spelling in {json.dumps(name), jsontext.dumps(name)})
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, strict=False)
    for key in re.finditer(rf"(?:{keys})\s*:\s*", text):
        try:
            yield from _leaves(decoder.raw_decode(text, key.end())[0])
        except (ValueError, RecursionError):
            yield text[key.end() :].lstrip('"').partition('"')[0]


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif isinstance(value, str):
        yield value
