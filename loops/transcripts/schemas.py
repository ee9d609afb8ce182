"""Check arguments against a schema from someone else's file, which may be broken, remote or ruinously slow.

So the validator is guarded. It fetches nothing, follows only so many references, and matches patterns in linear time.
A schema that cannot be used safely gives no finding.
"""

import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from decimal import Decimal
from functools import cache, lru_cache
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators
from jsonschema.exceptions import best_match
from pydantic_core import SchemaError, SchemaValidator, core_schema
from referencing import Registry

from loops.core.arguments import field_path

_MAX_REFERENCES = 20_000  # For one call. References that fan out can take exponential time.
_MAX_CACHED = 512
_LONGEST_WITH_VALUE = 200
_OF_A_VALUE = frozenset({"type", "description", "title", "default"})
_OF_AN_OBJECT = _OF_A_VALUE | {"properties", "required", "additionalProperties"}
_TYPES = {str: ("string",), int: ("integer", "number"), Decimal: ("number",), bool: ("boolean",)}
_references_left: ContextVar[Iterator[int]] = ContextVar("references_left")
_checkers: dict[str, "_Checker"] = {}


def violation(schema: Any, arguments: dict[str, Any]) -> str | None:
    """The field and the rule that the arguments break. None if there is none, or the schema is unusable."""
    if not isinstance(schema, dict) or _plainly_fits(schema, arguments):
        return None
    try:
        key = repr(schema)
        checker = _checkers.get(key)
        if checker is None:
            if len(_checkers) >= _MAX_CACHED:
                _checkers.clear()
            checker = _checkers[key] = _Checker(schema)
        return checker.violation(arguments)
    except Exception:  # A malformed schema can make the validator raise nearly anything.
        return None


def _plainly_fits(schema: dict[str, Any], arguments: dict[str, Any]) -> bool:
    """Whether the arguments are plain values of the right types. Most are, and seeing that spares the validator."""
    properties, required = schema.get("properties"), schema.get("required", [])
    if not (schema.keys() <= _OF_AN_OBJECT and type(properties) is dict and type(required) is list):
        return False
    for name, value in arguments.items():
        own = properties.get(name)
        if not (type(own) is dict and own.keys() <= _OF_A_VALUE and own.get("type") in _TYPES.get(type(value), ())):
            return False
    has_required = all(type(name) is str and name in arguments for name in required)
    return has_required and schema.get("type", "object") == "object"


class _Checker:
    def __init__(self, schema: dict[str, Any]) -> None:
        self.dialect = validators.validator_for(schema, default=Draft202012Validator)
        self.schema = _without_dialects(schema)
        # A registry of our own has no way to retrieve, so a remote $ref raises instead of being fetched.
        self.validator = _guarded(self.dialect)(self.schema, registry=Registry())
        self.is_sound: bool | None = None

    def violation(self, arguments: dict[str, Any]) -> str | None:
        _references_left.set(iter(range(_MAX_REFERENCES)))
        errors = list(islice(self.validator.iter_errors(arguments), 20))
        if not errors:
            return None
        if self.is_sound is None:  # Slow, so it waits until there is something to report.
            self.is_sound = self.dialect(self.dialect.META_SCHEMA).is_valid(self.schema)
        if not self.is_sound:
            return None
        error = best_match(errors)
        rule = error.message
        if len(rule) > _LONGEST_WITH_VALUE:  # A finding is cut to length, and a mask would not know half of a value.
            rule = rule.replace(repr(error.instance), "the value", 1)
        rule = re.sub(r"Decimal\('([^']*)'\)", r"\1", rule)
        return f"{field_path(error.absolute_path)}: {rule}" if error.absolute_path else rule


def _without_dialects(schema: Any) -> Any:
    """Copy a schema without `$schema`, which would switch to a validator that lacks our guards.

    `patternProperties` goes round the guard on patterns, so a dangerous pattern there raises ValueError.
    """
    if isinstance(schema, list):
        return [_without_dialects(member) for member in schema]
    if not isinstance(schema, dict):
        return schema
    plain = {key: _without_dialects(value) for key, value in schema.items() if key != "$schema"}
    if any(re.search(r"\)[*+{]", pattern) for pattern in plain.get("patternProperties", ())):
        raise ValueError("a repeated group can backtrack for ever")
    return plain


@cache
def _guarded(dialect: Any) -> Any:
    keywords = {name: _counted(check) for name, check in dialect.VALIDATORS.items() if name.lower().endswith("ref")}
    types = dialect.TYPE_CHECKER.redefine("integer", _is_integer)
    return validators.extend(dialect, {**keywords, "pattern": _pattern}, type_checker=types)


def _counted(follow: Callable[..., Any]) -> Callable[..., Any]:
    def counted(*arguments: Any) -> Any:
        if next(_references_left.get(), None) is None:
            raise ValueError("too many references")
        return follow(*arguments)

    return counted


def _is_integer(_: Any, value: Any) -> bool:
    return type(value) is int or (isinstance(value, Decimal) and value == value.to_integral_value())


def _pattern(_: Any, pattern: str, value: Any, schema: Any) -> Iterator[ValidationError]:
    if isinstance(value, str) and (matcher := _linear_matcher(pattern)) and not matcher.isinstance_python(value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


@lru_cache(_MAX_CACHED)
def _linear_matcher(pattern: str) -> SchemaValidator | None:
    """A matcher that never backtracks, which is Pydantic's. None for a pattern that needs to, such as a look-ahead."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern))
    except SchemaError:
        return None
