"""Checks of the declared tools and their schemas, as they were written. `table` says which provider wants which."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from loops.transcripts.findings import Finding, Findings, finding, shorten
from loops.transcripts.readers.parts import first, listed, mapping, string
from loops.transcripts.refusals.sent import Sent

Schema = dict[str, Any]

_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_KEYWORD_VALUES: dict[str, type] = {"required": list, "properties": dict, "enum": list, "anyOf": list, "oneOf": list}
_NOT_IN_GEMINI = ("$schema", "additionalProperties", "const", "propertyNames")
_PROPERTY_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


@dataclass
class Declared:
    """One function, out of whichever wrapper its API puts around it."""

    name: str
    fields: dict[str, Any]

    @property
    def schema(self) -> Any:
        if "inputSchema" in self.fields:
            return mapping(self.fields["inputSchema"]).get("json")
        return first(self.fields, "parameters", "input_schema")

    def finding(self, kind: str, detail: str = "") -> Finding:
        words = f"the tool {shorten(self.name)}"
        return finding(kind, None, detail=f"{words} {detail}" if detail else words, subject=self.name)


def functions(sent: Sent) -> Iterator[Declared]:
    """The declared functions. There are none to check if the provider has already taken an earlier request."""
    if sent.since != 0:
        return
    for tool in sent.request.declarations:
        members = listed(first(tool, "functionDeclarations", "function_declarations", "tools"))
        for member in map(mapping, members or [tool]):
            fields = mapping(member.get("function") or member.get("toolSpec")) or member
            if string(fields.get("name")):
                yield Declared(fields["name"], fields)


def _subschemas(schema: Any, path: str = "") -> Iterator[tuple[str, Schema]]:
    """The schema and each one inside it, with words for where it stands."""
    if not isinstance(schema, dict):
        return
    place = f"at {path[1:]}" if path else "at its top level"
    yield place, schema
    for key in ("properties", "$defs", "definitions"):
        for name, member in mapping(schema.get(key)).items():
            yield from _subschemas(member, f"{path}.{name}")
    for key in ("anyOf", "oneOf", "allOf", "any_of"):
        for member in listed(schema.get(key)):
            yield from _subschemas(member, path or f".{key}")
    yield from _subschemas(schema.get("items"), f"{path}[]")


def chosen_tool(sent: Sent) -> Findings:
    request = sent.request
    chosen = request.forced_tool
    if chosen and request.tools and chosen not in request.tools and not request.has_more_tools:
        yield finding("chosen_tool", None, detail=shorten(chosen), subject=chosen)


def tool_config(sent: Sent) -> Findings:
    """Report calls without declared tools. A record with no model may be a saved history, which was never sent so."""
    is_request = sent.request.model or "inferenceConfig" in sent.request.settings
    has_calls = any(message.calls or message.results for message in sent.messages)
    if is_request and has_calls and not sent.request.declarations:
        yield finding("no_tool_config", None)


def count(sent: Sent, most: int) -> Findings:
    if len(sent.request.declarations) > most:
        yield finding("too_many_tools", None, detail=f"{len(sent.request.declarations)}, and the limit is {most}")


def names(sent: Sent, pattern: str) -> Findings:
    for name in sent.request.tools or ():
        if not re.fullmatch(pattern, name):
            yield finding("tool_name_pattern", None, detail=f"{shorten(name)} does not match {pattern}", subject=name)


def unique_names(sent: Sent) -> Findings:
    declared = (mapping(tool.get("function")) or tool for tool in sent.request.declarations)
    for name, times in Counter(string(fields.get("name")) for fields in declared).items():
        if name and times > 1:
            yield finding("duplicate_tool", None, detail=shorten(name), subject=name)


def chat_declarations(sent: Sent) -> Findings:
    """Chat Completions wants a function's name under `function`."""
    for number, tool in enumerate(sent.request.declarations):
        if not tool.get("type"):
            yield finding("tool_without_type", None, detail=f"tool {number}")
        elif tool["type"] == "function" and not mapping(tool.get("function")).get("name"):
            yield finding("flat_tool", None, detail=f"tool {number}")


def responses_declarations(sent: Sent) -> Findings:
    """Responses wants a function's name beside its type."""
    for number, tool in enumerate(sent.request.declarations):
        if not tool.get("type"):
            yield finding("tool_without_type", None, detail=f"tool {number}")
        elif tool["type"] == "function" and not tool.get("name"):
            yield finding("nested_tool", None, detail=f"tool {number}")


def anthropic_declarations(sent: Sent) -> Findings:
    for number, tool in enumerate(sent.request.declarations):
        if tool.get("type") in (None, "custom", "function") and "input_schema" not in tool:
            yield finding("no_input_schema", None, detail=f"tool {number}")


def descriptions(sent: Sent) -> Findings:
    for tool in functions(sent):
        if tool.fields.get("description") == "":
            yield tool.finding("empty_description")


def object_roots(sent: Sent, may_be_empty: bool = False) -> Findings:
    for tool in functions(sent):
        if tool.schema is None or (may_be_empty and tool.schema == {}):
            continue
        if mapping(tool.schema).get("type") != "object":
            yield tool.finding("schema_root")


def top_level(sent: Sent, keywords: tuple[str, ...]) -> Findings:
    for tool in functions(sent):
        used = [keyword for keyword in keywords if keyword in mapping(tool.schema)]
        if used:
            yield tool.finding("schema_top_level", f"has {used[0]} there")


def array_items(sent: Sent) -> Findings:
    for tool in functions(sent):
        for place, schema in _subschemas(tool.schema):
            types = listed(schema.get("type"))
            if ("array" in types or "ARRAY" in types) and schema.get("items") is None:
                yield tool.finding("array_without_items", f"has one {place}")


def valid_schemas(sent: Sent) -> Findings:
    """Report the usual slips in a schema. The whole meta-schema would take longer than all the other rules together."""
    for tool in functions(sent):
        for place, schema in _subschemas(tool.schema):
            for keyword, wanted in _KEYWORD_VALUES.items():
                if keyword in schema and not isinstance(schema[keyword], wanted):
                    shape = "an object" if wanted is dict else "a list"
                    yield tool.finding("invalid_schema", f"has `{keyword}` {place}, which must be {shape}")
            if any(kind not in _TYPES for kind in listed(schema.get("type"))):
                yield tool.finding("invalid_schema", f"has a type {place} that is none of {', '.join(_TYPES)}")


def strict_schemas(sent: Sent) -> Findings:
    for tool in functions(sent):
        if tool.fields.get("strict") is not True:
            continue
        for place, schema in _subschemas(tool.schema):
            if "object" not in listed(schema.get("type")):
                continue
            required = listed(schema.get("required"))
            optional = [name for name in mapping(schema.get("properties")) if name not in required]
            if schema.get("additionalProperties") is not False:
                yield tool.finding("strict_schema", f"allows further properties {place}")
            elif optional:
                yield tool.finding("strict_schema", f"does not require {shorten(optional[0])} {place}")


def property_names(sent: Sent) -> Findings:
    """Report properties whose names break the pattern. Only those at the top level are held to it."""
    for tool in functions(sent):
        for name in mapping(mapping(tool.schema).get("properties")):
            if not _PROPERTY_NAME.fullmatch(name):
                yield tool.finding("property_name", f"has {shorten(name)}")


def gemini_keywords(sent: Sent) -> Findings:
    """Report the first keyword of each tool that Gemini refuses. One is enough, since one change mends them all."""
    for tool in functions(sent):
        for place, schema in _subschemas(tool.schema):
            refused = [keyword for keyword in _NOT_IN_GEMINI if schema.get(keyword) is not None]
            if isinstance(schema.get("type"), list):
                refused.append("a list of types")
            if refused:
                yield tool.finding("schema_keyword", f"has {refused[0]} {place}")
                break
