"""The intake of spans, and the tasks that they make."""

import gzip
import json
import random

import pytest
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from loops.actions import recording, suites
from loops.ingest.models import Spans
from loops.ingest.traces import assembling
from loops.ingest.traces.spans import text_in
from loops.insight.models import SubAgentMark
from loops.models import Attempt, Task, ToolResult, transcript
from tests.ingest.support import PARCEL, Trace, assemble, call_part, outline, parcel_trace, result_part, text_part
from tests.support.pages import words

PROTOBUF = "application/x-protobuf"


def test_the_sdks_exporter_is_understood(dana):
    provider = TracerProvider(resource=Resource.create({"service.name": "my agent"}))
    options = {"headers": {"Authorization": f"Bearer {dana.token}"}, "compression": Compression.Gzip}
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{dana.url}/v1/traces", **options)))
    tracer = provider.get_tracer("test")
    with tracer.start_as_current_span("GET /chat", attributes={"url.full": "private"}):
        for span in parcel_trace("s").spans:
            attributes = {pair["key"]: next(iter(pair["value"].values())) for pair in span["attributes"]}
            tracer.start_span("step", attributes=attributes).end()
    tracer.start_span("SELECT").end()
    provider.shutdown()
    assemble()
    task = Task.objects.get()
    assert (task.agent, task.reference, task.status, task.tokens) == ("my-agent", "s", "recorded", 20)
    assert outline(task) == PARCEL


def two_turns():
    """Two traces of one conversation, which only their outermost spans name. The first has a sub-agent."""
    first, second = Trace(), Trace(100)
    asked, used = text_part("user", "Where is P-7?"), call_part("research", "c1")
    history = [asked, used, result_part("c1", "depot"), text_part("assistant", "At the depot.")]
    main = first.agent("main", parent=first.span({"session.id": "s"}, seconds=50), seconds=40)
    first.model([asked], used, parent=main)
    helper = first.agent("helper", parent=first.tool("research", "c1", "depot", parent=main, seconds=4.8), seconds=3.7)
    task, tracks = text_part("user", "Find it."), call_part("track", "c2")
    first.model([task], tracks, parent=helper)
    first.tool("track", "c2", "bay 4", parent=helper)
    first.model([task, tracks, result_part("c2", "bay 4")], text_part("assistant", "depot"), parent=helper)
    first.model(history[:3], history[3], parent=main)
    root = second.span({"session.id": "s"}, seconds=9)
    second.model([*history, text_part("user", "Thanks.")], text_part("assistant", "Welcome."), parent=root)
    return [*first.spans, *second.spans]


def all_about(task):
    marks = SubAgentMark.objects.filter(task=task).values_list("name", "round__number", "message__text")
    attempts = Attempt.objects.filter(task=task).values_list("round_number", "started_at", "seconds", "total_tokens")
    results = ToolResult.objects.filter(proposal__task=task).values_list("text", "seconds", "created_at")
    rows = marks, attempts, results, task.findings.values_list("rule", "round__number")
    counts = task.title, task.reference, task.requests, task.calls, task.tokens
    return outline(task), counts, [sorted(each, key=repr) for each in rows]


def test_any_order_repetition_and_batching_gives_the_same_task(dana):
    dana.export(two_turns(), "in-order")
    assemble()
    expected = all_about(task := Task.objects.get())
    assert (task.requests, task.calls, outline(task)[-2:]) == (5, 2, ["user: Thanks.", "model: Welcome."])
    assert set(SubAgentMark.objects.values_list("name", "round__number")) >= {("helper", 2), ("helper", 3)}
    for seed in range(12):
        chance, spans = random.Random(seed), two_turns()
        spans += chance.sample(spans, chance.randrange(len(spans)))
        chance.shuffle(spans)
        while spans:
            size = chance.randint(1, 4)
            assert dana.export(spans[:size], f"seed-{seed}").status_code == 200
            del spans[:size]
            if chance.random() < 0.7:
                assemble()
        assemble()
        assert all_about(Task.objects.get(agent=f"seed-{seed}")) == expected, seed


def test_a_late_span_leaves_the_task_its_address_and_its_earlier_rows(dana):
    spans = parcel_trace().spans
    dana.export(spans[:2])
    assemble()
    before = Task.objects.get().messages.get()
    dana.export(spans[2:])
    assemble()
    assert outline(before.task) == PARCEL


def test_two_accounts_traces_never_meet(dana, outsider):
    spans = parcel_trace("s").spans
    dana.export(spans[:1])
    outsider("eve").export(spans)
    assemble()
    assert {task.requester.username: task.requests for task in Task.objects.all()} == {"dana": 1, "eve": 2}


@pytest.mark.parametrize(
    ("sender", "service", "named", "team"),
    [
        ({}, "new", "", ""),
        ({"teams": ["a"]}, "new", "", "a"),
        ({"teams": ["a", "b"]}, "new", "b", "b"),
        ({"teams": ["a", "billing"]}, "billing", "a", "billing"),
        ({"teams": ["billing"], "only_agent": "billing"}, "billing", "", "billing"),
        ({"role": "developer"}, "new", "", ""),
        ({"teams": ["a", "b"]}, "new", "", None),
        ({"teams": ["a"]}, "new", "b", None),
        ({"teams": ["a"]}, "billing", "a", None),
        ({"only_agent": "desk"}, "new", "", None),
        ({"role": "auditor"}, "new", "", None),
    ],
)
def test_whose_team_a_trace_is(outsider, upstream, sender, service, named, team):
    upstream.serve("billing", team="billing")
    got = outsider("sender", **sender).export(parcel_trace().spans, service, Countersign_Team=named)
    assemble()
    expected = (403, []) if team is None else (200, [team])
    assert (got.status_code, list(Task.objects.values_list("team", flat=True))) == expected


def test_the_replies_are_those_of_the_specification(dana, settings):
    def post(body, kind="application/json", **headers):
        return dana.http.post("/v1/traces", content=body, headers={"Content-Type": kind, **headers})

    assert (post(b"{}").json(), post(b"", PROTOBUF).content) == ({}, b"")
    partly = dana.export([*parcel_trace().spans, {"traceId": "00", "spanId": "1"}]).json()
    assert partly["partialSuccess"]["rejectedSpans"] == "1"
    for body in (b"{", b"[]", b'{"resourceSpans": 7}', b"[" * 99_999, b"\xff"):
        assert (post(body).status_code, bool(post(body).json()["message"])) == (400, True)
    broken = post(b"\x0a\xff", PROTOBUF)
    assert (broken.status_code, broken.headers["Content-Type"]) == (400, PROTOBUF)
    assert (post(b"{}", "text/plain").status_code, post(b"{}", Authorization="").status_code) == (415, 401)
    settings.REQUEST_BYTES = 10_000
    assert post(gzip.compress(b" " * 1_000_000), **{"Content-Encoding": "gzip"}).status_code == 413


def test_any_value_in_any_field_of_a_span_is_taken_or_refused(dana):
    odd = [None, True, -1, 1e308, 10**30, "", "\x00\ud800", [], [None], {}, {"values": 7}, "[[", '[{"parts": 7}]']
    for value in odd:
        spans = []
        for field in ("name", "parentSpanId", "startTimeUnixNano", "endTimeUnixNano", "attributes", "events", "status"):
            spans += [span | {field: value} for span in parcel_trace().spans]
        for at in range(7):
            for span in parcel_trace().spans:
                span["attributes"][at % len(span["attributes"])]["value"] = {"stringValue": value}
                spans.append(span)
        body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})
        assert dana.http.post("/v1/traces", content=body, headers={"Content-Type": "application/json"}).is_success
    assemble()
    assert set(Spans.objects.values_list("fault", "is_waiting")) == {("", False)}


def test_a_backlog_is_told_to_come_back_and_holds_up_no_other_account(dana, outsider, monkeypatch):
    monkeypatch.setattr(recording, "MOST_WAITING_SPANS", 3)
    assert dana.export(parcel_trace().spans).is_success
    refused = dana.export(parcel_trace().spans)
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "5")
    assert outsider("eve").export(parcel_trace().spans).is_success
    assemble()
    assert dana.export(parcel_trace().spans).is_success


def test_spans_that_make_no_task_are_counted(dana, monkeypatch, settings):
    monkeypatch.setattr(assembling, "LARGEST_CONVERSATION", 10)
    settings.METRICS_TOKEN, metrics = "metrics", {"Authorization": "Bearer metrics"}
    dana.export(parcel_trace().spans)
    assert "countersign_spans_waiting 3.0" in dana.http.get("/metrics", headers=metrics).text
    assemble()
    assert 'countersign_recent_spans_dropped{cause="too_large"} 3.0' in dana.http.get("/metrics", headers=metrics).text


def test_the_page_says_which_setting_captures_content_and_what_the_provider_refused(dana, engine):
    bare, refused = Trace(), Trace()
    bare.span({"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"})
    unanswered = [text_part("user", "Hi"), call_part("track", "c1"), text_part("user", "Well?")]
    refused.model(unanswered, None, error="400: a call has no result")
    dana.export(bare.spans, "bare")
    dana.export(refused.spans, "refused")
    assemble()
    pages = {task.agent: engine.client("operator").get(f"/tasks/{task.pk}/") for task in Task.objects.all()}
    assert "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT" in words(pages["bare"])
    assert "The provider said 400: a call has no result Lint cannot explain" in words(pages["refused"])


def test_the_senders_token_is_not_stored_with_its_spans(dana):
    dana.export(parcel_trace(told=f"OPENAI_API_KEY={dana.token}").spans)
    stored = text_in(Spans.objects.get())
    assert ("OPENAI_API_KEY=[key]" in stored, dana.token in stored) == (True, False)


def test_a_late_span_leaves_a_suite_its_case(dana, engine):
    first, late, last = parcel_trace().spans
    dana.export([first, last])
    assemble()
    task, developer = Task.objects.get(), engine.actor("developer")
    suite = suites.create(developer, "parcels")
    suites.add(developer, suite.pk, [task.pk])
    case = suite.cases.get()
    dana.export([late])
    assemble()
    assert (suite.cases.get(), suite.cases.get().message, outline(task)) == (case, task.messages.get(), PARCEL)


def test_a_reader_gets_whole_rounds_although_a_late_span_replaces_them_meanwhile(dana, monkeypatch):
    trace = parcel_trace()
    dana.export(trace.spans[2:])
    assemble()
    dana.export(trace.spans[:2])
    attach = transcript.attach_proposals

    def assemble_first(*given):
        monkeypatch.setattr(transcript, "attach_proposals", attach)
        assemble()
        attach(*given)

    monkeypatch.setattr(transcript, "attach_proposals", assemble_first)
    assert outline(Task.objects.get()) == PARCEL
