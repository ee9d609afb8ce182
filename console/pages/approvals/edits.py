"""Compare two versions of a write's arguments, and list the fields that an edit changed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from console.pages.approvals.fields import ABSENT, label_of
from loops.core import jsontext
from loops.core.bounded_matcher import BoundedMatcher
from loops.core.masking import HIDDEN, Mask

_PROSE_FROM = 80  # Characters.
_MOST_ROW_PAIRS = 2500  # Past this, changed rows are paired in order, since comparing them all takes too long.


@dataclass(frozen=True)
class Change:
    label: str
    before: str | None  # None: it was added.
    after: str | None  # None: it was removed.

    @property
    def passages(self) -> list[tuple[str, str, str]]:
        """Split a long text, in which a change is hard to spot, into triples of what stayed, went and came."""
        if self.before is None or self.after is None or min(len(self.before), len(self.after)) < _PROSE_FROM:
            return []
        old, new = (re.findall(r"\S+\s*|\s+", text) for text in (self.before, self.after))
        return [
            ("".join(old[a:b]), "", "") if tag == "equal" else ("", "".join(old[a:b]), "".join(new[c:d]))
            for tag, a, b, c, d in BoundedMatcher(old, new).get_opcodes()
        ]


def changes_between(before: str, after: str, mask: Mask) -> list[Change]:
    """List the changes between two JSON texts of arguments.

    A hidden value that changed is listed too, although both sides then read the same.
    """
    if not (before and after):  # Erased.
        return []
    return list(_changes(jsontext.loads(before), jsontext.loads(after), (), mask))


def _changes(old: Any, new: Any, path: tuple[str | int, ...], mask: Mask) -> Iterator[Change]:
    if _identity(old) == _identity(new):
        return
    is_hidden = mask.hides_path(path, old) or mask.hides_path(path, new)
    if isinstance(old, dict) and isinstance(new, dict) and not is_hidden:
        for key in old | new:
            yield from _changes(old.get(key, ABSENT), new.get(key, ABSENT), (*path, key), mask)
    elif isinstance(old, list) and isinstance(new, list) and not is_hidden:
        for index, old_row, new_row in sorted(_paired_rows(old, new), key=lambda row: (row[2] is not ABSENT, row[0])):
            yield from _changes(old_row, new_row, (*path, index), mask)
    else:
        yield _change(old, new, path, mask, is_hidden)


def _change(old: Any, new: Any, path: tuple[str | int, ...], mask: Mask, is_hidden: bool) -> Change:
    steps = [f"Row {step + 1}" if isinstance(step, int) else label_of(mask.text(step)) for step in path]
    if new is ABSENT and isinstance(path[-1], int):
        steps[-1] = f"Former {steps[-1].lower()}"

    def masked(value: Any) -> Any:
        if value is ABSENT:
            return ABSENT
        return HIDDEN if is_hidden else mask.value(value)

    before, after = masked(old), masked(new)
    # Values such as 1 and "1" read the same in plain words, so they are written as JSON.
    read_alike = before != after and _plain(before) == _plain(after)
    write = jsontext.dumps if read_alike else _plain
    return Change(
        label=" › ".join(steps),
        before=None if before is ABSENT else write(before),
        after=None if after is ABSENT else write(after),
    )


def _paired_rows(old: list[Any], new: list[Any]) -> Iterator[tuple[int, Any, Any]]:
    """Pair each old row with its new version, so that taking out the first row does not change all the others.

    Yields (index, old row, new row). The index is the row's in the new list, or in the old one if the row was removed.
    """
    matcher = BoundedMatcher(list(map(_identity, old)), list(map(_identity, new)))
    for _, a, b, c, d in matcher.get_opcodes():
        went, came = list(range(a, b)), list(range(c, d))
        # Where rows went or came beside one that was changed, it is the one most like its other version.
        while went and came and len(went) != len(came) and len(went) * len(came) <= _MOST_ROW_PAIRS:
            i, j = max(((i, j) for i in went for j in came), key=lambda at: _likeness(old[at[0]], new[at[1]]))
            went.remove(i)
            came.remove(j)
            yield j, old[i], new[j]
        for old_index, new_index in zip_longest(went, came):
            if new_index is None:
                yield old_index, old[old_index], ABSENT
            elif old_index is None:
                yield new_index, ABSENT, new[new_index]
            else:
                yield new_index, old[old_index], new[new_index]


def _likeness(old: Any, new: Any) -> int:
    """Count the fields that two rows have in common."""
    both = isinstance(old, dict) and isinstance(new, dict)
    return sum(key in new and value == new[key] for key, value in old.items()) if both else 0


def _identity(value: Any) -> Any:
    """Return a hashable stand-in by which values are compared: 600 equals 600.00, but 1 does not equal true."""
    if isinstance(value, dict):
        return frozenset((key, _identity(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_identity, value))
    return isinstance(value, bool), value


def _plain(value: Any, inside: bool = False) -> str:
    match value:
        case dict() if value:
            text = ", ".join(f"{label_of(key)}: {_plain(item, True)}" for key, item in value.items())
        case list() if value:
            text = ", ".join(_plain(item, True) for item in value)
        case bool():
            return "Yes" if value else "No"
        case None:
            return "(no value)"
        case _ if value is ABSENT or value in ("", [], {}):
            return "(empty)"
        case _:
            return value if isinstance(value, str) else jsontext.dumps(value)
    return f"({text})" if inside else text
