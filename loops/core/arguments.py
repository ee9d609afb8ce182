"""Parse the argument text of a call, with nothing coerced or repaired.

A person approves this text and a tool then runs on it, so both must read it alike. Whatever two JSON parsers could read
differently is refused: a key that appears twice, NaN, a lone surrogate or a huge exponent.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any

MAX_DEPTH = 32
MAX_EXPONENT = 4096
_HUGE = f"the exponent is past {MAX_EXPONENT}"
_SURROGATE = re.compile("[\ud800-\udfff]")


class ArgumentError(ValueError):
    """Says, for each field at fault, which rule it breaks. The field is "" for the text as a whole."""

    def __init__(self, *problems: tuple[str, str]) -> None:
        super().__init__("; ".join(f"{field or 'arguments'}: {rule}" for field, rule in problems))
        self.problems = problems


@dataclass
class _Fault:
    """Stands where a forbidden value was, so that its field can be named."""

    rule: str


def parse_object(text: str) -> dict[str, Any]:
    """Parse one JSON object with unique keys and finite numbers. Fractions come back as Decimals."""
    faults: list[_Fault] = []

    def fault(rule: str) -> _Fault:
        faults.append(_Fault(rule))
        return faults[-1]

    try:
        value = json.loads(
            text,
            object_pairs_hook=lambda pairs: _unique(pairs, fault),
            parse_float=lambda digits: _decimal(digits, fault),
            parse_int=lambda digits: _integer(digits, fault),
            parse_constant=lambda name: fault(f"{name} is not a JSON number"),
        )
    except json.JSONDecodeError as error:
        raise ArgumentError(
            ("", f"not valid JSON ({error.msg.removesuffix(' at')} at character {error.pos})")
        ) from None
    except RecursionError:
        raise ArgumentError(("", f"nested deeper than {MAX_DEPTH} levels")) from None
    if not isinstance(value, dict):
        raise ArgumentError(("", "must be one JSON object"))
    if faults:
        raise ArgumentError(next((field_path(path), item.rule) for path, item in _walk(value) if type(item) is _Fault))
    return value


def parse_arguments(text: str) -> dict[str, Any]:
    """Do as `parse_object`, and also enforce the bounds on depth, text and numbers that a tool may rely on."""
    value = parse_object(text)
    for path, item in _walk(value):
        if isinstance(item, dict | list) and len(path) >= MAX_DEPTH:
            raise ArgumentError((field_path(path[:1]), f"nested deeper than {MAX_DEPTH} levels"))
        if _has_a_surrogate(item):
            raise ArgumentError((field_path(path), "holds a lone surrogate"))
        if isinstance(item, Decimal) and max(item.adjusted(), -int(item.as_tuple().exponent)) > MAX_EXPONENT:
            raise ArgumentError((field_path(path), _HUGE))
    return value


def field_path(parts: Iterable[str | int]) -> str:
    return ".".join(map(str, parts))


def _has_a_surrogate(item: Any) -> bool:
    """Look in a string, or in an object's keys."""
    if isinstance(item, dict):
        return any(map(_SURROGATE.search, item))
    return isinstance(item, str) and _SURROGATE.search(item) is not None


def _unique(pairs: list[tuple[str, Any]], fault: Callable[[str], _Fault]) -> dict[str, Any]:
    value: dict[str, Any] = {}
    for key, item in pairs:
        value[key] = fault("the key appears twice") if key in value else item
    return value


def _integer(digits: str, fault: Callable[[str], _Fault]) -> int | _Fault:
    if len(digits.lstrip("-")) > MAX_EXPONENT + 1:
        return fault(_HUGE)
    return int(digits)


def _decimal(digits: str, fault: Callable[[str], _Fault]) -> Decimal | _Fault:
    try:
        number = Decimal(digits)
    except InvalidOperation:
        return fault(_HUGE)
    return number if number.is_finite() else fault(_HUGE)  # A context that does not trap gives NaN instead.


def _walk(value: Any) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    """Yield every value with its path, in the order of the text. It does not recurse, so any depth is safe."""
    stack: list[tuple[tuple[str | int, ...], Any]] = [((), value)]
    while stack:
        path, item = stack.pop()
        yield path, item
        if isinstance(item, dict):
            stack += reversed([((*path, key), child) for key, child in item.items()])
        elif isinstance(item, list):
            stack += reversed([((*path, index), child) for index, child in enumerate(item)])
