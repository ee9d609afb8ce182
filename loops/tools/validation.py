"""Check parsed arguments against a JSON Schema, and name the field and the rule without repeating the value."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, ValidationError
from jsonschema.validators import validator_for
from referencing import Registry

from loops.core import jsontext
from loops.core.arguments import ArgumentError, field_path
from loops.core.schemas import Schema

MAX_PROBLEMS = 8

# Without these, pydantic would take a string of digits for a date.
_FORMATS = FormatChecker(["date"])
_FORMATS.checks("date-time", ValueError)(
    lambda value: not isinstance(value, str) or bool(datetime.fromisoformat(value))
)


class SchemaCheck:
    def __init__(self, schema: Schema) -> None:
        # The empty registry keeps a $ref from ever being fetched.
        self._validator = validator_for(schema, Draft202012Validator)(
            schema, format_checker=_FORMATS, registry=Registry()
        )

    def __call__(self, value: dict[str, Any]) -> None:
        problems = (problem for error in self._validator.iter_errors(value) for problem in _explain(error))
        if found := dict.fromkeys(islice(problems, MAX_PROBLEMS)):
            raise ArgumentError(*found)


def _explain(error: ValidationError) -> Iterator[tuple[str, str]]:
    path, rule, instance = list(error.absolute_path), error.validator_value, error.instance
    schema = error.schema if isinstance(error.schema, dict) else {}
    match error.validator:
        case "required" if isinstance(rule, list) and isinstance(instance, dict):
            yield from ((field_path([*path, name]), "is required") for name in rule if name not in instance)
        case "additionalProperties" if isinstance(instance, dict):
            extra = (name for name in instance if name not in schema.get("properties", {}))
            yield from ((field_path([*path, name[:80]]), "is not a field of this tool") for name in extra)
        case "type":
            yield field_path(path), f"must be of type {rule if isinstance(rule, str) else jsontext.dumps(rule)}"
        case "enum":
            yield field_path(path), f"must be one of {jsontext.dumps(rule)}"
        case "anyOf" | "oneOf" if error.context:
            # The deepest complaint comes from the branch that was meant.
            yield from _explain(max(error.context, key=lambda branch: len(branch.absolute_path)))
        case keyword:
            yield field_path(path), f"breaks the rule {keyword}: {jsontext.dumps(rule)[:200]}"
