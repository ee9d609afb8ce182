"""The form in which an approver edits a write's arguments. `layout` turns the tool's JSON Schema and the stored
arguments into a tree of `Field`s. This module feeds a posted form into that tree, reads the arguments back out of it,
and puts each error beside its field.

It is not a Django form, because of one rule: what nobody touched keeps its exact stored value. That holds for numbers,
for line endings and for masked values, which the browser never receives. So each field remembers whether it was typed
in, and only those that were are parsed.
"""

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

# Django refuses a form of over 1,000 fields, so a form has two limits below that.
MOST_FIELDS_AS_ROWS = 500  # Past this, each list is one box of JSON.
MOST_FIELDS = 800  # Past this, no row can be added.
_MOST_PASSES = 10
_NEW_ROW = re.compile(rf"{NEW}[0-9]{{1,3}}")


class EditForm:
    def __init__(self, schema: Schema, arguments: str, subject: str | None, mask: Mask) -> None:
        self._schema = schema
        self._mask = mask
        self._arguments = jsontext.loads(arguments)
        self._focus = ""  # The name of the row that was just added, or of the list that just lost one.
        for rows in (True, False):
            self._layout = Layout(schema, subject, mask, rows=rows)
            self.fields = self._layout.fields(schema, self._arguments)
            if self._size() <= MOST_FIELDS_AS_ROWS:
                break

    def walk(self) -> Iterator[Field]:
        return (inner for field in self.fields for inner in field.walk())

    def take(self, posted: Mapping[str, Any]) -> None:
        """Take in a posted form.

        A field that was not posted stays untouched. The value of `add` names a list that gains a row, and that of
        `remove` names a row to take out.
        """
        for field in self.walk():
            if field.kind == "list":
                self._take_rows(field, posted)
            elif field.name in posted:
                field.take(posted[field.name])

    def take_changes_of(self, other: "EditForm") -> list[str]:
        """Copy into this form what was typed in `other`, which may show an earlier version.

        Changes inside a list that a colleague has changed meanwhile are left out, because a row's name may no longer
        mean the same row. Returns the labels of those lists.
        """
        values = {field.name: field.value for field in self.walk()}
        changed_lists = [f for f in other.walk() if f.kind == "list" and values.get(f.name, ABSENT) != f.value]
        left_out = {inner.name for field in changed_lists for inner in field.walk()} & other.touched.keys()
        self.take({name: typed for name, typed in other.touched.items() if name not in left_out})
        self._focus = other._focus
        return [field.label for field in changed_lists if any(inner.name in left_out for inner in field.walk())]

    @property
    def touched(self) -> dict[str, str]:
        return {field.name: field.typed for field in self.walk() if field.typed is not None}

    @property
    def may_grow(self) -> bool:
        return self._size() < MOST_FIELDS

    @property
    def first(self) -> Field | None:
        """Where the cursor starts: at the first error, where a row came or went, or at the first open field."""
        candidates = self.walk()
        for field in self.walk():
            if field.error or field.name == self._focus:
                if field.kind == "list":
                    return field
                candidates = field.walk()
                break
        return next((field for field in candidates if field.is_control and not field.locked), None)

    @property
    def errors(self) -> list[tuple[str, Field]]:
        """Each field at fault, under a title that says which list and row it is in."""
        return [(title, field) for title, field in _titled(self.fields) if field.error]

    @property
    def as_typed(self) -> str:
        """What was typed, as plain text, for someone whose changes can no longer be saved."""
        typed = ((title, field) for title, field in _titled(self.fields) if field.typed is not None)
        return "\n".join(f"{title}: {field.typed}" for title, field in typed if field.is_control)

    def arguments(self) -> str:
        """Return the edited arguments as JSON text. Raises Invalid if a field cannot be read."""
        arguments = self._read()
        if errors := {title: field.error for title, field in self.errors}:
            raise Invalid("Some of what was typed cannot be read.", fields=errors)
        return jsontext.dumps(arguments)

    def mark_errors(self, bind: Callable[[str], object]) -> bool:
        """Put every error beside its field, so that all can be corrected at once. Returns whether there is one.

        A tool stops at the first stage of its validation that fails. So it is asked again, with the stored values in
        place of those at fault, until it finds nothing new.
        """
        with suppress(ArgumentError):  # `bind` raises it again.
            problems = SchemaCheck(self._schema).problems(parse_arguments(jsontext.dumps(self._read())), MOST_FIELDS)
            self._place((field_path(problem.path), error_wording.of_problem(problem)) for problem in problems)
        for _ in range(_MOST_PASSES):
            try:
                bind(jsontext.dumps(self._read(skip_errors=True)))
            except ArgumentError as error:
                if self.place(error.problems):
                    continue
            break
        return bool(self.errors)

    def mark_refusal(self, message: str) -> None:
        """Put a hook's refusal beside the changed field that it is about, if that can be told.

        A hook does not say which argument it means. It is taken to be the only one that was changed, or else the only
        changed one that the message names, or else the only changed number.
        """
        changed = [field for field in self.walk() if field.is_control and field.typed is not None]
        named = [field for field in changed if re.search(rf"\b{re.escape(field.label)}\b", message, re.IGNORECASE)]
        numbers = [field for field in changed if field.kind in ("number", "integer")]
        for candidates in (changed, named, numbers):
            if len(candidates) == 1:
                candidates[0].error = message
                return

    def place(self, problems: Iterable[tuple[str, str]]) -> bool:
        """Put the problems that the tool's validator found beside their fields. Returns whether one is new."""
        worded = []
        for path, rule in problems:
            owner = self._owner(path)
            # A field that already has an error was validated with its stored value, not with what was typed.
            if owner and not owner.has_errors:
                worded.append((path, error_wording.of_rule(rule)))
        return self._place(worded)

    def _place(self, problems: Iterable[tuple[str, str]]) -> bool:
        found: dict[str, list[str]] = defaultdict(list)
        for path, words in problems:
            owner = self._owner(path)
            if owner and not owner.error:
                found[owner.name].append(_located(owner, path, words))
        for field in self.walk():
            if field.name in found:
                field.error = self._mask.text(" ".join(dict.fromkeys(found[field.name])))
        return bool(found)

    def _owner(self, path: str) -> Field | None:
        """Return the innermost field that holds the value at this path."""
        around = [f for f in self.walk() if f.place and f"{path}.".startswith(f"{field_path(f.place)}.")]
        return around[-1] if around else None

    def _read(self, skip_errors: bool = False) -> dict[str, Any]:
        for field in self.walk():
            field.place = None
        return _read_group(self.fields, self._arguments, (), skip_errors)

    def _size(self) -> int:
        return sum(1 for _ in self.walk())

    def _take_rows(self, field: Field, posted: Mapping[str, Any]) -> None:
        """Give a list the rows that the posted form names, after adding or removing the one that was asked for."""
        stored = stored_rows(field)
        given = dict.fromkeys(posted.get(field.name, field.row_names).split(","))
        names = [name for name in given if name in stored or _NEW_ROW.fullmatch(name)]
        of_list, _, removed = posted.get("remove", "").rpartition(".")
        if of_list == field.name and removed in names:
            names.remove(removed)
            self._focus = field.name
        if posted.get("add") == field.name and self.may_grow:
            new_names = (f"{NEW}{number}" for number in count(1))
            names.append(next(name for name in new_names if name not in given))
            self._focus = f"{field.name}.{names[-1]}"
        if names != list(stored):
            field.children = self._layout.rows(field, names)
            field.typed = ",".join(names)
            if self._size() > 2 * MOST_FIELDS:
                raise Invalid("The form has more rows than it can hold.")


def _read_group(fields: list[Field], given: dict[str, Any], at: tuple, skip_errors: bool) -> dict[str, Any]:
    values = given | {field.path[-1]: _read(field, (*at, field.path[-1]), skip_errors) for field in fields}
    return {key: value for key, value in values.items() if value is not ABSENT}


def _read(field: Field, at: tuple, skip_errors: bool) -> Any:
    """Return a field's value, and note that it stands `at` that path of the arguments.

    With `skip_errors`, a field that has an error gives its stored value, and a new row that holds an error is left out.
    """
    field.place = at
    if field.is_control:
        try:
            return field.value if skip_errors and field.error else field.read()
        except Unreadable as error:
            field.error = str(error)
            return ABSENT
    if field.kind == "list":
        rows = [row for row in field.children if not (skip_errors and row.is_new_row and row.has_errors)]
        values = [_read_row(row, (*at, index), skip_errors) for index, row in enumerate(rows)]
        return values if values or isinstance(field.value, list) else field.value
    if field.typed and field.is_removable:  # Its box is ticked.
        return None
    if isinstance(field.value, dict):
        return _read_group(field.children, field.value, at, skip_errors)
    return _read_group(field.children, {}, at, skip_errors) or field.value


def _read_row(row: Field, at: tuple, skip_errors: bool) -> Any:
    value = _read(row, at, skip_errors)
    if value is not ABSENT:
        return value
    if row.kind == "group":
        return {}
    if row.kind == "list":
        return []
    if not row.nullable and not row.error:
        row.error = "Fill this row in, or remove it."
    return None


def _titled(fields: list[Field], above: str = "") -> Iterator[tuple[str, Field]]:
    for field in fields:
        yield above + field.label, field
        yield from _titled(field.children, f"{above}{field.label} › ")


def _located(owner: Field, path: str, words: str) -> str:
    """Return an error's words. For a box of JSON, they begin with the place inside it that is at fault."""
    inside = path.removeprefix(field_path(owner.place or ())).split(".")[1:] if owner.kind == "json" else []
    steps = [f"Row {int(step) + 1}" if step.isdecimal() else label_of(step) for step in inside]
    return f"{' › '.join(steps)}: {words}" if steps else words
