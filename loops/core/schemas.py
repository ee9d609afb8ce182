"""Walking JSON Schemas."""

from collections.abc import Callable
from typing import Any

Schema = dict[str, Any]
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_NESTED = (
    "items",
    "prefixItems",
    "additionalProperties",
    "propertyNames",
    "contains",
    "anyOf",
    "oneOf",
    "allOf",
    "not",
)


def rewrite(schema: Any, change: Callable[[Schema], Schema]) -> Any:
    """Copy a schema with `change` applied to every subschema, and never to a property's name or a default."""
    if isinstance(schema, list):
        return [rewrite(item, change) for item in schema]
    if not isinstance(schema, dict):
        return schema
    node = dict(schema)
    for keyword in _BY_NAME:
        if isinstance(node.get(keyword), dict):
            node[keyword] = {name: rewrite(item, change) for name, item in node[keyword].items()}
    for keyword in _NESTED:
        if keyword in node:
            node[keyword] = rewrite(node[keyword], change)
    return change(node)


def without(schema: Schema, *keywords: str) -> Schema:
    return rewrite(schema, lambda node: {key: value for key, value in node.items() if key not in keywords})


def closed(schema: Schema) -> Schema:
    """Make every object that lists its properties refuse any others."""
    return rewrite(schema, lambda node: node | {"additionalProperties": False} if "properties" in node else node)
