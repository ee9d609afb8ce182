"""Make a JSON Schema from a function's types, and validate a call's arguments against them."""

import copy
import dataclasses
import inspect
import math
import re
import typing
from collections.abc import Callable, Mapping
from decimal import Decimal
from types import SimpleNamespace
from typing import Any, Protocol

from pydantic import (
    BaseModel,
    Field,
    PydanticUserError,
    RootModel,
    SecretBytes,
    SecretStr,
    ValidationError,
    create_model,
)
from pydantic.json_schema import GenerateJsonSchema, NoDefault
from pydantic_core import core_schema

from loops.core import schemas
from loops.core.arguments import ArgumentError, field_path
from loops.core.jsontext import exact_json
from loops.core.schemas import Schema
from loops.tools.contract import Context
from loops.tools.received import fields_by_alias
from loops.tools.validation import MAX_PROBLEMS, SchemaCheck

_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
# pydantic enforces these itself, exactly and with better messages.
_LEFT_TO_PYDANTIC = (*_BOUNDS.values(), "multipleOf", "minItems", "maxItems")
_TAKE_NO_DECIMAL = ("literal_error", "enum", "invalid-json-value")


@dataclasses.dataclass(frozen=True)
class Arguments:
    keywords: dict[str, Any]  # What the function is called with.
    final: dict[str, Any]  # The JSON that was given, with the defaults filled in.


class Signature(Protocol):
    schema: Schema

    def bind(self, given: dict[str, Any]) -> Arguments:
        """Validate the arguments, and build the function's values from them. Raises ArgumentError."""


class FunctionSignature:
    """The signature of a typed function.

    Pydantic would take "5" for a number, and what a person approves must not be reinterpreted. So the schema first
    refuses whatever would need coercing, and only then does pydantic build the function's values.
    """

    def __init__(self, function: Callable[..., Any], descriptions: Mapping[str, str]) -> None:
        # Fields go by alias, so that a parameter may be called `schema`, `json` or `model_config`.
        self._names: dict[str, str] = {}
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if name == context_parameter(function):
                continue
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"parameter {name!r} must be one that can be passed by name")
            if parameter.annotation is parameter.empty:
                raise TypeError(f"parameter {name!r} has no type annotation")
            key = f"field_{len(fields)}"
            self._names[key] = name
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[key] = (typing.Annotated[_resolved(function, parameter), Field(alias=name)], default)
        try:
            self._model = create_model("Arguments", **fields)
            schema = self._model.model_json_schema(schema_generator=_Advertised)
        except PydanticUserError as error:
            cause = error.message.splitlines()[0].partition(". Set `")[0]  # Pydantic's advice does not apply here.
            raise TypeError(f"a parameter's type has no JSON form: {cause}") from None
        self.schema: Schema = schemas.closed(schemas.without(exact_json(schema), "title"))
        if hidden := set(self._names.values()) - set(self.schema["properties"]):
            raise TypeError(f"parameter {min(hidden)!r} must be advertised under its own name, with no alias")
        for name, described in self.schema["properties"].items():
            if descriptions.get(name):
                described.setdefault("description", descriptions[name])
        self._check_shape = SchemaCheck(schemas.without(self.schema, *_LEFT_TO_PYDANTIC))

    def bind(self, given: dict[str, Any]) -> Arguments:
        self._check_shape(given)
        try:
            built = self._build(given)
        except ValidationError as error:
            problems = error.errors(include_input=False)[:MAX_PROBLEMS]
            raise ArgumentError(*((field_path(problem["loc"]), problem["msg"]) for problem in problems)) from None
        keywords = {name: getattr(built, key) for key, name in self._names.items()}
        return Arguments(keywords, _with_defaults(given, built, ()))

    def _build(self, given: dict[str, Any]) -> BaseModel:
        """Have pydantic build the values.

        Fractions are Decimals, which a type such as `Literal[0.19]` refuses. Each refused one is tried again as a
        float, if that float is written with the same digits.
        """
        try:
            return self._model.model_validate(copy.deepcopy(given), strict=False)
        except ValidationError as error:
            refused = (problem["input"] for problem in error.errors() if problem["type"] in _TAKE_NO_DECIMAL)
            floats = {id(n): float(n) for n in refused if isinstance(n, Decimal) and exact_json(float(n)) == n}
            if not floats:
                raise
        # `deepcopy` takes the floats for copies that it has already made, and so puts them in the Decimals' places.
        return self._model.model_validate(copy.deepcopy(given, memo=floats), strict=False)


def context_parameter(function: Callable[..., Any]) -> str | None:
    """Name the parameter that takes the Context, by its annotation or as `ctx`. The model must never fill it."""
    for name, parameter in inspect.signature(function).parameters.items():
        if name == "ctx":
            return name
        try:
            annotation = _resolved(function, parameter)
        except TypeError:  # Perhaps imported for type checkers only.
            annotation = Context if re.search(r"\bContext\b", str(parameter.annotation)) else None
        if Context in (annotation, *typing.get_args(annotation)):
            return name
    return None


def _resolved(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """Resolve one parameter's annotation alone, so that those which are never advertised need not resolve."""
    holder: Any = SimpleNamespace(__annotations__={"it": parameter.annotation})
    try:
        module_names = getattr(inspect.unwrap(function), "__globals__", {})
        return typing.get_type_hints(holder, module_names, include_extras=True)["it"]
    except (NameError, AttributeError) as error:
        raise TypeError(f"the annotation of {parameter.name!r} cannot be resolved: {error}") from None


def _with_defaults(given: Any, built: Any, path: tuple[str | int, ...]) -> Any:
    """Add to what was `given` the defaults that pydantic filled into what it `built`, at every depth.

    What was given stays as it was written, so that validating it again gives the same values again.
    """
    if isinstance(built, RootModel):
        built = built.root
    if isinstance(built, float) and not math.isfinite(built):
        raise ArgumentError((field_path(path), "is too large for a floating-point number"))
    if isinstance(given, list) and isinstance(built, list | tuple) and len(given) == len(built):
        return [_with_defaults(*pair, (*path, i)) for i, pair in enumerate(zip(given, built, strict=True))]
    if not isinstance(given, dict):
        return given
    if isinstance(built, BaseModel):
        built = fields_by_alias(built)
    elif dataclasses.is_dataclass(built):
        built = {f.name: getattr(built, f.name) for f in dataclasses.fields(built) if f.init}
    elif isinstance(built, dict):
        if len(built) < len(given):
            raise ArgumentError((field_path(path), "two of its keys mean the same"))
        if built.keys() != given.keys():  # Pydantic converted the keys, such as to numbers, and kept their order.
            built = dict(zip(given, built.values(), strict=False))
    else:
        return given
    filled = {}
    for key, value in built.items():
        if key in given:
            filled[key] = _with_defaults(given[key], value, (*path, key))
        else:
            filled[key] = exact_json(value)
    return filled | {key: value for key, value in given.items() if key not in filled}


class _Advertised(GenerateJsonSchema):
    """Writes the schema as the model is shown it."""

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> Schema:
        """Advertise a Decimal as a number only, where pydantic would also offer a string."""
        rules: Mapping[str, Any] = schema
        keywords = {**_BOUNDS, "multiple_of": "multipleOf"}
        return {"type": "number"} | {word: rules[rule] for rule, word in keywords.items() if rule in rules}

    def encode_default(self, dft: Any) -> Any:
        if isinstance(dft, SecretStr | SecretBytes):
            raise TypeError("a default cannot be a secret, as defaults are advertised and stored")
        return exact_json(dft)

    def get_default_value(self, schema: core_schema.WithDefaultSchema) -> Any:
        default = super().get_default_value(schema)
        return NoDefault if isinstance(default, float | Decimal) and not math.isfinite(default) else default

    def dataclass_schema(self, schema: core_schema.DataclassSchema) -> Schema:
        if schema["cls"] is Context:
            raise TypeError("a Context cannot be among the arguments, which the model fills")
        return super().dataclass_schema(schema)
