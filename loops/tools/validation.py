"""Check parsed arguments against a JSON Schema, and name the field and the rule without repeating the value."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from fractions import Fraction
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple

import regress
from jsonschema import Draft202012Validator, FormatChecker, ValidationError
from jsonschema.validators import extend, validator_for
from pydantic_core import SchemaError, SchemaValidator, core_schema
from referencing import Registry

from loops.core import jsontext
from loops.core.arguments import ArgumentError, field_path
from loops.core.schemas import Schema

MAX_PROBLEMS = 8

# Without these, pydantic would take a string of digits for a date.
_FORMATS = FormatChecker(["date", "uuid"])
_FORMATS.checks("date-time")(lambda value: not isinstance(value, str) or bool(re.match(r"\d{4}-\d\d-\d\d", value)))


class Problem(NamedTuple):
    path: tuple[str | int, ...]
    rule: str  # As the model is told it.
    keyword: str = ""
    limit: Any = None  # What the schema gives for that keyword.


class _UnionError(ValidationError):
    problems: list[Problem]


# Each branch of a union judges each value once, or recursive unions would take exponential time.
_judged: ContextVar[dict[tuple[int, int], list[Problem]]] = ContextVar("judged")


class SchemaCheck:
    def __init__(self, schema: Schema) -> None:
        dialect = _with_our_keywords(validator_for(schema, Draft202012Validator))
        # The empty registry keeps a $ref from ever being fetched.
        self._validator = dialect(schema, format_checker=_FORMATS, registry=Registry())

    def __call__(self, value: dict[str, Any]) -> None:
        if problems := self.problems(value):
            raise ArgumentError(*dict.fromkeys((field_path(problem.path), problem.rule) for problem in problems))

    def problems(self, value: dict[str, Any], most: int = MAX_PROBLEMS) -> list[Problem]:
        token = _judged.set({})
        try:
            return _problems(self._validator.iter_errors(value), most)
        finally:
            _judged.reset(token)


@cache
def _matcher(pattern: str) -> Callable[[str], object]:
    """Compile a schema's pattern, which is ECMAScript's, or Python's if it comes from a typed tool.

    Pydantic's engine is tried first, because it takes linear time on any text. Only a look-around or a back-reference
    needs another.
    """
    with suppress(SchemaError):
        return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
    with suppress(re.error):
        return re.compile(pattern).search
    return regress.Regex(pattern, "u").find


def is_pattern(text: str) -> bool:
    try:
        _matcher(text)
    except regress.RegressError:
        return False
    return True


@cache
def _with_our_keywords(dialect: Any) -> Any:
    ours = {
        "anyOf": _union,
        "oneOf": partial(_union, only_one=True),
        "multipleOf": _multiple,
        # These three apply patterns, all of which jsonschema would read as Python's.
        "pattern": _pattern,
        "patternProperties": _pattern_fields,
        "additionalProperties": _other_fields,
    }
    return extend(dialect, ours)


def _union(
    validator: Any, branches: list[Any], value: Any, _: Any, only_one: bool = False
) -> Iterator[ValidationError]:
    """Check `anyOf` or `oneOf`. If no branch fits, report the problems of the one that was most likely meant."""
    judged = _judged.get()
    for branch in branches:
        if (id(value), id(branch)) not in judged:
            judged[id(value), id(branch)] = _problems(validator.descend(value, branch))
    verdicts = [judged[id(value), id(branch)] for branch in branches]
    fitting = verdicts.count([])
    if fitting == 1 or (fitting and not only_one):
        return
    error = _UnionError("")
    if fitting:
        error.problems = [Problem((), "fits more than one choice")]
    else:
        error.problems = max(verdicts, key=_nearness)
    yield error


def _nearness(problems: list[Problem]) -> int:
    """Score how likely it is that a branch was meant. A wrong type or constant speaks against it, most at the top."""
    telling = (p for p in problems if p.keyword == "const" or (p.keyword == "type" and not p.path))
    return min((len(problem.path) for problem in telling), default=1000)


def _pattern(validator: Any, pattern: str, value: Any, _: Any) -> Iterator[ValidationError]:
    if isinstance(value, str) and not _matcher(pattern)(value):
        yield ValidationError("")


def _multiple(validator: Any, step: Any, value: Any, _: Any) -> Iterator[ValidationError]:
    """Check `multipleOf` with fractions, since Decimal's remainder raises once the quotient has over 28 digits."""
    if validator.is_type(value, "number") and Fraction(value) % Fraction(str(step)):
        yield ValidationError("")


def _pattern_fields(validator: Any, by_pattern: Schema, value: Any, _: Any) -> Iterator[ValidationError]:
    if not isinstance(value, dict):
        return
    for pattern, rules in by_pattern.items():
        for name in filter(_matcher(pattern), value):
            yield from validator.descend(value[name], rules, path=name)


def _other_fields(validator: Any, rules: Any, value: Any, schema: Schema) -> Iterator[ValidationError]:
    others = _unlisted(value, schema) if isinstance(value, dict) else []
    if rules is False and others:
        yield ValidationError("")
    elif rules:
        for name in others:
            yield from validator.descend(value[name], rules, path=name)


def _unlisted(value: dict[str, Any], schema: Schema) -> list[str]:
    listed, patterns = schema.get("properties", {}), schema.get("patternProperties", {})
    return [name for name in value if name not in listed and not any(_matcher(each)(name) for each in patterns)]


def _problems(errors: Iterable[ValidationError], most: int = MAX_PROBLEMS) -> list[Problem]:
    return list(islice((problem for error in errors for problem in _explain(error)), most))


def _explain(error: ValidationError) -> Iterator[Problem]:
    path, rule, value = tuple(error.path), error.validator_value, error.instance
    schema = error.schema if isinstance(error.schema, dict) else {}
    match error.validator:
        case _ if isinstance(error, _UnionError):
            yield from (problem._replace(path=path + problem.path) for problem in error.problems)
        case "required" if isinstance(rule, list) and isinstance(value, dict):
            yield from (Problem((*path, name), "is required") for name in rule if name not in value)
        case "additionalProperties" if isinstance(value, dict):
            yield from (Problem((*path, name[:80]), "is not a field of this tool") for name in _unlisted(value, schema))
        case "type":
            named = rule if isinstance(rule, str) else jsontext.dumps(rule)
            yield Problem(path, f"must be of type {named}", "type", rule)
        case "const":
            yield Problem(path, f"must be {jsontext.dumps(rule)}", "const", rule)
        case "enum":
            yield Problem(path, f"must be one of {jsontext.dumps(rule)}", "enum", rule)
        case keyword:
            yield Problem(path, f"breaks the rule {keyword}: {jsontext.dumps(rule)[:200]}", str(keyword), rule)
