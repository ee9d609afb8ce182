"""An OpenAPI document, arranged for reading."""

import json
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]
_BLANKS = {"boolean": True, "integer": 0, "array": [], "object": {}}


@dataclass(frozen=True)
class Field:
    name: str
    type: str
    shape: str  # The object that it holds, if the document names one.
    required: bool
    description: str
    place: str = ""


@dataclass(frozen=True)
class Route:
    id: str
    method: str
    path: str
    tag: str
    summary: str
    description: str
    fields: list[Field]
    answer: Field
    errors: list[str]
    example: str


class Reference:
    def __init__(self, document: Json, origin: str) -> None:
        self._schemas: Json = document["components"]["schemas"]
        self.origin = origin
        self.routes = [
            self._route(method.upper(), path, route)
            for path, methods in document["paths"].items()
            for method, route in methods.items()
        ]
        self.shapes: dict[str, list[Field]] = {}
        for route in self.routes:
            self._add_shapes([route.answer, *route.fields])

    def _route(self, method: str, path: str, route: Json) -> Route:
        content = route.get("requestBody", {}).get("content", {"": {"schema": {}}})
        media = next(iter(content))  # Each of our routes takes one media type at most.
        fields = [
            self._field(each["name"], each["schema"], each.get("required", False), each["in"])
            for each in route.get("parameters", [])
        ]
        fields += self._fields(content[media]["schema"], "body")
        (status, success), *errors = sorted((str(status), reply) for status, reply in route["responses"].items())
        answer = self._field(status, success.get("content", {}).get("application/json", {}).get("schema", {}), True)
        example = self._example(method, path, media, [field for field in fields if field.place == "body"])
        return Route(
            id=route["operationId"],
            method=method,
            path=path,
            tag=route["tags"][0],
            summary=route["summary"].capitalize(),
            description=route.get("description", ""),
            fields=fields,
            answer=answer,
            errors=[code for code, _ in errors],
            example=example,
        )

    def _example(self, method: str, path: str, media: str, body: list[Field]) -> str:
        url = self.origin + path.replace("{", "${")
        command = "curl" if method == "GET" else f"curl -X {method}"
        lines = [f'{command} "{url}"', '-H "Authorization: Bearer $TOKEN"']
        if media == "application/json":
            blank = {field.name: _BLANKS.get(field.type, "...") for field in body if field.required}
            lines += [f"--json {shlex.quote(json.dumps(blank))}"]
        elif media:
            lines += [f'-H "Content-Type: {media}" --data-binary @FILE']
        return " \\\n  ".join(lines)

    def _add_shapes(self, fields: list[Field]) -> None:
        for name in (field.shape for field in fields):
            if name and name not in self.shapes:
                self.shapes[name] = list(self._fields(self._schemas[name]))
                self._add_shapes(self.shapes[name])

    def _fields(self, schema: Json, place: str = "") -> Iterator[Field]:
        schema = self._resolved(schema)
        for name, rules in schema.get("properties", {}).items():
            yield self._field(name, rules, name in schema.get("required", []), place)

    def _field(self, name: str, schema: Json, required: bool, place: str = "") -> Field:
        words, shape = self._type(schema)
        return Field(name, words, shape, required, schema.get("description", ""), place)

    def _type(self, schema: Json) -> tuple[str, str]:
        """The type in words, and the named object in it."""
        if "anyOf" in schema:
            words, shapes = zip(*map(self._type, schema["anyOf"]), strict=True)
            return " or ".join(words), max(shapes)
        target = self._resolved(schema)
        if "enum" in target:
            return ", ".join(map(str, target["enum"])), ""
        if "$ref" in schema:
            return _name(schema), _name(schema)
        if "items" in schema:
            items, shape = self._type(schema["items"])
            return f"list of {items}", shape
        return "file" if schema.get("format") == "binary" else schema.get("type", "any"), ""

    def _resolved(self, schema: Json) -> Json:
        return self._schemas[_name(schema)] if "$ref" in schema else schema


def _name(reference: Json) -> str:
    return reference["$ref"].rpartition("/")[2]
