"""Made-up values to stand for sensitive ones in an export, where a row of dots would not pass a tool's validation."""

import random
import re
import string
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from itertools import chain
from typing import Any

from rstr.xeger import Xeger

from loops.core import jsontext
from loops.core.arguments import ArgumentError, parse_arguments
from loops.core.echoes import SHORTEST
from loops.core.masking import HIDDEN, Mask
from loops.models import Proposal
from loops.tools.tool import Tool

_TRIES = 400  # Of each kind. A card number's check digit is right once in 10, and an IBAN's once in 97.
_KINDS = (string.digits, string.ascii_lowercase, string.ascii_uppercase)
_COMMON = (False, "someone@example.com", "2001-02-03", "2001-02-03T04:05:06Z", str(uuid.UUID(int=0, version=4)))
_NO_SEPARATOR = re.compile(r"[^\w .,:@/+()-]")  # A password's symbols are part of the secret.
_KEYWORDS_WITH_VALUES = {"enum", "const", "examples", "minimum", "maximum"}
Path = tuple[str | int, ...]


@dataclass(frozen=True)
class Disguise(Mask):
    """A mask that shows a made-up value where it has one, and otherwise hides."""

    made_up: Mapping[str, Any] = field(default_factory=dict)  # By the real value's text.

    def text(self, text: str) -> str:
        if self._real_values is None:
            return self._plain.text(text)
        secrets = list(self._spans(text))

        def spelled(found: re.Match[str]) -> str:
            # Changing a part of a longer secret would keep the rest of it from being recognised.
            around = {(start, end) for start, end in secrets if start < found.end() and found.start() < end}
            is_a_part = any(start < found.start() or end > found.end() for start, end in around)
            return found[0] if is_a_part else str(self.made_up.get(found[0], HIDDEN))

        return self._plain.text(self._real_values.sub(spelled, text))

    def json(self, text: str) -> str:
        try:
            value = jsontext.loads(text)
            shown = self.value(value)
            return self._plain.json(text) if shown == self._plain.value(value) else jsontext.dumps(shown)
        except (ValueError, ArithmeticError, RecursionError):
            return self._plain.json(self.text(text))

    def value(self, value: Any) -> Any:
        return self._filled(value, self._plain.value(value))

    def _filled(self, real: Any, shown: Any) -> Any:
        """Put made-up values where `shown`, which is `real` as the plain mask shows it, has dots."""
        if shown == real:
            return shown
        if isinstance(real, dict | list) and shown == HIDDEN:
            whole = _mapped(real, lambda leaf: self.made_up.get(str(leaf), HIDDEN))
            return whole if any(str(leaf) in self.made_up for _, leaf in _leaves(real)) else HIDDEN
        if isinstance(real, dict) and len(real) == len(shown):
            return {key: self._filled(item, shown[key]) for key, item in zip(shown, real.values(), strict=True)}
        if isinstance(real, list):
            return [self._filled(*pair) for pair in zip(real, shown, strict=True)]
        if shown == HIDDEN:
            return self.made_up.get(str(real), HIDDEN)
        return self.json(real) if isinstance(real, str) else shown

    @cached_property
    def _plain(self) -> Mask:
        return Mask() | self

    @cached_property
    def _real_values(self) -> re.Pattern[str] | None:
        """A pattern for the real values that have a made-up one and are long enough to recognise in a text."""
        echoed = sorted((real for real in self.made_up if len(real) >= SHORTEST), key=len, reverse=True)
        return re.compile("|".join(rf"(?<!\w){re.escape(real)}(?!\w)" for real in echoed)) if echoed else None


def disguise(mask: Mask, calls: Sequence[tuple[Tool[..., Any], str]], *, everywhere: Sequence[str] = ()) -> Disguise:
    """Return a mask that shows made-up values wherever these calls would not be valid with dots.

    Each call is a tool and its argument text.

    An export that a real model will read gives its other texts as `everywhere`. Then every value is made up, since the
    model may put any of them into a call, and must be able to tell them apart.
    """
    inventor = _Inventor(mask, bool(everywhere))
    if mask:
        for tool, text in calls:
            with suppress(ArgumentError):
                tool.bind(text)  # A call that was invalid anyway needs no valid stand-ins.
                inventor.cover(tool, parse_arguments(text))
        if everywhere:
            inventor.cover_the_rest(everywhere)
    return Disguise(mask.fields, mask.values, mask.guessed, mask.said, mask.guesses, made_up=inventor.made_up)


def calls_to(tools: Mapping[str, Tool[..., Any]], proposals: Sequence[Proposal]) -> list[tuple[Tool[..., Any], str]]:
    return [(tools[call.tool], call.arguments or "") for call in proposals if call.tool in tools]


class _Inventor:
    def __init__(self, mask: Mask, everywhere: bool) -> None:
        self.mask = mask
        self.everywhere = everywhere
        self.made_up: dict[str, Any] = {}
        # The seed is fixed, so that it reveals no real value and the same export always comes out the same.
        self.random = random.Random(0)

    def cover(self, tool: Tool[..., Any], arguments: dict[str, Any]) -> None:
        """Make up values that the tool accepts in place of the sensitive ones in these arguments.

        One value is replaced at a time, with the others left real, so that a refusal can only be that value's.
        """
        shown = self.mask.value(arguments)
        for path, real in _leaves(arguments):
            if str(real) in self.made_up or not _is_hidden(shown, path):
                continue
            if self.everywhere or not _accepts(tool, _with(arguments, path, HIDDEN)):
                for new in self._candidates(real, tool):
                    if _accepts(tool, _with(arguments, path, new)):
                        self.made_up[str(real)] = new
                        break

    def cover_the_rest(self, texts: Sequence[str]) -> None:
        """Make up the values that no call used. Those in JSON come first, since there a number is known to be one."""
        hidden = []
        for text in texts:
            with suppress(ValueError, ArithmeticError, RecursionError):
                value = jsontext.loads(text)
                shown = self.mask.value(value)
                hidden += [real for path, real in _leaves(value) if _is_hidden(shown, path)]
        taken = set(map(str, self.made_up.values()))
        for real in [*hidden, *sorted(self.mask.values | self.mask.guessed | self.mask.said)]:
            if str(real) in self.made_up:
                continue
            shape = _NO_SEPARATOR.sub("x", real) if isinstance(real, str) else real
            for _ in range(_TRIES):
                new = self._alike(shape)
                if new not in (None, real) and str(new) not in taken and self.mask.text(str(new)) == str(new):
                    self.made_up[str(real)] = new
                    taken.add(str(new))
                    break

    def _candidates(self, real: Any, tool: Tool[..., Any]) -> Iterator[Any]:
        """Values of the same shape, and then those that the schema describes or names."""
        rules = list(_leaves(tool.signature.schema))
        named = [rule for path, rule in rules if _KEYWORDS_WITH_VALUES.intersection(path[-2:])]
        patterns = [rule for path, rule in rules if path[-1] == "pattern" and isinstance(rule, str)]
        alike = (self._alike(real) for _ in range(_TRIES))
        described = (self._matching(pattern) for _ in range(_TRIES) for pattern in patterns)
        for new in chain(alike, described):
            if new not in (None, real, *self.made_up.values()) and self.mask.text(str(new)) == str(new):
                yield new
        # These may include the real value. To pass over it among a few choices would give it away.
        yield from named
        yield from _COMMON

    def _alike(self, real: Any) -> Any:
        """Return a random value of the same shape: a digit for each digit, and a letter for each letter."""
        if isinstance(real, bool) or real is None:
            return None
        if isinstance(real, str):
            return "".join(self.random.choice(_kind_of(each)) if each.isalnum() else each for each in real)
        return type(real)(re.sub(r"\d", lambda _: self.random.choice("123456789"), f"{Decimal(real):f}"))

    def _matching(self, pattern: str) -> str | None:
        with suppress(re.error, KeyError, ValueError, IndexError):  # A pattern that only pydantic's engine reads.
            return Xeger(self.random).xeger(pattern)
        return None


def _kind_of(character: str) -> str:
    return next((kind for kind in _KINDS if character in kind), string.ascii_lowercase)


def _accepts(tool: Tool[..., Any], arguments: dict[str, Any]) -> bool:
    with suppress(ArgumentError):
        return bool(tool.bind(jsontext.dumps(arguments)))
    return False


def _is_hidden(shown: Any, path: Path) -> bool:
    with suppress(KeyError):
        for step in path:
            shown = shown[step]
            if shown == HIDDEN:
                return True
    return False


def _leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _leaves(item, (*path, index))
    else:
        yield path, value


def _with(value: Any, path: Path, new: Any) -> Any:
    """Return a copy of the value that has `new` at this path."""
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = _with(value[path[0]], path[1:], new)
    return copy


def _mapped(value: Any, change: Any) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(item, change) for key, item in value.items()}
    return [_mapped(item, change) for item in value] if isinstance(value, list) else change(value)
