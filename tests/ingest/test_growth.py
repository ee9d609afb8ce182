"""A recording grows no faster than what it is sent, and a small input that would cost much is refused."""

import gzip
import json
import random
from unittest import mock

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from loops.ingest import sizes
from loops.ingest.models import Spans
from loops.ingest.traces import assembling, otlp, steps
from loops.models import Task
from loops.transcripts.traces import as_one, from_spans
from loops.transcripts.traces import assembling as reading
from loops.transcripts.traces import spans as plain_spans
from tests.ingest.support import (
    Trace,
    as_request,
    assemble,
    call_part,
    outline,
    parcel_trace,
    result_part,
    said,
    text_part,
    user,
)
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
    monkeypatch.setattr(assembling, "MOST_PARTS", 4)
    dana.export(parcel_trace().spans)
    assemble()
    assert (Spans.objects.get().fault, Task.objects.count()) == ("too_large", 0)


def timed(role, minute):
    """An opening with the time in it."""
    stamp = {"role": role, "content": f"It is Monday, 2026-03-02 10:{minute:02}."}
    return [stamp, user("Hello.")] if role == "system" else [stamp]


@pytest.mark.parametrize("session", ["", "named"])
@pytest.mark.parametrize("role", ["system", "user"])
def test_an_opening_that_holds_the_time_does_not_store_the_history_again(dana, role, session):
    turns = []
    for number in range(6):
        task = dana.chat([*timed(role, number), *turns], answer(f"Answer {number}."), session)
        turns += [said(answer(f"Answer {number}.")), user(f"Question {number}?")]
    stored = [line for line in outline(task) if line != "mark"]
    assert (Task.objects.count(), task.requests, len(stored)) == (1, 6, len(set(stored)))
    assert sum("It is Monday" in line for line in stored) == 6


def test_customers_who_differ_only_in_a_time_or_a_number_stay_apart(dana):
    def go_on(opening):
        return dana.chat([user(opening), said(answer("Your name?")), user("Kim.")], answer("Booked."))

    ten, eleven, order = (dana.chat([user(text)], answer("Your name?")) for text in ("10:00", "11:00", "9:00, A-1"))
    assert (go_on("10:00"), go_on("11:00")) == (ten, eleven)
    assert go_on("9:00, A-2") != order


def long_talk(turns, trace_of, ids=True):
    """Spans of a conversation whose instructions hold the time. Its words repeat, and without `ids` so do its calls."""
    history, spans = [], []
    for number in range(turns):
        trace, told = trace_of(number), f"Result {number}. " + "x" * 200
        history += [text_part("user", f"Question {number % 3}?")]
        call_id = f"c{number}" if ids else "c"
        opening, used = text_part("system", f"It is second {number}."), call_part("track", call_id, parcel="P-7")
        spans += [trace.model([opening, *history], used, "s"), trace.tool("track", call_id, told)]
        history += [used, result_part(call_id, told)]
        spans += [trace.model([opening, *history], text_part("assistant", "Done."), "s")]
        history += [text_part("assistant", "Done.")]
    return spans


@pytest.mark.parametrize("traces", ["one", "many"])
def test_one_more_span_costs_no_more_than_its_own_size_suggests(dana, traces):
    def cost(turns):
        """Entries read, bytes stored, and statements."""
        whole = Trace()
        *earlier, last = long_talk(turns, lambda number: whole if traces == "one" else Trace(10 * number))
        dana.export(earlier, f"turns-{turns}").raise_for_status()
        assemble()
        dana.export([last], f"turns-{turns}")
        counting = mock.patch.object(reading, "read_entry", wraps=reading.read_entry)
        with counting as read, CaptureQueriesContext(connection) as queries:
            assemble()
        assert Task.objects.get(agent=f"turns-{turns}").requests == 2 * turns
        size = sum(Spans.objects.filter(agent=f"turns-{turns}").values_list("size", flat=True))
        return read.call_count, size, len(queries)

    small, large = cost(10), cost(40)
    assert (large[0] / small[0] < 4.5, large[1] / small[1] < 4.5, large[2]) == (True, True, small[2])


@pytest.mark.parametrize("seed", range(20))
def test_stored_steps_give_the_transcript_that_reading_every_span_in_full_gives(monkeypatch, seed):
    chance, trace = random.Random(seed), Trace()
    is_patchy = seed % 4 > 0  # Some spans are lost, and some requests are sent with their history trimmed.
    sent = [span for span in long_talk(8, lambda _: trace, ids=is_patchy) if not is_patchy or chance.random() < 0.8]
    for span in chance.sample(sent, 3 * is_patchy):
        for pair in span["attributes"]:
            if pair["key"] == "gen_ai.input.messages":
                entries = json.loads(pair["value"]["stringValue"])
                pair["value"]["stringValue"] = json.dumps(entries[:1] + entries[1 + 4 * chance.randrange(2) :])
    chance.shuffle(sent)
    packed = "[]"
    for span in sent:
        packed = steps.pack(steps.each_once([*steps.unpack(packed), steps.read(span, has_just_arrived=True)]))

    def said_in(transcript):
        return [(m.role, m.text, [call.result and call.result.text for call in m.calls]) for m in transcript.messages]

    quick = said_in(as_one(steps.unpack(packed)))
    monkeypatch.setattr(reading, "first_reply_in", lambda *_: None)
    assert quick == said_in(from_spans(sent)[0])
