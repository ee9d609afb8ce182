"""A recording grows no faster than what it is sent, and a small input that would cost much is refused."""

import gzip
import json

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from loops.ingest import otlp, sizes, weaving
from loops.ingest.models import Spans
from loops.models import Task
from loops.transcripts.traces import spans as plain_spans
from tests.recording.support import as_request, outline, parcel_trace, user, weave
from tests.support.provider import answer

JSON, PROTOBUF = "application/json", "application/x-protobuf"


def nested(*path, times):
    """Protobuf for `times` empty messages, at the end of this path of fields."""
    request = holder = ExportTraceServiceRequest()
    for name in path[:-1]:
        holder = getattr(holder, name).add()
    for _ in range(times):
        getattr(holder, path[-1]).add()
    return request.SerializeToString()


SPANS = "resource_spans", "scope_spans", "spans"
FLOODS = {
    "a million spans in JSON": (JSON, lambda: json.dumps(as_request([{}] * 1_000_000)).encode()),
    "too many spans in JSON": (JSON, lambda: json.dumps(as_request([{}] * 20_001)).encode()),
    "attributes in JSON": (JSON, lambda: json.dumps(as_request([{"attributes": [{}] * 500_000}])).encode()),
    "spans in protobuf": (PROTOBUF, lambda: nested(*SPANS, times=300_000)),
    "too many spans in protobuf": (PROTOBUF, lambda: nested(*SPANS, times=20_001)),
    "events in protobuf": (PROTOBUF, lambda: nested(*SPANS, "events", times=150_000)),
    "resources in protobuf": (PROTOBUF, lambda: nested("resource_spans", times=150_000)),
}


@pytest.mark.parametrize(("kind", "body"), FLOODS.values(), ids=FLOODS)
def test_a_flood_of_empty_parts_is_refused_before_any_span_is_read(dana, monkeypatch, kind, body):
    monkeypatch.delattr(plain_spans, "read")
    headers = {"Content-Type": kind, "Content-Encoding": "gzip"}
    got = dana.http.post("/v1/traces", content=gzip.compress(body(), 1), headers=headers)
    assert (got.status_code, b"Send smaller ones" in got.content, Spans.objects.count()) == (413, True, 0)


def test_a_full_batch_of_ordinary_spans_is_not_too_dense():
    body = json.dumps(as_request(parcel_trace().spans * 2000), separators=(",", ":")).encode()
    assert len(otlp.read(body, is_json=True)[0]) == 6000


def test_a_resources_attributes_are_read_once_for_all_its_spans(monkeypatch):
    request, read = as_request(parcel_trace().spans * 10), []
    request["resourceSpans"][0]["resource"]["attributes"].append({"key": "k", "value": "of the resource"})
    monkeypatch.setattr(plain_spans, "_value", lambda value: read.append(value) or "x")
    otlp.read(json.dumps(request).encode(), is_json=True)
    assert read.count("of the resource") == 1


@pytest.mark.parametrize("messages", [[user("Hi")] * 11, [{"role": "assistant", "tool_calls": [{"id": "c"}] * 11}]])
def test_a_proxied_request_with_too_many_parts_is_passed_on_and_stored_as_text(dana, monkeypatch, messages):
    monkeypatch.setattr(sizes, "MOST_PARTS", 10)
    task = dana.chat(messages, answer("Hello."))
    assert [line.partition(":")[0] for line in outline(task)] == ["other", "model"]


def test_a_traced_conversation_with_too_many_parts_is_counted_as_dropped(dana, monkeypatch):
    monkeypatch.setattr(weaving, "MOST_PARTS", 4)
    dana.export(parcel_trace().spans)
    weave()
    assert (Spans.objects.get().fault, Task.objects.count()) == ("too_large", 0)
