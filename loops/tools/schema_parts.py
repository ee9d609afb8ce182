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
    """Rewrite a schema so that each object's fields stand in one `properties`, with the same rules.

    Raises RecursionError if a part holds itself.
    """
    whole = _join(root, root, at_least=2 if root.get("properties") else 1)
    return schemas.rewrite(whole, lambda node: _join(node, root))


def with_targets(schema: Schema, root: Schema) -> Schema:
    """Mend the references of a `schema` that was cut from `root`, by putting their lost targets under `$defs`."""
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
    if restored:
        mended["$defs"] = mended.get("$defs", {}) | restored
    return mended


def _join(node: Schema, root: Schema, at_least: int = 2) -> Schema:
    """Join the parts of one object, if `at_least` so many of them list fields. Otherwise leave it as it is.

    Parts under `allOf` and `$ref` always apply, so their fields and `required` move up. Of a choice only one branch
    applies, so its fields are listed above as well, and its rules stay where they are.
    """
    parts = list(_parts(node, root))
    choices = [part[word] for part in parts for word in _CHOICES if word in part]
    choices += [[part[word] for word in ("then", "else") if word in part] for part in parts]
    chosen = [[piece for branch in choice for piece in _parts(branch, root)] for choice in choices]
    listing = sum(_lists_fields([part]) for part in parts) + sum(map(_lists_fields, chosen))
    if listing < at_least or any(part.get("type", "object") != "object" for part in parts):
        return node
    fields = _fields(parts, "allOf")
    fields |= _omit(_fields([piece for pieces in chosen for piece in pieces], "anyOf"), *fields)
    own, *others = (_opened(part, root) for part in parts)
    # A part that says which other fields it takes must go on listing its own.
    rest = [_omit(part, "type") if part.keys() & _OTHER_FIELDS else _omit(part, *_JOINED) for part in others]
    whole = own | {"type": "object", "properties": {n: _join_field(rules, root) for n, rules in fields.items()}}
    if required := [name for part in parts for name in part.get("required", [])]:
        whole["required"] = list(dict.fromkeys(required))
    if any(part.get("additionalProperties") or part.get("patternProperties") for part in others):
        whole.setdefault("additionalProperties", True)
    if any(rest):
        whole["allOf"] = [part for part in rest if part]
    return whole


def _join_field(rules: Any, root: Schema) -> Any:
    return _join(rules, root) if isinstance(rules, dict) and rules.keys() == {"allOf"} else rules


def _parts(node: Any, root: Schema) -> Iterator[Schema]:
    """Yield this schema, and every schema that it applies to the same value through `$ref` and `allOf`."""
    if not isinstance(node, dict):
        yield {} if node else {"not": {}}
        return
    target = _target(node.get("$ref"), root)
    if target is None:
        yield _omit(node, "allOf")
    else:
        yield _omit(node, "allOf", "$ref")
        yield from _parts(target, root)
    for part in node.get("allOf", []):
        yield from _parts(part, root)


def _opened(part: Schema, root: Schema) -> Schema:
    """Take `"type": "object"` out of the branches of a part's choices, so that they will not be closed."""

    def opened(branch: Any) -> Schema:
        pieces = [_omit(p, "type") if p.get("type") == "object" else p for p in _parts(branch, root) if p]
        if not pieces:
            return {}
        return pieces[0] if len(pieces) == 1 else {"allOf": pieces}

    return part | {word: list(map(opened, part[word])) for word in _CHOICES if word in part}


def _fields(parts: list[Schema], word: str) -> dict[str, Any]:
    """Collect the fields that the parts list. Differing rules for one field are combined under the keyword `word`."""
    found: dict[str, list[Any]] = {}
    for part in parts:
        for name, rules in part.get("properties", {}).items():
            if rules not in found.setdefault(name, []):
                found[name].append(rules)
    return {name: each[0] if len(each) == 1 else {word: each} for name, each in found.items()}


def _lists_fields(parts: list[Schema]) -> bool:
    return any(part.get("properties") for part in parts)


def _omit(node: Schema, *keywords: str) -> Schema:
    return {key: value for key, value in node.items() if key not in keywords}


def _target(reference: Any, root: Schema) -> Any:
    """Look up what a reference points to. It gives None unless that is in this very document."""
    if not (isinstance(reference, str) and reference.startswith("#")):
        return None
    try:
        return Registry().resolver_with_root(DRAFT202012.create_resource(root)).lookup(reference).contents
    except (Unresolvable, TypeError, ValueError):
        return None
