"""The edit form, built from a tool's schema. What nobody touched keeps its exact value."""

from collections.abc import Iterator, Mapping
from typing import Any

from console.pages.approvals.fields import ABSENT, Field, Unreadable, kind_of
from loops.actions.errors import Invalid
from loops.core import jsontext
from loops.core.arguments import field_path
from loops.core.masking import HIDDEN, Mask
from loops.core.schemas import Schema

_NULL = {"type": "null"}


class EditForm:
    def __init__(self, schema: Schema, arguments: str, subject: str | None, mask: Mask) -> None:
        self._root, self._subject, self._mask = schema, subject, mask
        self._arguments = jsontext.loads(arguments)
        self.fields = self._fields_of(schema, self._arguments, ())

    def take(self, posted: Mapping[str, Any]) -> None:
        """A field that was not posted is untouched."""
        for field in self.walk():
            if field.name in posted:
                field.take(posted[field.name])

    @property
    def touched(self) -> dict[str, str]:
        return {field.name: field.typed for field in self.walk() if field.typed is not None}

    @property
    def first(self) -> Field | None:
        """Where the cursor starts: at the first error, or else the first field that can be changed."""
        controls = [field for field in self.walk() if field.kind != "group" and not field.locked]
        return min(controls, key=lambda field: not field.error, default=None)

    def mark_errors(self) -> bool:
        """Put each error of typing by its field. True if there is one."""
        _read_group(self.fields, self._arguments)
        return any(field.error for field in self.walk())

    def arguments(self) -> str:
        """JSON text for `decisions.edit`. Raises Invalid."""
        if self.mark_errors():
            raise Invalid("Some of what was typed cannot be read.")
        return jsontext.dumps(_read_group(self.fields, self._arguments))

    def place(self, problems: Mapping[str, str]) -> bool:
        """Put the validator's problems by their fields. False if one belongs to no field."""
        placed = 0
        for path, rule in problems.items():
            owners = [field for field in self.walk() if f"{path}.".startswith(f"{field_path(field.path)}.")]
            if owners:
                inner = path.removeprefix(field_path(owners[-1].path)).lstrip(".")
                said = f"{inner}: {rule}" if inner else rule if rule[:1].isupper() else f"This {rule}"
                owners[-1].error = f"{owners[-1].error} {self._mask.text(said).rstrip('.')}.".lstrip()
                placed += 1
        return 0 < placed == len(problems)

    def walk(self, fields: list[Field] | None = None) -> Iterator[Field]:
        for field in self.fields if fields is None else fields:
            yield field
            yield from self.walk(field.children)

    def _fields_of(self, schema: Schema, given: Any, path: tuple[str, ...]) -> list[Field]:
        values, properties = given if isinstance(given, dict) else {}, schema.get("properties", {})
        required = schema.get("required", ())
        # A key that is itself sensitive would show in its control's name. It gets no control, and is kept.
        keys = [*properties, *(key for key in values if key not in properties and self._mask.text(key) == key)]
        return [
            self._field(properties.get(key), values.get(key, ABSENT), (*path, key), key in required, given is values)
            for key in keys
        ]

    def _field(self, declared: Any, value: Any, path: tuple[str, ...], required: bool, in_given: bool) -> Field:
        schema, nullable = self._resolve(declared)
        kind, locked = kind_of(schema, value), path == (self._subject,)
        # Only one level of what is absent is laid out, as a schema may refer to itself.
        if (kind == "group" and (locked or not in_given)) or (value is None and not nullable):
            kind = "json"
        label = path[-1].replace("_", " ").strip()
        label = label[:1].upper() + label[1:] or "(no name)"
        field = Field(path, label, kind, schema, value, self._masked(value, path), nullable, required, locked)
        if kind == "group":
            field.children = self._fields_of(schema, value, path)
        return field

    def _masked(self, value: Any, path: tuple[str, ...]) -> Any:
        if value is ABSENT or value is None:
            return value
        return HIDDEN if self._mask.fields.intersection(path) else self._mask.value(value)

    def _resolve(self, declared: Any) -> tuple[Schema, bool]:
        """The schema with its reference followed and "or null" taken off, and whether it had that."""
        schema = self._follow(declared)
        branches, types = schema.get("anyOf", []), schema.get("type")
        if _NULL in branches:
            others = [branch for branch in branches if branch != _NULL]
            return (self._follow(others[0]) | schema if len(others) == 1 else schema), True
        if isinstance(types, list) and "null" in types:
            others = [name for name in types if name != "null"]
            return (schema | {"type": others[0]} if len(others) == 1 else schema), True
        return schema, None in schema.get("enum", ())

    def _follow(self, schema: Any) -> Schema:
        if not isinstance(schema, dict):
            return {}
        section, _, name = schema.get("$ref", "").removeprefix("#/").partition("/")
        target = self._root.get(section, {}).get(name) if section in ("$defs", "definitions") else None
        return target | schema if isinstance(target, dict) else schema


def _read_group(fields: list[Field], given: dict[str, Any]) -> dict[str, Any]:
    values = given | {field.path[-1]: _read(field) for field in fields}
    return {key: value for key, value in values.items() if value is not ABSENT}


def _read(field: Field) -> Any:
    if field.kind != "group":
        try:
            return field.read()
        except Unreadable as error:
            field.error = str(error)
            return ABSENT
    if field.typed and field.is_removable:  # Its box is ticked.
        return None
    if isinstance(field.value, dict):
        return _read_group(field.children, field.value)
    return _read_group(field.children, {}) or field.value
