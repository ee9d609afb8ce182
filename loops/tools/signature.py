"""A typed function's schema and validator."""

import dataclasses
import inspect
import math
import typing
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, Protocol

from pydantic import BaseModel, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema, to_jsonable_python

from loops.core import jsontext, schemas
from loops.core.arguments import ArgumentError, field_path
from loops.core.schemas import Schema
from loops.tools.contract import Context
from loops.tools.validation import MAX_PROBLEMS, SchemaCheck

_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
# pydantic enforces these itself, with its own regular expressions and better messages.
_LEFT_TO_PYDANTIC = (*_BOUNDS.values(), "multipleOf", "pattern", "minLength", "maxLength", "minItems", "maxItems")


@dataclasses.dataclass(frozen=True)
class Arguments:
    keywords: dict[str, Any]  # What the function is called with.
    final: dict[str, Any]  # The JSON that was given, with the defaults filled in.


class Signature(Protocol):
    schema: Schema

    def bind(self, given: dict[str, Any]) -> Arguments:
        """Raises ArgumentError."""


class FunctionSignature:
    """The schema refuses whatever would need coercing; only then does pydantic build the function's values."""

    def __init__(self, function: Callable[..., Any], descriptions: Mapping[str, str]) -> None:
        # Fields go by alias, so that a parameter may be called `schema`, `json` or `model_config`.
        self._names: dict[str, str] = {}
        fields: dict[str, Any] = {}
        hints = _type_hints(function)
        for name, parameter in inspect.signature(function).parameters.items():
            if name == context_parameter(function):
                continue
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"parameter {name!r} must be one that can be passed by name")
            if name not in hints:
                raise TypeError(f"parameter {name!r} has no type annotation")
            key = f"field_{len(fields)}"
            self._names[key] = name
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[key] = (typing.Annotated[hints[name], Field(alias=name)], default)
        try:
            self._model = create_model("Arguments", **fields)
            schema = self._model.model_json_schema(schema_generator=_ExactNumbers)
        except PydanticUserError as error:
            raise TypeError(f"a parameter's type has no JSON form: {error.message.splitlines()[0]}") from None
        self.schema: Schema = schemas.closed(schemas.without(exact_json(schema), "title"))
        for name, described in self.schema["properties"].items():
            if descriptions.get(name):
                described.setdefault("description", descriptions[name])
        self._check_shape = SchemaCheck(schemas.without(self.schema, *_LEFT_TO_PYDANTIC))

    def bind(self, given: dict[str, Any]) -> Arguments:
        self._check_shape(given)
        try:
            built = self._model.model_validate(given)
        except ValidationError as error:
            problems = error.errors(include_input=False)[:MAX_PROBLEMS]
            raise ArgumentError(*((field_path(problem["loc"]), problem["msg"]) for problem in problems)) from None
        keywords = {name: getattr(built, key) for key, name in self._names.items()}
        return Arguments(keywords, _with_defaults(given, built, ()))


def context_parameter(function: Callable[..., Any]) -> str | None:
    """The parameter that takes the Context: one so annotated, or called `ctx`. The model must never fill that one."""
    for name, parameter in inspect.signature(function).parameters.items():
        annotation = parameter.annotation
        if isinstance(annotation, str):
            annotation = Context if annotation.split("|")[0].strip().rpartition(".")[2] == "Context" else annotation
        if annotation in (Context, Context | None) or name == "ctx":
            return name
    return None


def exact_json(value: Any) -> Any:
    """Any value that pydantic knows as plain JSON data, in which every fraction is a Decimal."""
    if isinstance(value, BaseModel):
        value = value.model_dump(by_alias=True)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = dataclasses.asdict(value)
    if isinstance(value, dict):
        return {str(to_jsonable_python(key)): exact_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [exact_json(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(exact_json, value), key=jsontext.dumps)
    if isinstance(value, Decimal | float):
        return Decimal(str(value))
    return to_jsonable_python(value)


def _type_hints(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        return typing.get_type_hints(function, include_extras=True)
    except NameError as error:
        raise TypeError(f"an annotation cannot be resolved: {error}") from None


def _with_defaults(given: Any, built: Any, path: tuple[str | int, ...]) -> Any:
    """What was given stays as it was written, so that validating it again gives the same values again."""
    if isinstance(built, float) and not math.isfinite(built):
        raise ArgumentError((field_path(path), "is too large for a floating-point number"))
    if isinstance(given, list) and isinstance(built, list | tuple) and len(given) == len(built):
        return [_with_defaults(*pair, (*path, i)) for i, pair in enumerate(zip(given, built, strict=True))]
    if not isinstance(given, dict):
        return given
    if isinstance(built, BaseModel):
        fields = type(built).model_fields.items()
        built = {f.validation_alias if isinstance(f.validation_alias, str) else n: getattr(built, n) for n, f in fields}
    elif dataclasses.is_dataclass(built):
        built = {f.name: getattr(built, f.name) for f in dataclasses.fields(built) if f.init}
    elif isinstance(built, dict):
        built = {key: built.get(key) for key in given}
    else:
        return given
    filled = {k: _with_defaults(given[k], v, (*path, k)) if k in given else exact_json(v) for k, v in built.items()}
    return filled | {key: value for key, value in given.items() if key not in filled}


class _ExactNumbers(GenerateJsonSchema):
    """Advertises a Decimal as a number, where pydantic would also offer a string."""

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> Schema:
        rules: Mapping[str, Any] = schema
        keywords = {**_BOUNDS, "multiple_of": "multipleOf"}
        return {"type": "number"} | {word: rules[rule] for rule, word in keywords.items() if rule in rules}

    def encode_default(self, dft: Any) -> Any:
        return exact_json(dft)
