"""Lay out the edit form: choose a control for each part of a tool's schema and of the stored arguments."""

from typing import Any

from console.pages.approvals.fields import ABSENT, Field, kind_of, label_of
from loops.core.masking import HIDDEN, Mask
from loops.core.schemas import Schema

_NULL = {"type": "null"}
_DEEPEST_ABSENT = 3


class Layout:
    """Builds the fields of one form. If `rows` is false, each list is one box of JSON."""

    def __init__(self, root: Schema, subject: str | None, mask: Mask, *, rows: bool) -> None:
        self._root = root
        self._subject = subject
        self._mask = mask
        self._rows = rows

    def fields(self, schema: Schema, given: Any, path: tuple[str, ...] = (), absent: tuple = ()) -> list[Field]:
        """Build an object's fields. `absent` holds the schemas of the enclosing objects that have no value yet."""
        values = given if isinstance(given, dict) else {}
        properties = schema.get("properties", {})
        required = schema.get("required", ())
        # A key that is itself sensitive would show in its control's name. It gets no control, and is kept.
        keys = [*properties, *(key for key in values if key not in properties and self._mask.text(key) == key)]
        return [
            self._field(properties.get(key), values.get(key, ABSENT), (*path, key), key in required, absent)
            for key in keys
        ]

    def rows(self, of: Field, names: list[str]) -> list[Field]:
        stored = stored_rows(of)
        rows = [self._field(of.schema["items"], stored.get(name, ABSENT), (*of.path, name), True, ()) for name in names]
        for number, row in enumerate(rows, 1):
            row.is_row = True
            row.label = f"Row {number}"
        return rows

    def _field(self, declared: Any, value: Any, path: tuple[str, ...], required: bool, absent: tuple) -> Field:
        schema, nullable = self._resolve(declared)
        kind = kind_of(schema, value)
        locked = path == (self._subject,)
        # A schema may refer to itself, so what is absent cannot be laid out to its end.
        endless = kind == "group" and (schema["properties"] in absent or len(absent) >= _DEEPEST_ABSENT)
        whole = (locked and kind in ("group", "list")) or (kind == "list" and not self._rows)
        if endless or whole or (value is None and not nullable):
            kind = "json"
        masked = self._masked(value, path)
        field = Field(path, label_of(path[-1]), kind, schema, value, masked, nullable, required, locked)
        if kind == "group":
            inside = () if isinstance(value, dict) else (*absent, schema["properties"])
            field.children = self.fields(schema, value, path, inside)
        elif kind == "list":
            field.children = self.rows(field, list(stored_rows(field)))
        return field

    def _masked(self, value: Any, path: tuple[str, ...]) -> Any:
        if value is ABSENT or value is None:
            return value
        return HIDDEN if self._mask.hides_path(path, value) else self._mask.value(value)

    def _resolve(self, declared: Any) -> tuple[Schema, bool]:
        """Follow a schema's reference and take off its "or null". Returns it, and whether it allows null."""
        schema = self._follow(declared)
        branches, types = schema.get("anyOf", []), schema.get("type")
        if _NULL in branches:
            others = [branch for branch in branches if branch != _NULL]
            if len(others) == 1:
                schema = self._follow(others[0]) | schema
            return schema, True
        if isinstance(types, list) and "null" in types:
            others = [name for name in types if name != "null"]
            if len(others) == 1:
                schema = schema | {"type": others[0]}
            return schema, True
        return schema, None in schema.get("enum", ())

    def _follow(self, schema: Any) -> Schema:
        if not isinstance(schema, dict):
            return {}
        section, _, name = schema.get("$ref", "").removeprefix("#/").partition("/")
        target = self._root.get(section, {}).get(name) if section in ("$defs", "definitions") else None
        return target | schema if isinstance(target, dict) else schema


def stored_rows(field: Field) -> dict[str, Any]:
    """Return a list's stored rows by name.

    A row keeps its name when others are removed, so a hidden value never passes to another row.
    """
    return {str(index): item for index, item in enumerate(field.value)} if isinstance(field.value, list) else {}
