"""What it means for two calls to have the same arguments.

There is more than one answer, because a mistake costs something different in each place. They all stand here, so that
new code can choose one and need not write another. White space and the order of keys never count.

                      10 and 10.0   10 and "10"   long numbers   It is for
    same_values       same          differ        exact          edits, validators, forks, evals and differences
    same_arguments    same          differ        exact          the same question about two texts
    request_form      same          differ        exact          a call that is sent to the gate again
    repeat_form       same          same          exact          a write that may pay somebody twice
    sorted_text       differ        differ        exact          lining up the calls of transcripts
    rounded_text      same          differ        rounded        finding a call that a client wrote out afresh

Digests of `request_form`, `repeat_form` and `rounded_text` are stored, so what these three give may never change.
"""

import json
from decimal import Decimal
from typing import Any

from loops.core import jsontext
from loops.core.arguments import ArgumentError, parse_arguments
from loops.core.digests import EXACT

_decode_as_floats = json.JSONDecoder(parse_int=float).decode
_encode_sorted = json.JSONEncoder(sort_keys=True).encode


class Fields(dict[str, Any]):
    """The fields of a model or a dataclass. It always has all of them, so one that is null may have been left out."""


def same_values(first: Any, second: Any) -> bool:
    """Compare two decoded values. 600 is 600.00, but `true` is not 1, "1" is not 1, and null is not an absent key."""
    if isinstance(first, dict) and isinstance(second, dict):
        may_leave_out_nulls = isinstance(first, Fields) or isinstance(second, Fields)
        if first.keys() != second.keys() and not may_leave_out_nulls:
            return False
        return all(same_values(first.get(key), second.get(key)) for key in first | second)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(same_values, first, second))
    return first == second and isinstance(first, bool) == isinstance(second, bool)


def same_arguments(first: str, second: str) -> bool:
    """Compare two argument texts by their values. Empty text and `null` are both ways to give no arguments."""
    if first == second:
        return True
    try:
        return same_values(jsontext.loads(first or "{}") or {}, jsontext.loads(second or "{}") or {})
    except (ValueError, ArithmeticError, RecursionError):
        return False


def request_form(arguments: str) -> Any:
    """Give a value whose digest is equal for arguments of equal values. Text that cannot be parsed stands as it is."""
    try:
        return _with_tagged_numbers(parse_arguments(arguments))
    except ArgumentError:
        return arguments


def _with_tagged_numbers(value: Any) -> Any:
    """Lists are tagged as well, so that no list can be taken for a tagged number."""
    if isinstance(value, dict):
        return {key: _with_tagged_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return ["list", *map(_with_tagged_numbers, value)]
    if type(value) in (int, Decimal):
        return ["number", str(EXACT.normalize(Decimal(value)))]
    return value


def repeat_form(value: Any) -> Any:
    """Write each number as text, so that 10, 10.0 and "10" are one value, as they are to whoever is paid twice."""
    if isinstance(value, dict):
        return {key: repeat_form(item) for key, item in value.items()}
    if isinstance(value, list):
        return [repeat_form(item) for item in value]
    if isinstance(value, int | Decimal) and not isinstance(value, bool):
        return f"{EXACT.normalize(Decimal(value)):f}"
    return value


def sorted_text(arguments: str) -> str:
    """Write arguments out with sorted keys and even spacing. Each number keeps its digits."""
    try:
        return jsontext.dumps(parse_arguments(arguments), sort_keys=True)
    except ArgumentError:
        return arguments


def rounded_text(arguments: str) -> str:
    """Write arguments out with sorted keys, and each number as a float, which is what a JavaScript client makes of it.

    Use it only to find a call again. Two long ids can round to one float, so it cannot show that two calls agree.
    """
    try:
        return _encode_sorted(_decode_as_floats(arguments or "{}") or {})
    except (ValueError, RecursionError):
        return arguments
