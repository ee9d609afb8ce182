"""Two runs side by side, call by call."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

from loops.core.arguments import ArgumentError, field_path, parse_arguments
from loops.core.bounded_matcher import BoundedMatcher
from loops.core.sameness import same_values, sorted_text

ABSENT: Any = object()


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

    @property
    def differs(self) -> bool:
        return self.left is None or self.right is None or bool(self.argument_paths) or self.result_differs


@dataclass(frozen=True)
class Alignment:
    pairs: list[Pair]

    @property
    def first_divergence(self) -> int | None:
        """The position in `pairs` of the first that differs."""
        return next((at for at, pair in enumerate(self.pairs) if pair.differs), None)


def align(left: Sequence[Step], right: Sequence[Step]) -> Alignment:
    """Equal calls are matched first, then calls to the same tool between them. Two tools are never paired."""
    columns = [([key(step) for step in left], [key(step) for step in right]) for key in (_whole_call, _tool)]
    pairs = []
    for one, other in _match(range(len(left)), range(len(right)), columns):
        if one is None or other is None:
            pairs.append(Pair(one, other))
        else:
            paths = differing_paths(left[one].arguments, right[other].arguments)
            pairs.append(Pair(one, other, paths, left[one].result != right[other].result))
    return Alignment(pairs)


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


def _tool(step: Step) -> Hashable:
    return step.tool


def _match(
    left: range, right: range, columns: list[tuple[list[Hashable], list[Hashable]]]
) -> Iterator[tuple[int | None, int | None]]:
    if not columns or not left or not right:
        yield from ((one, None) for one in left)
        yield from ((None, other) for other in right)
        return
    left_keys, right_keys = columns[0]
    # difflib takes the longest match wherever it is, which can part two runs earlier than they really part.
    common = 0
    while common < min(len(left), len(right)) and left_keys[left[common]] == right_keys[right[common]]:
        yield left[common], right[common]
        common += 1
    left, right = left[common:], right[common:]
    matcher = BoundedMatcher(left_keys[left.start : left.stop], right_keys[right.start : right.stop])
    for tag, left_start, left_end, right_start, right_end in matcher.get_opcodes():
        ones, others = left[left_start:left_end], right[right_start:right_end]
        yield from zip(ones, others, strict=True) if tag == "equal" else _match(ones, others, columns[1:])


def _changes(left: Any, right: Any, path: tuple[str | int, ...]) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(left, dict) and isinstance(right, dict):
        for key in left | right:
            yield from _changes(left.get(key, ABSENT), right.get(key, ABSENT), (*path, key))
    elif isinstance(left, list) and isinstance(right, list):
        for at, (one, other) in enumerate(zip_longest(left, right, fillvalue=ABSENT)):
            yield from _changes(one, other, (*path, at))
    elif not same_values(left, right):
        yield field_path(path), left, right
