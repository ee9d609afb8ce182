"""OTLP's two encodings become plain spans, in the shape that `transcripts.from_spans` reads."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from google.protobuf.json_format import MessageToJson
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from loops.ingest import sizes
from loops.ingest.credentials import attributes_without_credentials, text_without_credentials
from loops.transcripts import traces
from loops.transcripts.density import is_too_dense
from loops.transcripts.readers.parts import first, listed, mapping
from loops.transcripts.traces import spans

Json = dict[str, Any]
_TRACE_ID, _SPAN_ID = re.compile(r"(?!0+$)[0-9a-f]{32}"), re.compile(r"(?!0+$)[0-9a-f]{16}")
_TOO_DENSE = "The batch holds too many empty or tiny values for its size. Send smaller ones."


class Malformed(ValueError):
    """The body cannot be read. The message says why, and quotes nothing of it."""


class TooMuch(ValueError):
    """The batch is past a limit of `loops.ingest.sizes`. The message says which."""


@dataclass(slots=True)
class Received:
    """One span of a batch. `plain` is the span as it is stored."""

    service: str
    trace: str
    is_step: bool  # Of a model, a tool or an agent.
    conversation: str
    plain: Json


def read(body: bytes, is_json: bool) -> tuple[list[Received], int]:
    """The spans, and how many more were rejected for their ids."""
    try:
        given = list(islice(_from_json(body) if is_json else _from_protobuf(body), sizes.MOST_SPANS + 1))
        if len(given) > sizes.MOST_SPANS:
            raise TooMuch(f"A batch may hold {sizes.MOST_SPANS:,} spans. Send smaller ones.")
        found = list(map(spans.read, given))
        sound = [span for span in found if _TRACE_ID.fullmatch(span.trace) and _SPAN_ID.fullmatch(span.id)]
        return list(map(_received, sound)), len(found) - len(sound)
    except RecursionError:
        raise Malformed("The body is nested too deeply.") from None


def acknowledgement(rejected: int, is_json: bool) -> bytes:
    """The body of the answer to a batch that was taken."""
    response = ExportTraceServiceResponse()
    if rejected:
        response.partial_success.rejected_spans = rejected
        response.partial_success.error_message = "A span needs a trace id of 16 bytes and a span id of 8, not all zero."
    return _encoded(response, is_json)


def refusal(code: int, message: str, is_json: bool) -> bytes:
    """The body of the answer to a batch that was refused. `code` is one of gRPC's status codes."""
    return _encoded(Status(code=code, message=message), is_json)


def _encoded(message: Any, is_json: bool) -> bytes:
    return MessageToJson(message, indent=None).encode() if is_json else message.SerializeToString()


def _received(span: spans.Span) -> Received:
    """Keep what is needed of a span, less its credentials.

    Of a span with no model or tool in it, that is only its place in the tree, which tells whose a step is.
    """
    kind, conversation = traces.outline_of(span)
    plain: Json = {
        "traceId": span.trace,
        "spanId": span.id,
        "parentSpanId": span.parent,
        "start_time": span.started_at.isoformat() if span.started_at else None,
        "end_time": span.at.isoformat() if span.at else None,
    }
    if kind == "other":
        plain["attributes"] = {"session.id": conversation} if conversation else {}
    else:
        kept = partial(attributes_without_credentials, is_tool=kind == "tool")
        events = [{"name": name, "attributes": kept(attributes)} for name, attributes in span.events]
        plain |= {"name": span.name, "attributes": kept(span.attributes), "events": events}
        plain["status"] = {"code": 2, "message": text_without_credentials(span.error)} if span.error else {}
    return Received(span.service, span.trace, kind != "other", conversation, plain)


def _from_json(body: bytes) -> Iterator[Json]:
    if is_too_dense(body.decode(errors="replace")):
        raise TooMuch(_TOO_DENSE)
    try:
        document = json.loads(body, parse_constant=str, parse_float=lambda text: _finite(float(text)))
    except json.JSONDecodeError as error:
        raise Malformed(f"The body is not JSON: {error.msg}, at line {error.lineno}, column {error.colno}.") from None
    except ValueError:
        raise Malformed("The body is not JSON in UTF-8, or holds a number too large to read.") from None
    if not isinstance(document, dict):
        raise Malformed("The body must be an ExportTraceServiceRequest: an object with resourceSpans.")
    for group in _objects(document, "resourceSpans", "resource_spans"):
        # Only the name is kept, or each span would read all of its resource's attributes again.
        about = spans.attributes_of(listed(mapping(group.get("resource")).get("attributes")))
        resource = {"attributes": {"service.name": about.text("service.name")}}
        for scope in _objects(group, "scopeSpans", "scope_spans"):
            for span in _objects(scope, "spans"):
                # The reader would make up an id for a span that has none.
                yield {**span, "spanId": first(span, "spanId", "span_id") or "0", "resource": resource}


def _objects(holder: Json, *names: str) -> list[Json]:
    found = first(holder, *names)
    if found is not None and not (isinstance(found, list) and all(isinstance(each, dict) for each in found)):
        raise Malformed(f"{names[0]} must be a list of objects.")
    return found or []


def _from_protobuf(body: bytes) -> Iterator[Json]:
    """Turn each span into plain values by hand. `MessageToDict` is slower, and leaves attributes as lists of pairs."""
    if sizes.is_too_dense_protobuf(body):
        raise TooMuch(_TOO_DENSE)
    try:
        request = ExportTraceServiceRequest.FromString(body)
    except DecodeError:
        raise Malformed("The body is not an ExportTraceServiceRequest in protobuf.") from None
    reader = _ProtobufReader(sizes.most_values(body))
    for group in reader.counted(request.resource_spans):
        resource = {"attributes": {"service.name": reader.attributes(group.resource).get("service.name")}}
        for scope in reader.counted(group.scope_spans):
            for span in reader.counted(scope.spans):
                events = reader.counted(span.events)
                yield {
                    "traceId": span.trace_id.hex(),
                    "spanId": span.span_id.hex() or "0",
                    "parentSpanId": span.parent_span_id.hex(),
                    "name": span.name,
                    "startTimeUnixNano": span.start_time_unix_nano,
                    "endTimeUnixNano": span.end_time_unix_nano,
                    "attributes": reader.attributes(span),
                    "events": [{"name": each.name, "attributes": reader.attributes(each)} for each in events],
                    "status": {"code": span.status.code, "message": span.status.message},
                    "resource": resource,
                }


class _ProtobufReader:
    """Counts each list before it reads it, so that a batch with too many values is refused at once."""

    def __init__(self, most_values: int) -> None:
        self._left = most_values

    def counted(self, members: Sequence[Any]) -> Sequence[Any]:
        self._left -= len(members)
        if self._left < 0:
            raise TooMuch(_TOO_DENSE)
        return members

    def attributes(self, holder: Any) -> Json:
        return self._object(holder.attributes)

    def _object(self, pairs: Sequence[Any]) -> Json:
        return {pair.key: pair.value.string_value or self._value(pair.value) for pair in self.counted(pairs)}

    def _value(self, given: Any) -> Any:
        match given.WhichOneof("value"):
            case None:
                return None
            case "array_value":
                return [self._value(each) for each in self.counted(given.array_value.values)]
            case "kvlist_value":
                return self._object(given.kvlist_value.values)
            case "bytes_value":
                return given.bytes_value.decode(errors="replace")
            case "double_value":
                return _finite(given.double_value)
            case kind:
                return getattr(given, kind)


def _finite(number: float) -> float | str:
    """JSON has no NaN or infinity, so those are kept as text."""
    return number if math.isfinite(number) else str(number)
