"""Arguments as a tool receives them. A validator may have changed a value, and a person must approve what runs."""

import dataclasses
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic import BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from loops.core import jsontext
from loops.core.sameness import Fields


def as_received(value: Any) -> Any:
    """Turn a value into plain JSON data. A model's own serialisers are not asked, since they could hide a value."""
    match value:
        case RootModel():
            return as_received(value.root)
        case SecretStr() | SecretBytes() | Secret():
            return as_received(value.get_secret_value())
        case Enum():
            return as_received(value.value)
        case BaseModel():
            return Fields(as_received(fields_by_alias(value) | (value.model_extra or {})))
        case dict():
            return {str(as_received(key)): as_received(item) for key, item in value.items()}
        case list() | tuple():
            return [as_received(item) for item in value]
        case set() | frozenset():
            return sorted(map(as_received, value), key=jsontext.dumps)
        case Decimal() | float():
            number = Decimal(str(value))
            return number if number.is_finite() else str(number)
        case None | str() | int():
            return value
    if dataclasses.is_dataclass(value):
        return Fields(as_received({f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}))
    try:
        return to_jsonable_python(value)
    except ValueError:  # An object of the user's own, which a validator made.
        has_own_text = type(value).__str__ is not object.__str__ or type(value).__repr__ is not object.__repr__
        return str(value) if has_own_text else as_received(getattr(value, "__dict__", type(value).__name__))


def fields_by_alias(model: BaseModel) -> dict[str, Any]:
    """Give the values of a pydantic model's fields, under the names that a call uses for them."""
    values = {}
    for name, field in type(model).model_fields.items():
        alias = field.validation_alias if isinstance(field.validation_alias, str) else name
        values[alias] = getattr(model, name)
    return values
