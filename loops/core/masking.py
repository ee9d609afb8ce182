"""What a conversation hides, and how it is hidden in a text.

A value is hidden in three ways: where it stands under a sensitive name, wherever it is repeated once it has been seen
there, and, if it is a card's number, wherever it stands. `loops.masks` says whose mask applies to which text.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any

from loops.core import cards, jsontext, named_values
from loops.core.echoes import Echoes, Span, folded, squeezed
from loops.core.results import MAX_MESSAGE

HIDDEN = "••••••"
_LONGEST_AMOUNT = 10**7  # A longer number is more likely that of a card or an account.
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_NUMBER_AT_THE_END = re.compile(r"[2-6](?:[0-9 -]{0,22}|[0-9]{3}\.[0-9.]{0,19})\Z")  # It may become a card's.
_RESULT_KEYS = frozenset({"ok", "data", "error", "code", "message"})
# Under a name like `authorization` or `cvv` these give a verdict. Hiding them wherever they recur would hide facts.
_VERDICTS = frozenset(
    {"approved", "declined", "pending", "pass", "fail", "match", "required", "missing", "invalid", "valid", "changed"}
    | {"sent", "mismatch"}
)
_STORED = ("fields", "values", "guessed", "said")
_NOT_JSON = (ValueError, ArithmeticError, RecursionError)
_echoes_of = lru_cache(maxsize=64)(Echoes)


@dataclass(frozen=True)
class Mask:
    """Field names, and the values seen under them. A model repeats values in prose, so names alone would not do.

    `Mask()` hides nothing.
    """

    fields: frozenset[str] = frozenset()  # The names that tools declare as sensitive.
    values: frozenset[str] = frozenset()  # Seen under those names, in a context or a tool's arguments or result.
    guessed: frozenset[str] = frozenset()  # Seen there too: card numbers, and values under names like `password`.
    said: frozenset[str] = frozenset()  # Of either kind, but seen in what a customer or the model wrote.
    guesses: bool = False  # Whether it hides what nobody declared.
    is_incomplete: bool = False  # Some of the task's text was stored before it knew all these names.
    # Only in the mask of one write: what its approver must be able to read.
    amounts: frozenset[Decimal] = frozenset()  # No repeated value hides these.
    essentials: frozenset[str] = frozenset()  # No guess hides these.

    def __bool__(self) -> bool:
        return self.guesses or bool(self.fields)

    def __or__(self, other: "Mask") -> "Mask":
        return Mask(
            fields=self.fields | other.fields,
            values=self.values | other.values,
            guessed=self.guessed | other.guessed,
            said=self.said | other.said,
            guesses=self.guesses or other.guesses,
            is_incomplete=self.is_incomplete or other.is_incomplete,
        )

    @cached_property
    def has_values(self) -> bool:
        return bool(self.values or self.guessed or self.said)

    @classmethod
    def load(cls, stored: str) -> "Mask":
        if not stored:
            return DEFAULT
        known = jsontext.loads(stored)
        sets: dict[str, Any] = {name: frozenset(known.get(name, ())) for name in _STORED}
        return cls(**sets, guesses=True, is_incomplete=known.get("incomplete", False))

    def dump(self) -> str:
        if not (self.fields or self.has_values or self.is_incomplete):
            return ""
        known = {name: sorted(getattr(self, name)) for name in _STORED} | {"incomplete": self.is_incomplete}
        known = {name: value for name, value in known.items() if value}
        return jsontext.dumps(known)

    def learn(self, fields: Iterable[str] = (), *data: str | None) -> "Mask":
        """Return this mask widened by some names, and by the secrets in contexts, arguments or results."""
        names = self.fields.union(fields)
        mask = self if names == self.fields else replace(self, fields=names)
        values, guessed = mask._secrets_in(data)
        if values <= mask.values and guessed <= mask.guessed:
            return mask
        return replace(mask, values=mask.values | values, guessed=mask.guessed | guessed)

    def hear(self, *words: str | None) -> "Mask":
        """Return this mask widened by the secrets in what people or the model wrote."""
        values, guessed = self._secrets_in(words)
        said = values | guessed
        return self if said <= self.said else replace(self, said=self.said | said)

    def for_write(self, arguments: Iterable[Any], subject: str | None, amount: str = "") -> "Mask":
        """The mask for one write's arguments and preview. `arguments` are decoded: as given, and as the tool gets them.

        It forgets what was only said, or a customer could hide the payee by calling it their password.
        """
        amounts, essentials = set(), {amount}
        for name, value in (leaf for each in arguments for leaf in _leaves(each, self._declared)):
            is_number = type(value) in (int, Decimal)
            if is_number and abs(value) < _LONGEST_AMOUNT and not self.hides_field(name, value):
                amounts.add(Decimal(value))
            if name == subject or "amount" in name.lower():
                essentials.add(str(value))
        if _NUMBER.fullmatch(amount) and abs(Decimal(amount)) < _LONGEST_AMOUNT:
            amounts.add(Decimal(amount))
        return replace(self, said=frozenset(), amounts=frozenset(amounts), essentials=frozenset(essentials - {""}))

    def shown(self, text: str) -> str:
        """Mask a text that may or may not be JSON."""
        if not self._may_hide_in(text):
            return text
        return self.json(text) if text.lstrip().startswith(("{", "[", '"')) else self.text(text)

    def text(self, text: str) -> str:
        if not self._may_hide_in(text):
            return text
        named = (each for each in named_values.find(text, self.fields, self.guesses) if self._is_hidden(each))
        text = _replaced(text, [(each.start, each.end, each.quote + HIDDEN + each.quote) for each in named])
        return _replaced(text, [(start, end, HIDDEN) for start, end in _merged(self._spans(text))])

    def json(self, text: str) -> str:
        """Mask the sensitive fields of JSON text, and their echoes. Text with nothing to hide keeps its spelling."""
        if not self._may_hide_in(text):
            return text
        try:
            value = jsontext.loads(text)
            hidden = self.value(value)
            if hidden != value:
                return jsontext.dumps(hidden)
            return self.text(text) if _has_a_key_twice(text) else text  # Decoding dropped the first one's value.
        except _NOT_JSON:
            return self.learn((), text).text(text)

    def value(self, value: Any) -> Any:
        """Mask a decoded JSON value."""
        return self._value(value, wrapper="")

    def strings_in(self, text: str) -> str:
        """Mask only the strings of JSON text whose keys are ours or a schema's, and so mark no value as secret."""

        def hidden(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: hidden(item) for key, item in value.items()}
            if isinstance(value, list):
                return [hidden(item) for item in value]
            return self.text(value) if isinstance(value, str) else value

        if not self._may_hide_in(text):
            return text
        value = jsontext.loads(text)
        shown = hidden(value)
        return text if shown == value else jsontext.dumps(shown)

    def unfinished(self, text: str) -> str:
        """Cut from masked text, which a stream is still adding to, an end that may turn out to be a secret."""
        begun = [echoes.begun_length(text) for echoes in (*self._declared_echoes, *self._guessed_echoes)]
        if self.guesses and (number := _NUMBER_AT_THE_END.search(text[-24:])):
            begun.append(len(number[0]))
        return text[: len(text) - max(begun, default=0)]

    def hides_field(self, name: str, value: Any, wrapper: str = "") -> bool:
        """Whether a value is hidden whole, because of the name that it stands under."""
        if folded(name) in self._declared:
            return True
        is_named_as_a_secret = self.guesses and named_values.looks_secret(name)
        if not (is_named_as_a_secret or wrapper):
            return False
        # A flag such as `has_password`, a schema, or a payment's `authorization` with its details is no secret.
        items = value if isinstance(value, list) else [value]
        texts = [str(item) for item in items if type(item) in (str, int, Decimal)]
        if not is_named_as_a_secret:
            texts = [text for text in texts if named_values.is_wrapped_secret(wrapper, name, text)]
        return any(not named_values.is_placeholder(text) and text not in self.essentials for text in texts)

    def hides_path(self, path: Iterable[str | int], value: Any) -> bool:
        """Whether a value deep in a document is hidden whole, because of a name on the way to it."""
        names = [step for step in path if isinstance(step, str)]
        if not names:
            return False
        wrapper = ""
        for name in names[:-1]:
            if folded(name) in self._declared:
                return True
            if self.guesses and named_values.looks_secret(name):
                wrapper = name
        return self.hides_field(names[-1], value, wrapper)

    def numbers_hidden_as_echoes(self, value: Any) -> list[str]:
        """The fields that are not sensitive, yet hold a number that `value` hides."""
        numbers = ((name, each) for name, each in _leaves(value, self._declared) if type(each) in (int, Decimal))
        hidden = (name for name, each in numbers if not self.hides_field(name, each) and self.value(each) == HIDDEN)
        return sorted(set(map(self.text, hidden)))

    def restore(self, edited: Any, stored: Any) -> Any:
        """Put back each stored value that an editor saw masked and left alone."""
        return _restored(edited, stored, self.value(stored))

    @cached_property
    def _declared(self) -> frozenset[str]:
        return frozenset(map(folded, self.fields))

    # A mask asks the shared cache only once, because each lookup there compares every value of the set.
    @cached_property
    def _declared_echoes(self) -> list[Echoes]:
        return [_echoes_of(self.values)] if self.values else []

    @cached_property
    def _guessed_echoes(self) -> list[Echoes]:
        return [_echoes_of(values) for values in (self.guessed, self.said) if values]

    def _value(self, value: Any, wrapper: str) -> Any:
        """`wrapper` is the nearest name above the value that looks like that of a secret."""
        match value:
            case {"ok": False, "error": {"code": str(), "message": str(), **more}} if not more:
                return self._failed_result(value)
        if isinstance(value, dict):
            return {self._key(name): self._field(name, item, wrapper) for name, item in value.items()}
        if isinstance(value, list):
            return [self._value(item, wrapper) for item in value]
        if isinstance(value, str):
            return self.text(value)
        if value is None or isinstance(value, bool):
            return value
        return HIDDEN if self.text(str(value)) != str(value) else value

    def _field(self, name: str, value: Any, wrapper: str) -> Any:
        if self.hides_field(name, value, wrapper):
            return HIDDEN
        if self.guesses and isinstance(value, dict | list) and named_values.looks_secret(name):
            wrapper = name
        return self._value(value, wrapper)

    def _failed_result(self, result: dict[str, Any]) -> dict[str, Any]:
        """The keys of an error are our own, so a tool that declares `code` or `message` does not hide them.

        The fields stay in their order, because exports pair the masked ones with the stored ones.
        """
        shown: dict[str, Any] = {}
        for key, item in result.items():
            if key == "ok":
                shown[key] = False
            elif key == "error":
                shown[key] = {name: self._error_text(text) for name, text in item.items()}
            else:
                shown |= self.value({key: item})
        return shown

    def _secrets_in(self, texts: Iterable[str | None]) -> tuple[set[str], set[str]]:
        """The values under declared names, and those that are guessed to be secret."""
        values: set[str] = set()
        guessed: set[str] = set()
        given = list(filter(None, texts))
        if not self._has_a_name_or_card("\0".join(given)):  # Most texts have neither, and one look at all is quickest.
            return values, guessed
        for text in given:
            for each in named_values.find(text, self.fields, self.guesses):
                if each.is_declared:
                    values.update(each.leaves)
                else:
                    secrets = (leaf for leaf in each.leaves if not named_values.is_placeholder(leaf))
                    guessed.update(map(named_values.without_scheme, secrets))
            if self.guesses:
                guessed.update(text[start:end] for start, end in cards.spans(text))
        return values - {"", HIDDEN}, {value for value in guessed if value.lower() not in _VERDICTS}

    def _has_a_name_or_card(self, text: str) -> bool:
        return (self.guesses and cards.may_hold_one(text)) or named_values.has_a_name(text, self.fields, self.guesses)

    def _may_hide_in(self, text: str) -> bool:
        """A quick check that rules most texts out. JSON with escapes passes, since they may spell a declared name."""
        return self.has_values or (bool(self.fields) and "\\u" in text) or self._has_a_name_or_card(text)

    def _is_hidden(self, found: named_values.NamedValue) -> bool:
        return found.is_declared or not self.essentials.issuperset(found.leaves)

    def _spans(self, text: str) -> Iterator[Span]:
        """Where a value that the mask knows is repeated, and where a card's number stands."""
        for echoes in self._declared_echoes:
            for start, end in echoes.spans(text):
                if not self._is_an_amount(text[start:end]):
                    yield start, end
        guesses = list(cards.spans(text)) if self.guesses else []
        for echoes in self._guessed_echoes:
            guesses += echoes.spans(text)
        for start, end in guesses:
            if not (self._is_an_amount(text[start:end]) or self._is_essential(text[start:end])):
                yield start, end

    def _is_an_amount(self, piece: str) -> bool:
        return bool(self.amounts and _NUMBER.fullmatch(piece)) and Decimal(piece) in self.amounts

    def _is_essential(self, piece: str) -> bool:
        return any(squeezed(folded(piece)) in squeezed(folded(essential)) for essential in self.essentials)

    def _key(self, key: str) -> str:
        return key if key in _RESULT_KEYS else self.text(key)

    def _error_text(self, text: str) -> str:
        """An error that is exactly as long as the limit may have been stored by a release that cut with no mark."""
        if len(text) == MAX_MESSAGE and not text.endswith("…"):
            return self.text(f"{text}…").removesuffix("…")
        return self.text(text)


DEFAULT = Mask(guesses=True)  # The mask of a task in which nothing is declared, and nothing has been seen.


def _leaves(value: Any, skipped: frozenset[str], name: str = "") -> Iterator[tuple[str, Any]]:
    """Each plain value with the nearest name above it, but for those under the `skipped` names."""
    if isinstance(value, dict):
        for key, item in value.items():
            if folded(key) not in skipped:
                yield from _leaves(item, skipped, key)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, skipped, name)
    else:
        yield name, value


def _has_a_key_twice(json_text: str) -> bool:
    repeats = []
    json.loads(json_text, object_pairs_hook=lambda pairs: repeats.append(len(dict(pairs)) < len(pairs)))
    return any(repeats)


def _restored(edited: Any, stored: Any, shown: Any) -> Any:
    if isinstance(edited, dict) and isinstance(shown, dict):
        restored = dict(edited)
        for key in edited:
            if key in shown and key in stored:
                restored[key] = _restored(edited[key], stored[key], shown[key])
        return restored
    if isinstance(edited, list) and isinstance(shown, list) and edited != shown:
        return edited  # Items may have moved, and a guess could give one item another's secret.
    was_left_masked = edited == shown and shown != stored
    return stored if was_left_masked else edited


def _merged(spans: Iterable[Span]) -> list[Span]:
    """Sort the spans, and join those that overlap."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _replaced(text: str, replacements: list[tuple[int, int, str]]) -> str:
    if not replacements:
        return text
    pieces, done = [], 0
    for start, end, stand_in in replacements:
        pieces += [text[done:start], stand_in]
        done = end
    return "".join([*pieces, text[done:]])
