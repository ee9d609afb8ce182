"""OpenTelemetry spans in one shape, from OTLP/JSON, Tempo, Jaeger, an SDK's own dump, or a flat list."""

import base64
import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from loops.core import jsontext
from loops.transcripts.readers.facts import moment
from loops.transcripts.readers.parts import decoded, first, first_item, listed, mapping, string

Json = dict[str, Any]
_RESOURCES = ("resourceSpans", "resource_spans", "batches")
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans")
_SPAN_IDS = ("spanId", "span_id", "spanID", "context.span_id")
_BASE64_ID = re.compile(r"[A-Za-z0-9+/]{11}=|[A-Za-z0-9+/]{22}==")
_DEEPEST_KEY = 12


class Attributes(dict[str, Any]):
    """A span's attributes, by their dotted names."""

    def text(self, *names: str) -> str:
        """The first of these attributes that holds some text."""
        for name in names:
            value = self.get(name)
            if value and isinstance(value, str):
                return value
        return ""

    def tree(self, prefix: str) -> Any:
        """Build again the list or object that a convention has flattened into names that start with `prefix`."""
        whole = decoded(self.get(prefix))
        if whole and isinstance(whole, list):
            return [_nested(item) if isinstance(item, dict) else item for item in whole]
        if whole:
            return whole
        start = prefix + "."
        return _nested({name[len(start) :]: value for name, value in self.items() if name.startswith(start)}) or None


def _nested(flat: Json) -> Any:
    if not any("." in name or name.isdecimal() for name in flat):
        return flat
    root: Json = {}
    for name, value in flat.items():
        *path, last = name.split(".", _DEEPEST_KEY)
        node = root
        for key in path:
            if not isinstance(node.get(key), _Node):
                node[key] = _Node()
            node = node[key]
        node.setdefault(last, value)
    return _with_lists(_Node(root))


class _Node(dict[str, Any]):
    """An object that was built from dotted names, and is no attribute's own value."""


def _with_lists(node: Any) -> Any:
    """Turn each built object whose keys are all numbers into a list."""
    if not isinstance(node, _Node):
        return node
    if all(key.isdecimal() and len(key) < 10 for key in node):
        return [_with_lists(node[key]) for key in sorted(node, key=int)]
    return {key: _with_lists(value) for key, value in node.items()}


@dataclass(slots=True)
class Span:
    trace: str
    id: str
    parent: str
    name: str
    started_at: datetime | None
    at: datetime | None
    attributes: Attributes
    events: list[tuple[str, Attributes]]
    service: str
    error: str
    raw: Json


def holds(value: Json) -> bool:
    """Whether it is a span, or a document of them."""
    if "role" in value:
        return False
    if any(isinstance(value.get(key), list) for key in _RESOURCES) or _is_span(value):
        return True
    sample = first_item(first(value, "spans", "trace", "data"))
    return isinstance(sample, dict) and holds(sample)


def _is_span(value: Json) -> bool:
    has_id = first(value, *_SPAN_IDS) is not None or "span_id" in mapping(value.get("context"))
    return has_id and ("name" in value or "operationName" in value or "attributes" in value)


def spans_in(document: Json) -> Iterator[Json]:
    """Each span as a plain dict that stands alone: it is given its `resource`."""
    if _is_span(document):
        yield document
        return
    for group in map(mapping, listed(first(document, *_RESOURCES))):
        resource = {"resource": group["resource"]} if group.get("resource") else {}
        for scope in map(mapping, listed(first(group, *_SCOPES))):
            yield from ({**span, **resource} for span in listed(scope.get("spans")) if isinstance(span, dict))
    for inner in listed(first(document, "spans", "trace", "data")):
        yield from spans_in(mapping(inner))


def read(span: Json) -> Span:
    context = mapping(span.get("context"))
    status = mapping(span.get("status"))
    resource = mapping(span.get("resource"))
    parent = first(span, "parentSpanId", "parent_span_id", "parent_id", "parentId", "parentSpanID")
    parent_context = first(span, "parent", "parentSpanContext") or first_item(span.get("references"))
    attributes = attributes_of(first(span, "attributes", "tags"))
    for key, value in span.items():
        if key.startswith("attributes.") and value is not None:  # A table's export has a column for each.
            attributes[key.removeprefix("attributes.")] = value
    events = [
        (string(event.get("name")), attributes_of(event.get("attributes")))
        for event in map(mapping, listed(first(span, "events", "span_events")))
    ]
    started = first(span, "startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime")
    ended = first(span, "endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime")
    if ended is None and type(started) is type(span.get("duration")) is int:
        ended = started + span["duration"]
    code = first(status, "code", "status_code") or span.get("status_code")
    error = ""
    if code == 2 or string(code).upper().endswith("ERROR"):
        exception = next((fields.text("exception.message") for name, fields in events if name == "exception"), "")
        error = string(first(status, "message", "description")) or exception or "It failed."
    return Span(
        trace=_id(first(span, "traceId", "trace_id", "traceID", "context.trace_id") or context.get("trace_id"), 32),
        id=_id(first(span, *_SPAN_IDS) or context.get("span_id"), 16) or _made_up_id(span),
        parent=_id(parent or first(mapping(parent_context), *_SPAN_IDS), 16),
        name=string(first(span, "name", "operationName")),
        started_at=moment(started),
        at=moment(ended),
        attributes=attributes,
        events=events,
        service=attributes_of(resource.get("attributes", resource)).text("service.name"),
        error=error,
        raw=span,
    )


def _id(value: Any, digits: int) -> str:
    """An id in hexadecimal. Protobuf's own JSON gives it in base64, and an SDK's dump as a number."""
    if type(value) is int:
        return f"{value:0{digits}x}"
    text = string(value)
    return base64.b64decode(text).hex() if _BASE64_ID.fullmatch(text) else text.lower().removeprefix("0x")


def _made_up_id(span: Json) -> str:
    return hashlib.sha256(jsontext.dumps(span, sort_keys=True).encode()).hexdigest()[:16]


def attributes_of(given: Any) -> Attributes:
    if isinstance(given, list):
        return Attributes({string(pair.get("key")): _value(pair.get("value")) for pair in map(mapping, given)})
    found = Attributes()
    for name, value in mapping(decoded(given)).items():
        if "." in name or name in ("message", "content"):
            found[name] = value
        else:
            found.update(_flat(name, value))
    return found


def _flat(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """An attribute, and each one nested in it under a dotted name. Phoenix exports attributes as nested objects."""
    yield name, value
    if name.count(".") < 3:
        for key, inner in mapping(value).items():
            yield from _flat(f"{name}.{key}", inner)


def _value(given: Any) -> Any:
    """Take a value out of the object in which OTLP names its type."""
    if not isinstance(given, dict):
        return given
    for key, value in given.items():
        if key in ("arrayValue", "array_value"):
            return [_value(each) for each in listed(mapping(value).get("values"))]
        if key in ("kvlistValue", "kvlist_value"):
            return dict(attributes_of(listed(mapping(value).get("values"))))
        if key in ("intValue", "int_value") and re.fullmatch(r"-?[0-9]{1,20}", string(value)):
            return int(value)
        return value
    return None
