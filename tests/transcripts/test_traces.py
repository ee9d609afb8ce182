import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loops.transcripts import UnreadableError, from_spans, lint
from tests.transcripts.test_reading import slots

SECOND, START = 10**9, 1_790_000_000
ARGUMENTS = '{"parcel": "P-1"}'
CALL = {"id": "c1", "type": "function", "function": {"name": "track", "arguments": ARGUMENTS}}
USER, DONE = {"role": "user", "content": "Where is P-1?"}, {"role": "assistant", "content": "In Łódź."}
ASKS, TOLD = {"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "tool_call_id": "c1", "content": "Łódź"}


def span(number, attributes, parent=0, trace=1, seconds=1, **more):
    times = {"start_time": (START + 2 * number) * SECOND, "end_time": (START + 2 * number + seconds) * SECOND}
    ids = {"trace_id": f"{trace:032x}", "span_id": f"{number:016x}", "parent_span_id": f"{parent:016x}"}
    return {"name": "step", "attributes": attributes, **ids, **times, **more}


def flat(prefix, value):
    if not isinstance(value, dict | list):
        return {prefix: value}
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    return {name: leaf for key, inner in pairs for name, leaf in flat(f"{prefix}.{key}", inner).items()}


def parts(message):
    if message["role"] == "tool":
        found = [{"type": "tool_call_response", "id": message["tool_call_id"], "response": message["content"]}]
    else:
        found = [{"type": "tool_call", "id": call["id"], **call["function"]} for call in message.get("tool_calls", [])]
    return {"role": message["role"], "parts": found or [{"type": "text", "content": message["content"]}]}


CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m", "gen_ai.usage.input_tokens": 7}
TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "track", "gen_ai.tool.call.id": "c1"}


def genai(number, history, reply, **more):
    said = {"gen_ai.input.messages": [*map(parts, history)], "gen_ai.output.messages": [parts(reply)]}
    return span(number, CHAT | {name: json.dumps(value) for name, value in said.items()}, **more)


def older_events(number, history, reply):
    bodies = [(f"gen_ai.{each['role']}.message", {**each, "id": each.get("tool_call_id")}) for each in history]
    bodies.append(("gen_ai.choice", {"message": reply}))
    return span(
        number, CHAT, events=[{"name": n, "attributes": {"gen_ai.event.content": json.dumps(b)}} for n, b in bodies]
    )


def openinference(number, history, reply):
    def wrapped(messages):
        return [
            {"message": each | {"tool_calls": [{"tool_call": c} for c in each.get("tool_calls", [])]}}
            for each in messages
        ]

    said = flat("llm.input_messages", wrapped(history)) | flat("llm.output_messages", wrapped([reply]))
    return span(number, {"openinference.span.kind": "LLM", "llm.model_name": "m", "llm.token_count.prompt": 7, **said})


def openllmetry(number, history, reply):
    def plain(messages):
        return [
            each | {"tool_calls": [{"id": c["id"], **c["function"]} for c in each.get("tool_calls", [])]}
            for each in messages
        ]

    said = flat("gen_ai.prompt", plain(history)) | flat("gen_ai.completion", plain([reply]))
    return span(
        number, {"llm.request.type": "chat", "gen_ai.request.model": "m", "gen_ai.usage.prompt_tokens": 7, **said}
    )


def vercel(number, history, reply):
    made = [{"toolCallId": "c1", "toolName": "track", "input": ARGUMENTS}] if reply is ASKS else []
    said = {"ai.prompt.messages": json.dumps(history), "ai.response.toolCalls": json.dumps(made)}
    facts = {"ai.operationId": "ai.streamText.doStream", "ai.model.id": "m", "ai.usage.inputTokens": 7}
    return span(number, facts | said | {"ai.response.text": reply.get("content", "")})


CONVENTIONS = {
    genai: TOOL,
    older_events: TOOL,
    openinference: {"openinference.span.kind": "TOOL", "tool.name": "track", "input.value": "{'parcel': 'P-1'}"},
    openllmetry: {"traceloop.span.kind": "tool", "traceloop.entity.name": "track"},
    vercel: {"ai.operationId": "ai.toolCall", "ai.toolCall.name": "track", "ai.toolCall.id": "c1"},
}


def run(convention=genai):
    return [convention(1, [USER], ASKS), span(2, CONVENTIONS[convention]), convention(3, [USER, ASKS, TOLD], DONE)]


def outline(transcript):
    return [
        (turn.sub_agent, turn.text, [(call.tool, call.result and call.result.text) for call in turn.calls])
        for turn in transcript.turns()
        if turn.role != "tool"
    ]


WHOLE = [("", "Where is P-1?", []), ("", "", [("track", "Łódź")]), ("", "In Łódź.", [])]


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_each_convention_gives_the_conversation_with_its_times(convention):
    [transcript] = from_spans(run(convention))
    assert (outline(transcript), lint(transcript), transcript.capture_hint) == (WHOLE, [], "")
    asking = transcript.turns()[1]
    moments = asking.started_at, asking.at, asking.calls[0].result.started_at, asking.calls[0].result.at
    assert [moment.timestamp() - START for moment in moments] == [2, 3, 4, 5]
    assert (asking.model, asking.usage.input, asking.calls[0].arguments) == ("m", 7, ARGUMENTS)


def as_otlp(plain):
    pairs = [
        {"key": k, "value": {"intValue": str(v)} if type(v) is int else {"stringValue": v}}
        for k, v in plain["attributes"].items()
    ]
    times = {"startTimeUnixNano": str(plain["start_time"]), "endTimeUnixNano": str(plain["end_time"])}
    return {"traceId": plain["trace_id"], "spanId": plain["span_id"], "name": "step", "attributes": pairs, **times}


def test_each_way_of_saving_spans(load):
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": "desk"}}]}
    groups = [{"resource": resource, "scopeSpans": [{"spans": [as_otlp(each)]}]} for each in run()]
    lines = "\n".join(json.dumps({"resourceSpans": [group]}) for group in groups)
    for saved in ({"resourceSpans": groups}, {"batches": groups}, {"trace": {"resourceSpans": groups}}, lines):
        assert [(outline(each), each.format) for each in load(saved)] == [(WHOLE, "otel")]
    assert outline(load(run())[0]) == outline(load({"spans": run()})[0]) == WHOLE
    with pytest.raises(UnreadableError, match="no request to a model"):
        load([span(1, {"http.method": "GET"})])


def session():
    """Two traces of one conversation, in which the user says the same thing twice, and a sub-agent runs."""
    named = {"gen_ai.conversation.id": "talk"}
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "scout", "gen_ai.conversation.id": "own"}
    return [
        span(0, named, parent=99, seconds=20),
        genai(1, [USER], ASKS),
        span(2, TOOL, seconds=5),
        span(3, agent, parent=2, seconds=3),
        genai(4, [USER], {"role": "assistant", "content": "Łódź"}, parent=3),
        genai(5, [USER, ASKS, TOLD], DONE),
        span(20, named, trace=2, seconds=9),
        genai(21, [USER, ASKS, TOLD, DONE, USER], DONE, parent=20, trace=2),
    ]


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.permutations(session() + session()[::2]))
def test_any_order_and_repetition_gives_the_same_conversation(spans):
    [transcript] = from_spans(spans)
    scout = [("scout", "Where is P-1?", []), ("scout", "Łódź", [])]
    assert outline(transcript) == [*WHOLE[:2], *scout, WHOLE[2], WHOLE[0], WHOLE[2]]
    assert (transcript.place, transcript.digest()) == ("conversation talk", from_spans(session())[0].digest())


def test_a_file_gives_a_transcript_for_each_trace(load):
    assert [each.place for each in load(session())] == [f"trace {number:032x}" for number in (1, 2)]


def test_a_request_that_two_tracers_recorded_counts_once():
    nested = [*run(), genai(0, [USER], ASKS, parent=99, seconds=3)]
    beside = [*run(), genai(0, [USER], ASKS, parent=99, seconds=3) | {"span_id": "other"}]
    assert [outline(from_spans(spans)[0]) for spans in (nested, beside)] == [WHOLE, WHOLE]


def test_a_history_that_is_trimmed_or_held_by_the_provider():
    for history in ([ASKS, TOLD], [TOLD], [USER, TOLD]):
        [transcript] = from_spans([genai(1, [USER], ASKS), genai(3, history, DONE)])
        assert (outline(transcript), lint(transcript)) == (WHOLE, [])


def test_a_server_that_gives_every_call_one_id():
    again = {"role": "assistant", "tool_calls": [CALL | {"function": {"name": "track", "arguments": "{}"}}]}
    steps = [USER, ASKS, TOLD, again, TOLD | {"content": "Leeds"}, DONE]
    for trimmed in (0, 3):
        spans = [genai(1, steps[:1], ASKS), genai(3, steps[:3], again), genai(5, steps[trimmed:5], DONE)]
        assert [call.result.text for call in from_spans(spans)[0].calls] == ["Łódź", "Leeds"]


def test_a_failed_request_with_an_empty_reply_is_no_round():
    failed = openinference(1, [USER], {"role": "assistant"}) | {"status": {"code": 2, "message": "Refused."}}
    [transcript] = from_spans([failed])
    assert ([message.role for message in transcript.messages], transcript.refusal) == (["user"], "Refused.")


def test_faults_in_a_history_are_found():
    [transcript] = from_spans([genai(1, [USER], ASKS), genai(3, [USER, ASKS, USER], DONE)])
    assert [found.rule for found in lint(transcript)] == ["unanswered_call"]


def test_without_content_the_steps_are_kept_and_the_setting_is_named():
    failed = span(2, TOOL, status={"code": 2, "message": "Timed out."})
    [transcript] = from_spans([span(1, CHAT), failed, span(3, CHAT)])
    assert (outline(transcript), lint(transcript)) == ([("", "", [("track", "Timed out.")]), ("", "", [])], [])
    assert (transcript.calls[0].result.is_error, "CAPTURE_MESSAGE_CONTENT" in transcript.notes[0]) == (True, True)


def observation(number, kind, given, made):
    start = f"2026-01-02T03:04:0{number}Z"
    return {
        "id": str(number),
        "traceId": "t",
        "type": kind,
        "name": "track",
        "startTime": start,
        "input": given,
        "output": made,
    }


def langsmith(number, kind, given, made):
    start = f"2026-01-02T03:04:0{number}"
    posted = {"operation": "post", "id": str(number), "trace_id": "t", "run_type": kind, "name": "track"}
    return [posted | {"start_time": start, "inputs": given}, {"operation": "patch", "id": str(number), "outputs": made}]


OBSERVATIONS = [
    observation(3, "GENERATION", json.dumps([USER, ASKS, TOLD]), "In Łódź."),
    observation(2, "TOOL", ARGUMENTS, "Łódź"),
    observation(1, "GENERATION", {"messages": [USER], "model": "m"}, ASKS),
]
RUNS = [
    *langsmith(1, "llm", {"messages": [[USER]]}, {"generations": [[{"message": ASKS}]]}),
    *langsmith(2, "tool", {"input": "{'parcel': 'P-1'}"}, {"output": "Łódź"}),
    *langsmith(3, "llm", {"messages": [USER, ASKS, TOLD]}, {"choices": [{"message": DONE}]}),
]


@pytest.mark.parametrize(
    "saved", [OBSERVATIONS, {"data": OBSERVATIONS}, {"id": "t", "observations": OBSERVATIONS}, RUNS]
)
def test_langfuse_and_langsmith(load, saved):
    [transcript] = load(saved)
    assert (outline(transcript), lint(transcript)) == (WHOLE, [])


def test_a_single_generation_keeps_its_output(load):
    assert [call.tool for call in load(OBSERVATIONS[2])[0].calls] == ["track"]


@pytest.mark.parametrize("saved", [*map(run, CONVENTIONS), [as_otlp(run()[0])], OBSERVATIONS, RUNS])
def test_a_wrong_type_anywhere_is_read_or_refused(load, saved):
    data = copy.deepcopy(saved)
    for holder, key in list(slots(data)):
        original = holder[key]
        for holder[key] in (None, [[1]], {"type": {}}, '[{"type": []}, 1]'):
            try:
                transcripts = load(data)
            except UnreadableError:
                continue
            for transcript in transcripts:
                assert all(found.message_index in (None, *range(len(transcript.entries))) for found in lint(transcript))
        holder[key] = original


@pytest.mark.parametrize(("in_reply", "in_history"), [("call_1", "fc_1"), ("fc_1", "call_1")])
def test_a_call_with_an_item_id_and_a_call_id_is_one_call(load, in_reply, in_history):
    def asks(call_id):
        return {"role": "assistant", "parts": [{"type": "tool_call", "id": call_id, "name": "f", "arguments": {}}]}

    def chat(number, inputs, output):
        said = {"gen_ai.input.messages": json.dumps(inputs), "gen_ai.output.messages": json.dumps([output])}
        return {"trace_id": "t", "span_id": f"s{number}", "name": "chat", "attributes": said}

    user, done = ({"role": role, "parts": [{"type": "text", "content": "Hi"}]} for role in ("user", "assistant"))
    told = {"role": "tool", "parts": [{"type": "tool_call_response", "id": "call_1", "response": "ok"}]}
    [transcript] = load([chat(1, [user], asks(in_reply)), chat(2, [user, asks(in_history), told], done)])
    assert [(call.call_id, call.result.text) for call in transcript.calls] == [("call_1", "ok")]
    assert lint(transcript) == []


def test_a_root_run_that_gives_back_only_what_it_added(load):
    inputs, outputs = ({"messages": [{"type": kind, "content": kind}]} for kind in ("human", "ai"))
    [transcript] = load([{"id": "r", "run_type": "chain", "inputs": inputs, "outputs": outputs}])
    assert [message.text for message in transcript.messages] == ["human", "ai"]
