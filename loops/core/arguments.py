"""Argument text, parsed with nothing coerced or repaired."""

import json
import re
from decimal import Decimal, InvalidOperation
from typing import Any

MAX_DEPTH = 32
MAX_EXPONENT = 4096
_SURROGATE = re.compile("[\ud800-\udfff]")


class ArgumentError(ValueError):
    """Says, for each field at fault, which rule it breaks. The field is "" for the text as a whole."""

    def __init__(self, *problems: tuple[str, str]) -> None:
        super().__init__("; ".join(f"{field or 'arguments'}: {rule}" for field, rule in problems))
        self.problems = problems


def parse_object(text: str) -> dict[str, Any]:
    """One JSON object with unique keys and finite numbers. Fractions come back as Decimals."""
    try:
        value = json.loads(
            text, object_pairs_hook=_unique, parse_float=_decimal, parse_int=_integer, parse_constant=_not_finite
        )
    except json.JSONDecodeError as error:
        raise ArgumentError(("", f"not valid JSON ({error.msg} at character {error.pos})")) from None
    except RecursionError:
        raise ArgumentError(("", f"nested deeper than {MAX_DEPTH} levels")) from None
    if not isinstance(value, dict):
        raise ArgumentError(("", "must be one JSON object"))
    return value


def parse_arguments(text: str) -> dict[str, Any]:
    """What `parse_object` accepts, within the bounds that a tool may rely on."""
    value = parse_object(text)
    _check_bounds(value, ())
    return value


def field_path(parts: Any) -> str:
    return ".".join(map(str, parts))


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value: dict[str, Any] = {}
    for key, item in pairs:
        if key in value:
            raise ArgumentError((key, "the key appears twice"))
        value[key] = item
    return value


def _decimal(text: str) -> Decimal:
    try:
        number = Decimal(text)
    except InvalidOperation:
        number = Decimal("NaN")  # The same as a context that does not trap gives.
    if not number.is_finite():
        raise ArgumentError(("", f"a number's exponent is past {MAX_EXPONENT}"))
    return number


def _integer(text: str) -> int:
    if len(text.lstrip("-")) > MAX_EXPONENT + 1:
        raise ArgumentError(("", f"a number's exponent is past {MAX_EXPONENT}"))
    return int(text)


def _not_finite(name: str) -> None:
    raise ArgumentError(("", f"{name} is not a JSON number"))


def _check_bounds(value: Any, path: tuple[str | int, ...]) -> None:
    if isinstance(value, dict | list):
        if len(path) >= MAX_DEPTH:
            raise ArgumentError((field_path(path[:1]), f"nested deeper than {MAX_DEPTH} levels"))
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            _check_bounds(key, path)
            _check_bounds(item, (*path, key))
    elif isinstance(value, str) and _SURROGATE.search(value):
        raise ArgumentError((field_path(path), "holds a lone surrogate"))
    elif isinstance(value, Decimal) and max(value.adjusted(), -int(value.as_tuple().exponent)) > MAX_EXPONENT:
        raise ArgumentError((field_path(path), f"the exponent is past {MAX_EXPONENT}"))
