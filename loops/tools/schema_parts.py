"""Join the parts of a schema that describe one object.

We close every object that lists its fields. Were two parts of one object closed each alone, as the branches of an
`allOf`, each would refuse the other's fields, and no value could fit.
"""

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from loops.core import schemas
from loops.core.schemas import Schema

_CHOICES = ("anyOf", "oneOf")
_JOINED = ("type", "properties", "required", "description")
_OTHER_FIELDS = ("additionalProperties", "patternProperties")


def joined(root: Schema) -> Schema:
    """The same rules, with each object's fields in one `properties`. Raises RecursionError if parts hold themselves."""
    whole = _join(root, root, at_least=2 if root.get("properties") else 1)
    return schemas.rewrite(whole, lambda node: _join(node, root))


def with_targets(schema: Schema, root: Schema) -> Schema:
    """`schema` was cut from `root`. What its references point to, and it has lost, is put back under `$defs`."""
    restored: dict[str, Any] = {}

    def mend(node: Schema) -> Schema:
        reference = node.get("$ref")
        if _target(reference, schema) is not None or (lost := _target(reference, root)) is None:
            return node
        name = str(reference).removeprefix("#/").replace("/", ".").replace("~", ".")
        if name not in restored:
            restored[name] = {}  # It may point to itself.
            restored[name] = schemas.rewrite(lost, mend)
        return node | {"$ref": f"#/$defs/{quote(name)}"}

    mended = schemas.rewrite(schema, mend)
    return mended | {"$defs": mended.get("$defs", {}) | restored} if restored else mended


def _join(node: Schema, root: Schema, at_least: int = 2) -> Schema:
    parts = list(_parts(node, root))
    choices = [part[word] for part in parts for word in _CHOICES if word in part]
    choices += [[part[word] for word in ("then", "else") if word in part] for part in parts]
    chosen = [[piece for branch in choice for piece in _parts(branch, root)] for choice in choices]
    listing = sum(_lists_fields([part]) for part in parts) + sum(map(_lists_fields, chosen))
    if listing < at_least or any(part.get("type", "object") != "object" for part in parts):
        return node
    fields = _fields(parts, "allOf")
    fields |= _cut(_fields([piece for pieces in chosen for piece in pieces], "anyOf"), *fields)
    own, *others = (_opened(part, root) for part in parts)
    # A part that says which other fields it takes must go on listing its own.
    rest = [_cut(part, "type") if part.keys() & _OTHER_FIELDS else _cut(part, *_JOINED) for part in others]
    whole = own | {"type": "object", "properties": {n: _join_field(rules, root) for n, rules in fields.items()}}
    if required := [name for part in parts for name in part.get("required", [])]:
        whole["required"] = list(dict.fromkeys(required))
    if any(part.get("additionalProperties") or part.get("patternProperties") for part in others):
        whole.setdefault("additionalProperties", True)
    return whole | {"allOf": list(filter(None, rest))} if any(rest) else whole


def _join_field(rules: Any, root: Schema) -> Any:
    return _join(rules, root) if isinstance(rules, dict) and rules.keys() == {"allOf"} else rules


def _parts(node: Any, root: Schema) -> Iterator[Schema]:
    """This schema, and all that it applies to the same value through `$ref` and `allOf`."""
    if not isinstance(node, dict):
        yield {} if node else {"not": {}}
        return
    target = _target(node.get("$ref"), root)
    yield _cut(node, "allOf") if target is None else _cut(node, "allOf", "$ref")
    for part in [*([] if target is None else [target]), *node.get("allOf", [])]:
        yield from _parts(part, root)


def _opened(part: Schema, root: Schema) -> Schema:
    """Its choices no longer call themselves objects, so they are not closed."""

    def opened(branch: Any) -> Schema:
        pieces = [_cut(p, "type") if p.get("type") == "object" else p for p in _parts(branch, root) if p]
        return pieces[0] if len(pieces) == 1 else {"allOf": pieces} if pieces else {}

    return part | {word: list(map(opened, part[word])) for word in _CHOICES if word in part}


def _fields(parts: list[Schema], word: str) -> dict[str, Any]:
    found: dict[str, list[Any]] = {}
    for part in parts:
        for name, rules in part.get("properties", {}).items():
            if rules not in found.setdefault(name, []):
                found[name].append(rules)
    return {name: each[0] if len(each) == 1 else {word: each} for name, each in found.items()}


def _lists_fields(parts: list[Schema]) -> bool:
    return any(part.get("properties") for part in parts)


def _cut(node: Schema, *keywords: str) -> Schema:
    return {key: value for key, value in node.items() if key not in keywords}


def _target(reference: Any, root: Schema) -> Any:
    """None unless it points into this very document."""
    if not (isinstance(reference, str) and reference.startswith("#")):
        return None
    try:
        return Registry().resolver_with_root(DRAFT202012.create_resource(root)).lookup(reference).contents
    except (Unresolvable, TypeError, ValueError):
        return None
