"""Put two runs side by side, call by call, and say where their arguments and results differ."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

from loops.core.arguments import ArgumentError, field_path, parse_arguments
from loops.core.bounded_matcher import BoundedMatcher
from loops.core.sameness import same_values, sorted_text

ABSENT: Any = object()  # Stands for a key or an item that one side lacks.
_Keys = tuple[list[Hashable], list[Hashable]]  # What is compared of each call, in the left run and in the right.


class Step(NamedTuple):
    tool: str
    arguments: str
    result: str | None


@dataclass(frozen=True)
class Pair:
    """A position in each sequence. One of them is None where that run has no such call."""

    left: int | None
    right: int | None
    argument_paths: tuple[str, ...] = ()  # Such as "items.0.amount"; "" if the text as a whole differs.
    result_differs: bool = False


def align(left: Sequence[Step], right: Sequence[Step]) -> list[Pair]:
    """Pair equal calls first, and then, between those, calls to the same tool. Different tools are never paired."""
    by_whole_call: _Keys = ([_whole_call(step) for step in left], [_whole_call(step) for step in right])
    by_tool: _Keys = ([step.tool for step in left], [step.tool for step in right])
    pairs = []
    for one, other in _match(range(len(left)), range(len(right)), [by_whole_call, by_tool]):
        if one is None or other is None:
            pairs.append(Pair(one, other))
        else:
            paths = differing_paths(left[one].arguments, right[other].arguments)
            pairs.append(Pair(one, other, paths, left[one].result != right[other].result))
    return pairs


def differing_paths(left: str, right: str) -> tuple[str, ...]:
    """Where two argument texts differ in value. White space and the order of keys do not count."""
    if left == right:
        return ()
    try:
        return tuple(path for path, _, _ in changes(parse_arguments(left), parse_arguments(right)))
    except ArgumentError:
        return ("",)


def changes(left: Any, right: Any) -> list[tuple[str, Any, Any]]:
    """Each place where two JSON values differ, with what each has there, which may be ABSENT."""
    return list(_changes(left, right, ()))


def _whole_call(step: Step) -> Hashable:
    return step.tool, sorted_text(step.arguments)


def _match(left: range, right: range, passes: list[_Keys]) -> Iterator[tuple[int | None, int | None]]:
    """Pair positions by the keys of the first pass, and leave each stretch that differs to the later passes."""
    if not passes or not left or not right:
        yield from ((one, None) for one in left)
        yield from ((None, other) for other in right)
        return
    left_keys, right_keys = passes[0]
    # The common start is paired first. difflib takes the longest match wherever it is, which could make two runs seem
    # to diverge earlier than they do.
    common = 0
    while common < min(len(left), len(right)) and left_keys[left[common]] == right_keys[right[common]]:
        yield left[common], right[common]
        common += 1
    left, right = left[common:], right[common:]
    matcher = BoundedMatcher(left_keys[left.start : left.stop], right_keys[right.start : right.stop])
    for tag, left_start, left_end, right_start, right_end in matcher.get_opcodes():
        ones, others = left[left_start:left_end], right[right_start:right_end]
        if tag == "equal":
            yield from zip(ones, others, strict=True)
        else:
            yield from _match(ones, others, passes[1:])


def _changes(left: Any, right: Any, path: tuple[str | int, ...]) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(left, dict) and isinstance(right, dict):
        for key in left | right:
            yield from _changes(left.get(key, ABSENT), right.get(key, ABSENT), (*path, key))
    elif isinstance(left, list) and isinstance(right, list):
        for at, (one, other) in enumerate(zip_longest(left, right, fillvalue=ABSENT)):
            yield from _changes(one, other, (*path, at))
    elif not same_values(left, right):
        yield field_path(path), left, right
