"""Strict mode takes only part of JSON Schema. What is dropped here is still checked when a call is validated."""

import re
from collections.abc import Sequence
from typing import Any

from loops.core import jsontext
from loops.core.completion import ToolSpec
from loops.providers.profiles import StrictLimits
from loops.providers.shapes import Json, as_dict

_FORMATS = ("email", "hostname", "ipv4", "ipv6", "uuid")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_KEPT = ("type", "enum", "pattern")
# One piece of a pattern at a time, so that an escaped bracket or a character class is not taken for a group.
_PATTERN_PIECE = re.compile(
    r"(?P<lookaround>\(\?<?[=!])|(?P<backreference>\\[1-9k]|\(\?P=)|(?P<word_boundary>\\[bB])|\\.|\[(?:\\.|[^\]\\])*+\]"
)
_NO_LIMITS = StrictLimits()


def narrow(spec: ToolSpec, limits: StrictLimits = _NO_LIMITS) -> Json:
    """The tool's schema as strict mode takes it. Raises ValueError, with the path, where that cannot be done."""
    return _Narrowing(spec, limits).schema(spec.parameters, "", ())


def check_strict(specs: Sequence[ToolSpec], limits: StrictLimits) -> None:
    """Raise ValueError if a server with these limits would refuse these tools in strict mode."""
    if limits.tools is not None and len(specs) > limits.tools:
        raise ValueError(f"This provider's strict mode takes at most {limits.tools} tools, not {len(specs)}.")
    unions = {spec.name: _count_unions(narrow(spec, limits)) for spec in specs}
    if limits.unions is not None and sum(unions.values()) > limits.unions:
        where = ", ".join(f"{count} in {name}" for name, count in unions.items() if count)
        raise ValueError(
            f"This provider's strict mode takes at most {limits.unions} parameters with a union type, such as "
            f"'str | None', not {sum(unions.values())}: {where}."
        )


def _count_unions(schema: Json) -> int:
    is_union = "anyOf" in schema or isinstance(schema.get("type"), list)
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", [])]
    if "items" in schema:
        inner.append(schema["items"])
    return int(is_union) + sum(map(_count_unions, inner))


class _Narrowing:
    def __init__(self, spec: ToolSpec, limits: StrictLimits) -> None:
        self.spec = spec
        self.limits = limits

    def schema(self, node: Any, path: str, inside: tuple[str, ...]) -> Json:
        """Narrow one node. `path` names it in errors, and `inside` holds the references that led to it."""
        node = as_dict(node)
        if "$ref" in node:
            target = self._resolve(node["$ref"], path, inside)
            return self.schema(target | _without(node, "$ref"), path, (*inside, node["$ref"]))
        if "allOf" in node:
            if len(node["allOf"]) != 1:
                raise self._refusal(path, "an intersection of schemas")
            return self.schema(as_dict(node["allOf"][0]) | _without(node, "allOf"), path, inside)
        narrowed = _keywords(node, self.limits.bounds)
        if not self.limits.all_patterns:
            self._check_pattern(narrowed.get("pattern", ""), path)
        kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
        if branches := node.get("anyOf") or node.get("oneOf"):
            beside = sorted(narrowed.keys() - {"description"})
            if beside and not self.limits.beside_any_of:
                raise self._refusal(path, f"{beside[0]!r} beside 'anyOf' at this provider")
            choices = [self.schema(branch, path, inside) for branch in branches]
            narrowed["anyOf"] = [leaf for choice in choices for leaf in choice.get("anyOf", [choice])]
        elif "type" not in node:
            raise self._refusal(path, "a value without a type")
        elif "object" in kinds:
            narrowed |= self._object(node, path, inside)
        elif "array" in kinds:
            if "prefixItems" in node:
                raise self._refusal(path, "a tuple")
            narrowed["items"] = self.schema(node.get("items"), f"{path}[]", inside)
        return narrowed

    def _check_pattern(self, pattern: str, path: str) -> None:
        for piece in _PATTERN_PIECE.finditer(pattern):
            if piece.lastgroup:
                raise self._refusal(path, f"a pattern with a {piece.lastgroup.replace('_', ' ')} at this provider")

    def _object(self, node: Json, path: str, inside: tuple[str, ...]) -> Json:
        # A nested object that lists no fields takes any keys, unless it says otherwise.
        is_open_by_default = bool(path) and "properties" not in node
        is_open = node.get("additionalProperties", is_open_by_default) is not False
        if is_open or "patternProperties" in node:
            raise self._refusal(path, "a map with free keys")
        if path and not node.get("properties"):
            raise self._refusal(path, "an object without fields")
        properties = {
            name: self.schema(child, f"{path}.{name}" if path else name, inside)
            for name, child in node.get("properties", {}).items()
        }
        return {"properties": properties, "required": list(properties), "additionalProperties": False}

    def _resolve(self, reference: str, path: str, inside: tuple[str, ...]) -> Json:
        if reference in inside:
            raise self._refusal(path, "a type that contains itself")
        document, *steps = reference.split("/")
        target = self.spec.parameters if document == "#" else {}
        for step in steps:
            target = as_dict(target.get(step.replace("~1", "/").replace("~0", "~")))
        if not target:
            raise self._refusal(path, f"the reference {reference}")
        return target

    def _refusal(self, path: str, what: str) -> ValueError:
        return ValueError(f"Tool {self.spec.name}, at {path or 'its arguments'}: strict mode cannot express {what}.")


def _keywords(node: Json, bounds: bool) -> Json:
    kept = {name: node[name] for name in _KEPT if name in node}
    if "const" in node:
        kept["enum"] = [node["const"]]
    # What the schema can no longer say, the model is told in words.
    notes = [node.get("description")]
    limits = {name: node[name] for name in _BOUNDS if name in node}
    if bounds:
        kept |= limits
    elif limits:
        notes.append(f"Limits: {jsontext.dumps(limits)}.")
    if node.get("format") in _FORMATS:
        kept["format"] = node["format"]
    elif "format" in node:
        notes.append(f"Format: {node['format']}.")
    if "default" in node:
        notes.append(f"Default: {jsontext.dumps(node['default'])}.")
    if any(notes):
        kept["description"] = " ".join(filter(None, notes))
    return kept


def _without(node: Json, name: str) -> Json:
    return {key: value for key, value in node.items() if key != name}
