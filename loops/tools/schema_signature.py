"""Hold arguments to a JSON Schema, an MCP server's or a user's, as strictly as to a function's types."""

import copy
from collections.abc import Collection
from decimal import Decimal
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, SchemaError
from jsonschema.validators import validator_for
from referencing.exceptions import Unresolvable

from loops.core import schemas
from loops.core.arguments import ArgumentError, field_path
from loops.core.jsontext import exact_json
from loops.core.schemas import Schema
from loops.tools.schema_parts import joined, with_targets
from loops.tools.signature import Arguments
from loops.tools.validation import SchemaCheck, is_pattern

_LARGEST_SAFE_INTEGER = 2**53
_PATTERNS = FormatChecker([])
_PATTERNS.checks("regex")(lambda value: not isinstance(value, str) or is_pattern(value))


def without_wording(schema: Schema) -> Schema:
    """Take the titles and descriptions out of a schema, which leaves only its rules."""
    return schemas.without(schema, "title", "description")


class SchemaSignature:
    """The signature of a tool that is declared by a JSON Schema.

    `supplied` names the arguments that our code fills in. The model is not shown them, and may not give them.
    """

    def __init__(self, declared: Schema, supplied: Collection[str] = ()) -> None:
        _require_valid(declared)
        whole: Schema = schemas.without(exact_json(declared), "title")
        own = with_targets(_without_arguments(_in_one_piece(whole), supplied), whole)
        strict = schemas.rewrite(own, _closed) | {"additionalProperties": False}
        self.schema: Schema = schemas.without(strict, "$schema")
        self._check_whole = SchemaCheck(whole)
        # Closing an object under `not` or `oneOf` can let more through, so the open form is checked too.
        self._checks = SchemaCheck(strict), SchemaCheck(own)
        self.defaults = {
            name: rules["default"]
            for name, rules in own["properties"].items()
            if isinstance(rules, dict) and "default" in rules and _fits(strict, name, rules["default"])
        }
        self.optional: set[str] = own["properties"].keys() - {*own["required"], *self.defaults}

    def bind(self, given: dict[str, Any]) -> Arguments:
        for check in self._checks:
            check(given)
        for_the_wire(given)  # This refuses now a number that could not be sent exactly later.
        final = given | {name: value for name, value in self.defaults.items() if name not in given}
        return Arguments(copy.deepcopy(final), final)

    def complete(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Check the arguments once the supplied ones are in, and return what to send. Raises ArgumentError."""
        exact = exact_json(arguments)
        self._check_whole(exact)
        return for_the_wire(exact)


def for_the_wire(value: Any, path: tuple[str | int, ...] = ()) -> Any:
    """Turn Decimals into floats, as MCP's SDKs and `json.loads` hold them. Refuse a number that this would change."""
    if isinstance(value, dict):
        return {key: for_the_wire(item, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [for_the_wire(item, (*path, index)) for index, item in enumerate(value)]
    rounded = isinstance(value, Decimal) and Decimal(repr(float(value))) != value
    if rounded or (isinstance(value, int) and abs(value) > _LARGEST_SAFE_INTEGER):
        raise ArgumentError((field_path(path), "cannot reach this tool exactly: use at most 15 digits"))
    return float(value) if isinstance(value, Decimal) else value


def _require_valid(schema: Schema) -> None:
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        raise ValueError("its schema must be that of an object, as a Chat Completions tool's 'parameters' is")
    try:
        validator: Any = validator_for(schema, Draft202012Validator)  # Its stubs lack `format_checker`.
        validator.check_schema(schema, format_checker=_PATTERNS)
    except SchemaError as error:
        raise ValueError(f"its schema is not valid JSON Schema: {error.message[:200]}") from None


def _in_one_piece(schema: Schema) -> Schema:
    try:
        schema = joined(schema)
    except RecursionError:
        raise ValueError("its schema is a part of itself") from None
    if "properties" not in schema and schema.keys() & {"$ref", "allOf", "anyOf", "oneOf"}:
        raise ValueError("its schema does not list its arguments under 'properties'")
    return schema


def _without_arguments(schema: Schema, names: Collection[str]) -> Schema:
    if unknown := set(names) - set(schema.get("properties", {})):
        raise ValueError(f"supply names {min(unknown)!r}, which is not one of its arguments")
    return schema | {
        "properties": {name: rules for name, rules in schema.get("properties", {}).items() if name not in names},
        "required": [name for name in schema.get("required", []) if name not in names],
    }


def _closed(node: Schema) -> Schema:
    """Make an object that lists fields refuse any others, unless the schema says what others it takes."""
    if node.get("type") == "object" and node.get("properties"):
        return {"additionalProperties": False} | node
    return node


def _fits(schema: Schema, name: str, default: Any) -> bool:
    """Whether a default is valid input. Servers often declare one that is not, and it is then left to them."""
    alone: Schema = {key: schema[key] for key in ("$schema", "$defs", "definitions", "properties") if key in schema}
    try:
        SchemaCheck(alone)({name: default})
        for_the_wire(default)
    except (ArgumentError, Unresolvable):
        return False
    return True
