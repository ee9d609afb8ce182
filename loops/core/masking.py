"""Hide the values of a tool's sensitive fields, wherever in a task they turn up."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any

from loops.core import jsontext
from loops.core.echoes import SHORTEST, Echoes
from loops.core.shortening import may_be_cut_title

HIDDEN = "••••••"
_LONGEST_AMOUNT = 10**7  # A longer number is more likely that of a card or an account.
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"', re.DOTALL)
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_as_json_string = json.JSONEncoder(ensure_ascii=False).encode
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, strict=False)


@dataclass(frozen=True)
class Mask:
    """Field names, and the values seen under them. A model repeats values in prose, so names alone would not do."""

    fields: frozenset[str] = frozenset()
    values: frozenset[str] = frozenset()
    amounts: frozenset[str] = frozenset()  # What people are asked to approve. These are never taken for echoes.

    def __bool__(self) -> bool:
        return bool(self.fields)

    @classmethod
    def load(cls, stored: str) -> "Mask":
        return cls(*map(frozenset, jsontext.loads(stored))) if stored else cls()

    def dump(self) -> str:
        return (
            jsontext.dumps([sorted(self.fields), sorted(self.values), *filter(None, [sorted(self.amounts)])])
            if self
            else ""
        )

    def learn(self, fields: Iterable[str], text: str | None = None) -> "Mask":
        """This mask, widened by some field names and by what JSON text holds under its names, even if cut short."""
        names = self.fields.union(fields)
        if not names:
            return self
        found = {value for value in _values_under(names, text or "") if len(value) >= SHORTEST}
        return self if names == self.fields and found <= self.values else Mask(names, self.values | found, self.amounts)

    def sparing_amounts(self, arguments: str | None) -> "Mask":
        """This mask, with the numbers of a write's other arguments left readable even if a secret equals one."""
        found = {f"{number:f}" for number in self._numbers(jsontext.loads(arguments or "{}"))}
        return self if found <= self.amounts else Mask(self.fields, self.values, self.amounts | found)

    def text(self, text: str) -> str:
        is_cut = may_be_cut_title(text)  # Before hiding makes it longer.
        if '"' in text and self.fields:
            text = _without_values_under(self.fields, text)
        if not self._echoes:
            return text
        spans = list(self._echoes.spans(text))
        if is_cut and text.endswith("…") and (cut := self._echoes.cut_off_at(text[:-1])) is not None:
            cut = min([cut, *(start for start, end in spans if end > cut)])
            spans = [*(span for span in spans if span[1] <= cut), (cut, len(text) - 1)]
        return _with_hidden(text, spans, HIDDEN)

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
            case {"ok": False, "error": {"code": str(), "message": str(), **more}} if not more:
                # Our own words for an error, whatever a tool calls its fields.
                ours = {"ok": False, "error": {key: self.text(said) for key, said in value["error"].items()}}
                parts = ({key: ours[key]} if key in ours else self.value({key: item}) for key, item in value.items())
                return dict(pair for part in parts for pair in part.items())  # In their order: exports pair them up.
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

    def _numbers(self, value: Any) -> Iterator[Decimal]:
        if isinstance(value, dict | list):
            for item in value if isinstance(value, list) else (v for k, v in value.items() if k not in self.fields):
                yield from self._numbers(item)
        elif type(value) in (int, Decimal) and abs(value) < _LONGEST_AMOUNT:
            yield Decimal(value)

    @cached_property
    def _echoes(self) -> Echoes | None:
        amounts = set(map(Decimal, self.amounts))
        secrets = [value for value in self.values if not (_NUMBER.fullmatch(value) and Decimal(value) in amounts)]
        escaped = (encode(value)[1:-1] for value in secrets for encode in (json.dumps, _as_json_string))
        in_markdown = (re.sub(r"[_*]", r"\\\g<0>", value) for value in secrets)
        in_titles = (spelled for value in secrets if len(spelled := " ".join(value.split())) >= SHORTEST)
        return Echoes([*secrets, *escaped, *in_markdown, *in_titles]) if secrets else None


def _restored(edited: Any, stored: Any, shown: Any) -> Any:
    if isinstance(edited, dict) and isinstance(shown, dict):
        return {k: _restored(v, stored[k], shown[k]) if k in shown and k in stored else v for k, v in edited.items()}
    if isinstance(edited, list) and isinstance(shown, list) and edited != shown:
        return edited  # Items may have moved, and a guess could give one item another's secret.
    return stored if edited == shown != stored else edited


@lru_cache(maxsize=256)
def _keys(names: frozenset[str]) -> re.Pattern[str]:
    # Read by key, not as a document: refused arguments are often cut short, or hold a key twice.
    keys = "|".join(re.escape(spelling) for name in names for spelling in {json.dumps(name), jsontext.dumps(name)})
    return re.compile(rf"(?:{keys})\s*:\s*")


def _fields_in(names: frozenset[str], text: str) -> Iterator[tuple[int, int, Any]]:
    """Where each value under these names starts and ends, and the value."""
    end = 0
    while key := _keys(names).search(text, end):
        try:
            value, end = _DECODER.raw_decode(text, key.end())
        except (ValueError, RecursionError):
            end = (text.find('"', key.end() + 1) + 1) or len(text)
            value = text[key.end() : end].strip('"')
        yield key.end(), end, value


def _inner_texts(text: str) -> Iterator[tuple[re.Match[str], str]]:
    """The strings that may hold JSON themselves, as from a tool that returns JSON as text."""
    for string in _STRING.finditer(text) if '\\"' in text else ():
        if '\\"' in string[0]:
            with suppress(ValueError):
                yield string, _DECODER.decode(string[0])


def _values_under(names: frozenset[str], text: str) -> Iterator[str]:
    for _, _, value in _fields_in(names, text):
        yield from _leaves(value)
    for _, inner in _inner_texts(text):
        yield from _values_under(names, inner)


def _without_values_under(names: frozenset[str], text: str) -> str:
    """Also those too short to be hunted for as echoes."""
    text = _with_hidden(text, ((start, end) for start, end, _ in _fields_in(names, text)), f'"{HIDDEN}"')
    for string, inner in reversed(list(_inner_texts(text))):
        if (hidden := _without_values_under(names, inner)) != inner:
            text = text[: string.start()] + jsontext.dumps(hidden) + text[string.end() :]
    return text


def _with_hidden(text: str, spans: Iterable[tuple[int, int]], stand_in: str) -> str:
    pieces, done = [], 0
    for start, end in spans:
        pieces.append(text[done:start])
        done = end
    return stand_in.join([*pieces, text[done:]])


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif isinstance(value, str):
        yield value
