"""Each kind of file that has a reader, and each way in which one used to be misread."""

import base64
import json
from collections import Counter

import pytest

from loops.core.completion import Usage
from loops.transcripts import UnreadableError, lint, read_exchange
from tests.support.shared import DATA, expected_of, needs_shared

USER, DONE = {"role": "user", "content": "Where is P-1?"}, {"role": "assistant", "content": "In Łódź."}
ARGUMENTS = {"parcel": "P-1"}
TEXT = json.dumps(ARGUMENTS)
FUNCTION = {"name": "track", "arguments": TEXT}
ASKS = {"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": FUNCTION}]}
VERCEL = {"toolCallId": "c", "toolName": "track"}


def says(*content, role="assistant"):
    return {"role": role, "content": list(content)}


def rollout(second, kind, **payload):
    return {"timestamp": f"2026-01-02T03:04:{second:02}Z", "type": kind, "payload": payload}


def item(second, **fields):
    return rollout(second, "response_item", **fields)


def tokens(second, count):
    usage = {"input_tokens": count, "cached_input_tokens": 2, "output_tokens": 1}
    return rollout(second, "event_msg", type="token_count", info={"last_token_usage": usage})


CODEX = [
    rollout(0, "turn_context", model="gpt-5"),
    item(0, type="message", **USER),
    item(2, type="function_call", call_id="c", **FUNCTION),
    tokens(2, 10),
    tokens(2, 10),
    item(7, type="function_call_output", call_id="c", output="Łódź"),
    item(8, type="message", **DONE),
    tokens(8, 20),
]
# In each, the model calls track, is told Łódź, and answers.
ONE_CALL = {
    "bedrock": [
        says({"text": "Where?"}, {"cachePoint": {"type": "default"}}, role="user"),
        says({"reasoningContent": {}}, {"toolUse": {"toolUseId": "c", "name": "track", "input": ARGUMENTS}}),
        says({"toolResult": {"toolUseId": "c", "content": [{"text": "Łódź"}]}}, role="user"),
        says({"text": "In Łódź."}),
    ],
    "vercel model": [
        says({"type": "tool-call", **VERCEL, "input": ARGUMENTS}),
        says({"type": "tool-result", **VERCEL, "output": {"type": "json", "value": "Łódź"}}, role="tool"),
        DONE,
    ],
    "vercel 4": [
        says({"type": "tool-call", **VERCEL, "args": ARGUMENTS}),
        says({"type": "tool-result", **VERCEL, "result": "Łódź"}, role="tool"),
        DONE,
    ],
    "vercel ui": [
        {
            "role": "assistant",
            "parts": [
                {"type": "step-start"},
                {"type": "tool-search", "toolCallId": "s", "state": "output-available", "providerExecuted": True},
                {
                    "type": "tool-track",
                    "toolCallId": "c",
                    "state": "output-available",
                    "input": ARGUMENTS,
                    "output": "Łódź",
                },
                {"type": "step-start"},
                {"type": "text", "text": "In Łódź."},
                {"type": "source-url", "url": "x"},
            ],
        }
    ],
    "vercel invocations": [
        {**DONE, "toolInvocations": [{**VERCEL, "state": "result", "args": ARGUMENTS, "result": "Łódź"}]}
    ],
    "chat camelCase": [
        {"role": "assistant", "toolCalls": ASKS["tool_calls"]},
        {"role": "tool", "toolCallId": "c", "content": "Łódź"},
        DONE,
    ],
    "chat of SWE-agent": {"history": [ASKS, {"role": "tool", "tool_call_ids": ["c"], "content": "Łódź"}, DONE]},
    "ollama": {
        "model": "deepseek-r1:8b",
        "messages": [
            {"role": "assistant", "tool_calls": [{"function": {"name": "track", "arguments": ARGUMENTS}}]},
            {"role": "tool", "content": "Łódź"},
            DONE,
        ],
    },
    "responses in JavaScript": [
        {"type": "function_call", "callId": "c", **FUNCTION},
        {"type": "function_call_result", "callId": "c", "output": {"type": "text", "text": "Łódź"}},
        DONE,
    ],
    "interactions": {
        "model": "gemini-3-pro",
        "input": [
            {"type": "user_input", "content": [{"type": "text", "text": "Where?"}]},
            {"type": "thought", "signature": "s"},
            {"type": "function_call", "id": "c", "name": "track", "arguments": ARGUMENTS},
            {"type": "function_result", "call_id": "c", "result": [{"type": "text", "text": "Łódź"}]},
            {"type": "model_output", "content": [{"type": "text", "text": "In Łódź."}]},
        ],
    },
    "codex": CODEX,
    "atif": {
        "schema_version": "ATIF-v1.7",
        "steps": [
            {
                "step_id": 1,
                "source": "agent",
                "tool_calls": [{"tool_call_id": "c", "function_name": "track", "arguments": ARGUMENTS}],
                "observation": {"results": [{"content": "Łódź"}]},
            },
            {"step_id": 2, "source": "agent", "message": "In Łódź."},
        ],
    },
    "openhands": [
        {"id": 0, "source": "user", "action": "recall", "args": {}},
        {"id": 1, "source": "agent", "action": "track", "args": ARGUMENTS},
        {"id": 2, "source": "agent", "observation": "track", "cause": 1, "content": "Łódź"},
        {"id": 3, "source": "agent", "action": "message", "args": {"content": "In Łódź."}},
    ],
    "openhands SDK": [
        {"kind": "ActionEvent", "source": "agent", "tool_name": "track", "tool_call_id": "c", "tool_call": FUNCTION},
        {"kind": "ObservationEvent", "source": "environment", "tool_call_id": "c", "observation": {"content": "Łódź"}},
        {"kind": "MessageEvent", "source": "agent", "llm_message": DONE},
    ],
}


@pytest.mark.parametrize("name", ONE_CALL)
def test_each_gives_the_call_its_result_and_the_answer(load, name):
    [transcript] = load(ONE_CALL[name])
    asking, answer = [turn for turn in transcript.turns() if turn.round]
    assert (transcript.format, lint(transcript)) == (name.split()[0], [])
    assert [(call.tool, call.arguments, call.result.text) for call in asking.calls] == [("track", TEXT, "Łódź")]
    assert (answer.text, answer.calls) == ("In Łódź.", [])
    assert [entry.index for entry in transcript.entries] == list(range(len(transcript.entries)))


UNREAD = {
    "a part": ([USER, says({"invokeAction": {"id": "a"}})], 1),
    "a typed part": ([{"role": "assistant", "parts": [{"type": "widget", "run": "x"}]}], 0),
    "a Gemini part": ([{"role": "model", "parts": [{"text": "x"}, {"novelCall": {"name": "f"}}]}], 0),
    "a key": ([USER, {**DONE, "actions": [{"name": "f", "args": {}}]}], 1),
    "a key of another format": ([{"role": "model", "parts": [{"text": "x"}], "tool_calls": ASKS["tool_calls"]}], 0),
    "text under another key": ([USER, {"role": "assistant", "utterance": "Hi"}], 1),
    "calls as text that is no JSON": ([USER, {**DONE, "tool_calls": "track(P-1)"}], 1),
    "parts saved as text": ([USER, {"role": "assistant", "content": '[{"type": "tool_use", "name": "f"}]'}], 1),
    "a message that is itself a call": ([USER, {**DONE, "tool": "track", "arguments": TEXT}], 1),
    "a key beside a part's text": ([USER, says({"type": "text", "text": "x", "tool_calls": ASKS["tool_calls"]})], 1),
    "a key given twice": ('[{"role": "assistant", "tool_calls": [{}], "content": "x", "tool_calls": null}]', 0),
    "an entry": ([USER, {"type": "teleport_call", "to": "Mars"}], 1),
    "a line of another log": ([USER, {"type": "toolUse", "uuid": "u", "name": "f"}], 1),
    "an item of a rollout": ([*CODEX, item(9, type="teleport_call")], 8),
    "a reply beside the request": ({"messages": [USER], "completion": ASKS}, None),
    "a second choice": ({"choices": [{"message": DONE}, {"message": ASKS}]}, None),
}


@pytest.mark.parametrize(("data", "index"), UNREAD.values(), ids=UNREAD)
def test_what_may_hold_a_call_and_was_not_read_is_said(load, data, index):
    for keep_raw in (True, False):
        found = lint(load(data, keep_raw=keep_raw)[0])
        assert [(each.rule, each.message_index) for each in found] == [("unread_content", index)]


def test_what_holds_no_call_or_only_a_copy_is_not(load):
    image = {"type": "image_url", "image_url": {"url": "x"}}
    entries = [says(image, role="user"), {**ASKS, "raw": ASKS, "usage": {"tool_calls": 1}}]
    expected = {"actions": [{"name": "refund", "arguments": {}}]}
    assert [found.rule for found in lint(load({"messages": entries, "task": expected})[0])] == ["open_call"]


@pytest.mark.parametrize("data", [[{"role": "user", "email": "a@b.c"}], {"parts": [{"sku": 1}]}, {"steps": [{"a": 1}]}])
def test_other_data_is_not_claimed(load, data):
    with pytest.raises(UnreadableError, match="known format"):
        load(data)


@pytest.mark.parametrize("outcome", ["success", "failed", "denied", "retried", "interrupted", "skipped"])
def test_pydantic_ai_outcomes_and_instructions(load, outcome):
    ask = {"kind": "request", "instructions": "Be brief.", "parts": [{"part_kind": "user-prompt", "content": "Hi"}]}
    call = {"kind": "response", "parts": [{"part_kind": "tool-call", "tool_name": "f", "tool_call_id": "c"}]}
    told = {**ask, "parts": [{"part_kind": "tool-return", "tool_call_id": "c", "content": "", "outcome": outcome}]}
    [transcript] = load([ask, call, told])
    assert transcript.calls[0].result.is_error == (outcome != "success")
    assert [message.instructions for message in transcript.messages] == ["Be brief.", "", ""]


def test_a_log_gives_times_usage_and_models(load):
    asking, answer = [turn for turn in load(CODEX)[0].turns() if turn.round]
    result = asking.calls[0].result
    assert [each.second for each in (asking.started_at, asking.at, result.started_at, result.at, answer.at)] == [
        0,
        2,
        2,
        7,
        8,
    ]
    assert (asking.usage, answer.usage.total, answer.model) == (Usage(10, 2, 1, None, 11), 21, "gpt-5")


def test_a_trajectory_holds_its_sub_agents(load):
    inner = {**ONE_CALL["atif"], "agent": {"name": "scout"}}
    [transcript] = load({**ONE_CALL["atif"], "subagent_trajectories": [inner]})
    assert [(turn.sub_agent, len(turn.calls)) for turn in transcript.turns()] == [
        ("", 1),
        ("", 0),
        ("scout", 1),
        ("scout", 0),
    ]
    assert lint(transcript) == []


def events(*payloads):
    return "".join(f"event: x\ndata: {json.dumps(each)}\n\n" for each in payloads)


def chunk(finish=None, **delta):
    return {"id": "r", "model": "m-1", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


PIECES = TEXT[:5], TEXT[5:]
ITEM = {"type": "function_call", "call_id": "c", **FUNCTION}
STREAMS = {
    "/v1/chat/completions": [
        chunk(tool_calls=[{"index": 0, "id": "c", "function": {"name": "track"}}]),
        *(chunk(tool_calls=[{"index": 0, "function": {"arguments": piece}}]) for piece in PIECES),
        chunk("tool_calls") | {"usage": {"prompt_tokens": 7, "completion_tokens": 2}},
    ],
    "/v1/responses": [
        {"type": "response.output_item.added", "output_index": 0, "item": ITEM | {"arguments": ""}},
        *({"type": "response.function_call_arguments.delta", "output_index": 0, "delta": piece} for piece in PIECES),
        {
            "type": "response.completed",
            "response": {"model": "m-1", "output": [ITEM], "usage": {"input_tokens": 7, "output_tokens": 2}},
        },
    ],
    "/v1/messages": [
        {
            "type": "message_start",
            "message": {"model": "m-1", "usage": {"input_tokens": 3, "cache_read_input_tokens": 4}},
        },
        {"type": "content_block_start", "index": 0, "content_block": {"type": "tool_use", "id": "c", "name": "track"}},
        *(
            {"type": "content_block_delta", "index": 0, "delta": {"type": "input_json_delta", "partial_json": piece}}
            for piece in PIECES
        ),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 2}},
    ],
}


@pytest.mark.parametrize(("path", "stream"), STREAMS.items(), ids=STREAMS)
def test_a_stream_whole_or_cut_with_its_request_or_without(load, path, stream):
    request = {"model": "m", "input" if "responses" in path else "messages": [USER]}
    whole, cut = (read_exchange(request, text.encode(), path) for text in (events(*stream), events(*stream)[:-30]))
    alone = [load(text)[0] for text in (events(*stream), "\n".join(map(json.dumps, stream)), stream)]
    for transcript in (whole, cut, *alone):
        assert ([(call.call_id, call.arguments) for call in transcript.calls], transcript.is_cut) == (
            [("c", TEXT)],
            transcript is cut,
        )
    reply = whole.turns()[-1]
    assert (reply.model, reply.usage.input, reply.usage.total, reply.messages[0].in_reply) == ("m-1", 7, 9, True)


OTHER_STREAMS = {
    "gemini": [
        {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": reason}]}
        for part, reason in [
            ({"text": "One "}, None),
            ({"text": "moment."}, None),
            ({"functionCall": {"name": "track", "args": ARGUMENTS}}, None),
            ({"text": ""}, "STOP"),
        ]
    ],
    "ollama": [
        {"message": {"role": "assistant", "content": "One "}, "done": False},
        {
            "message": {"content": "moment.", "tool_calls": [{"function": {**FUNCTION, "arguments": ARGUMENTS}}]},
            "done": False,
        },
        {"message": {"content": ""}, "done": True},
    ],
    "bedrock": [
        {"messageStart": {"role": "assistant"}},
        *({"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": text}}} for text in ("One ", "moment.")),
        {"contentBlockStart": {"contentBlockIndex": 1, "start": {"toolUse": {"toolUseId": "c", "name": "track"}}}},
        {"contentBlockDelta": {"contentBlockIndex": 1, "delta": {"toolUse": {"input": TEXT}}}},
        {"messageStop": {"stopReason": "tool_use"}},
    ],
    "vercel": [
        {"type": "start"},
        *({"type": "text-delta", "id": "t", "delta": text} for text in ("One ", "moment.")),
        {"type": "tool-input-available", **VERCEL, "input": ARGUMENTS},
        {"type": "finish"},
    ],
}


@pytest.mark.parametrize("stream", OTHER_STREAMS.values(), ids=OTHER_STREAMS)
def test_the_streams_of_other_apis(load, stream):
    for given, is_cut in ((stream, False), (stream[:-1], True)):
        for text in (events(*given), "\n".join(map(json.dumps, given))):
            [transcript] = load(text)
            assert [(call.tool, call.arguments) for call in transcript.calls] == [("track", TEXT)]
            assert (transcript.messages[0].text, transcript.is_cut) == ("One moment.", is_cut)


def test_a_refusal_is_kept():
    transcript = read_exchange({"model": "m", "messages": [USER]}, b'{"error": {"message": "No."}}')
    assert (transcript.refusal, len(transcript.messages)) == ("No.", 1)
    assert read_exchange({"model": "m", "messages": [USER]}, b"<html>").refusal == ""
    assert read_exchange({"model": "m"}, b"{}") is None


def test_a_har_file_gives_its_exchanges_and_none_of_their_keys(load):
    def entry(body, reply, url):
        request = {"url": url, "headers": [{"value": "sk-secret"}], "postData": {"text": json.dumps(body)}}
        content = {"text": base64.b64encode(reply.encode()).decode(), "encoding": "base64"}
        return {
            "startedDateTime": "2026-01-02T03:04:05Z",
            "time": 1500.5,
            "request": request,
            "response": {"content": content},
        }

    asking = {"role": "user", "parts": [{"text": "Hi"}]}
    gemini = {"contents": [asking, {"role": "model", "parts": [{"functionCall": {"name": "f"}}]}]}
    entries = [
        entry({"events": [{"name": "click"}]}, "", "http://localhost/analytics"),
        entry({"model": "m", "messages": [USER]}, events(*STREAMS["/v1/chat/completions"]), "http://localhost/chat"),
        entry(gemini, "", "http://localhost/v1beta/models/gemini-3-pro:generateContent?key=sk-secret"),
    ]
    first, second = load({"log": {"entries": entries}})
    assert (first.calls[0].arguments, (first.turns()[-1].at - first.turns()[-1].started_at).total_seconds()) == (
        TEXT,
        1.5005,
    )
    assert [found.rule for found in lint(second)] == ["missing_signature", "open_call"]
    assert "sk-secret" not in repr([first, second])


@needs_shared
def test_real_files_are_read_whole_and_without_alarm(load):
    for name, expected in expected_of("more-transcripts").items():
        [transcript] = load((DATA / "more-transcripts" / name).read_bytes())
        assert Counter(call.tool for call in transcript.calls) == expected["tools"], name
        assert [found.rule for found in lint(transcript)] == ["open_call"] * expected["unanswered"], name
