"""The edit form, built from a tool's schema. What nobody touched keeps its exact value."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import count
from typing import Any

from console.pages.approvals import error_wording
from console.pages.approvals.fields import ABSENT, NEW, Field, Unreadable, label_of
from console.pages.approvals.layout import Layout, stored_rows
from loops.actions.errors import Invalid
from loops.core import jsontext
from loops.core.arguments import ArgumentError, field_path, parse_arguments
from loops.core.masking import Mask
from loops.core.schemas import Schema
from loops.tools.validation import SchemaCheck

# Django refuses a form of over 1,000 fields. Past the first number lists are JSON, and past the second none grows.
MOST_FIELDS_AS_ROWS, MOST_FIELDS = 500, 800
_MOST_PASSES = 10
_NEW_ROW = re.compile(rf"{NEW}[0-9]{{1,3}}")


class EditForm:
    def __init__(self, schema: Schema, arguments: str, subject: str | None, mask: Mask) -> None:
        self._schema, self._mask, self._arguments = schema, mask, jsontext.loads(arguments)
        self._focus = ""  # The name of the row that was just added, or of the list that just lost one.
        for rows in (True, False):
            self._layout = Layout(schema, subject, mask, rows=rows)
            self.fields = self._layout.fields(schema, self._arguments)
            if self._size() <= MOST_FIELDS_AS_ROWS:
                break

    def walk(self) -> Iterator[Field]:
        return (inner for field in self.fields for inner in field.walk())

    def take(self, posted: Mapping[str, Any]) -> None:
        """A field that was not posted is untouched. `add` names a list, and `remove` a row."""
        for field in self.walk():
            if field.kind == "list":
                self._take_rows(field, posted)
            elif field.name in posted:
                field.take(posted[field.name])

    def take_changes_of(self, other: "EditForm") -> list[str]:
        """Lay over this form what was typed in one that may show an earlier version. Returns the lists left out:
        where a colleague changed a list, a row's name may no longer mean the same row."""
        values = {field.name: field.value for field in self.walk()}
        moved = [f for f in other.walk() if f.kind == "list" and values.get(f.name, ABSENT) != f.value]
        left_out = {inner.name for field in moved for inner in field.walk()} & other.touched.keys()
        self.take({name: typed for name, typed in other.touched.items() if name not in left_out})
        self._focus = other._focus
        return [field.label for field in moved if any(inner.name in left_out for inner in field.walk())]

    @property
    def touched(self) -> dict[str, str]:
        return {field.name: field.typed for field in self.walk() if field.typed is not None}

    @property
    def may_grow(self) -> bool:
        return self._size() < MOST_FIELDS

    @property
    def first(self) -> Field | None:
        """Where the cursor starts: at the first error, where a row came or went, or at the first open field."""
        start = next((field for field in self.walk() if field.error or field.name == self._focus), None)
        if start and start.kind == "list":
            return start
        return next((f for f in (start.walk() if start else self.walk()) if f.is_control and not f.locked), None)

    @property
    def errors(self) -> list[tuple[str, Field]]:
        """Each field at fault, under a title that says which list and row it is in."""
        return [(title, field) for title, field in _titled(self.fields) if field.error]

    @property
    def as_typed(self) -> str:
        """For someone whose changes can no longer be saved."""
        typed = ((title, field) for title, field in _titled(self.fields) if field.typed is not None)
        return "\n".join(f"{title}: {field.typed}" for title, field in typed if field.is_control)

    def arguments(self) -> str:
        """JSON text for `decisions.edit`. Raises Invalid."""
        arguments = self._read()
        if errors := {title: field.error for title, field in self.errors}:
            raise Invalid("Some of what was typed cannot be read.", fields=errors)
        return jsontext.dumps(arguments)

    def mark_errors(self, bind: Callable[[str], object]) -> bool:
        """Put every error by its field, at once. True if there is one.

        A tool stops at the first stage of its validation that fails. So it is asked again, with the stored values in
        place of those at fault, until it finds nothing new.
        """
        with suppress(ArgumentError):  # `bind` raises it again.
            problems = SchemaCheck(self._schema).problems(parse_arguments(jsontext.dumps(self._read())), MOST_FIELDS)
            self._place((field_path(problem.path), error_wording.of_problem(problem)) for problem in problems)
        for _ in range(_MOST_PASSES):
            try:
                bind(jsontext.dumps(self._read(sound=True)))
            except ArgumentError as error:
                if self.place(error.problems):
                    continue
            break
        return bool(self.errors)

    def place(self, problems: Iterable[tuple[str, str]]) -> bool:
        """Put the validator's problems by their fields. True if one is new."""
        said = [(path, error_wording.of_rule(rule)) for path, rule in problems]
        # Where a stored value stood in for a typed one, the verdict is not on what was typed.
        return self._place((path, words) for path, words in said if (f := self._owner(path)) and not f.has_errors)

    def _place(self, problems: Iterable[tuple[str, str]]) -> bool:
        found: dict[str, list[str]] = defaultdict(list)
        for path, words in problems:
            if (owner := self._owner(path)) and not owner.error:
                found[owner.name].append(_located(owner, path, words))
        for field in self.walk():
            if field.name in found:
                field.error = self._mask.text(" ".join(dict.fromkeys(found[field.name])))
        return bool(found)

    def _owner(self, path: str) -> Field | None:
        around = [f for f in self.walk() if f.place and f"{path}.".startswith(f"{field_path(f.place)}.")]
        return around[-1] if around else None

    def _read(self, sound: bool = False) -> dict[str, Any]:
        for field in self.walk():
            field.place = None
        return _read_group(self.fields, self._arguments, (), sound)

    def _size(self) -> int:
        return sum(1 for _ in self.walk())

    def _take_rows(self, field: Field, posted: Mapping[str, Any]) -> None:
        stored = stored_rows(field)
        given = dict.fromkeys(posted.get(field.name, field.row_names).split(","))
        names = [name for name in given if name in stored or _NEW_ROW.fullmatch(name)]
        of_list, _, removed = posted.get("remove", "").rpartition(".")
        if of_list == field.name and removed in names:
            names.remove(removed)
            self._focus = field.name
        if posted.get("add") == field.name and self.may_grow:
            names.append(next(name for number in count(1) if (name := f"{NEW}{number}") not in given))
            self._focus = f"{field.name}.{names[-1]}"
        if names != list(stored):
            field.children, field.typed = self._layout.rows(field, names), ",".join(names)
            if self._size() > 2 * MOST_FIELDS:
                raise Invalid("The form has more rows than it can hold.")


def _read_group(fields: list[Field], given: dict[str, Any], at: tuple, sound: bool) -> dict[str, Any]:
    values = given | {field.path[-1]: _read(field, (*at, field.path[-1]), sound) for field in fields}
    return {key: value for key, value in values.items() if value is not ABSENT}


def _read(field: Field, at: tuple, sound: bool) -> Any:
    """With `sound`, a field at fault gives its stored value, and a new row that holds one is left out."""
    field.place = at
    if field.is_control:
        try:
            return field.value if sound and field.error else field.read()
        except Unreadable as error:
            field.error = str(error)
            return ABSENT
    if field.kind == "list":
        rows = [row for row in field.children if not (sound and row.is_new_row and row.has_errors)]
        values = [_read_row(row, (*at, index), sound) for index, row in enumerate(rows)]
        return values if values or isinstance(field.value, list) else field.value
    if field.typed and field.is_removable:  # Its box is ticked.
        return None
    if isinstance(field.value, dict):
        return _read_group(field.children, field.value, at, sound)
    return _read_group(field.children, {}, at, sound) or field.value


def _read_row(row: Field, at: tuple, sound: bool) -> Any:
    if (value := _read(row, at, sound)) is not ABSENT:
        return value
    if row.is_control and not row.nullable:
        row.error = row.error or "Fill this row in, or remove it."
    return None if row.is_control else {} if row.kind == "group" else []


def _titled(fields: list[Field], above: str = "") -> Iterator[tuple[str, Field]]:
    for field in fields:
        yield above + field.label, field
        yield from _titled(field.children, f"{above}{field.label} › ")


def _located(owner: Field, path: str, words: str) -> str:
    """Inside a box of JSON, say where."""
    inside = path.removeprefix(field_path(owner.place or ())).split(".")[1:] if owner.kind == "json" else []
    steps = [f"Row {int(step) + 1}" if step.isdecimal() else label_of(step) for step in inside]
    return f"{' › '.join(steps)}: {words}" if steps else words
