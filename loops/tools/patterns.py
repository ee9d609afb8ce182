"""The regular expressions of JSON Schemas. They are ECMAScript's, and typed tools also bring Python's."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import regress
from pydantic_core import SchemaError, SchemaValidator, core_schema


@cache
def matcher(pattern: str) -> Callable[[str], object]:
    """pydantic's engine takes linear time on any text. Only a look-around or a back-reference needs another."""
    with suppress(SchemaError):
        return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
    with suppress(re.error):
        return re.compile(pattern).search
    return regress.Regex(pattern, "u").find


def is_pattern(text: str) -> bool:
    try:
        matcher(text)
    except regress.RegressError:
        return False
    return True
