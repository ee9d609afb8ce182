"""The Messages format: replies that Anthropic really sent, and made-up ones where no recording exists."""

import json
from decimal import Decimal

import pytest

from loops.core.completion import AnsweredCall, AssistantTurn, ToolSpec, UserTurn
from loops.providers import Conversation, Model
from loops.providers.reading import Reading
from tests.providers.loopback import KEY, as_its_own, chunked, data, whole
from tests.support.shared import DATA, expected_of, needs_shared

FOLDER = DATA / "anthropic"
RECORDED = expected_of("anthropic")
FINISHES = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length", "pause_turn": "pause_turn"}
COUNT = ToolSpec("count", "Count.", {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}})


def replay(server, name):
    expected = RECORDED[name]
    raw = (FOLDER / expected["file"]).read_bytes()
    pieces = (raw[at : at + 61] for at in range(0, len(raw), 61))
    reply = chunked(pieces) if expected["stream"] else whole(raw, expected["http_status"])
    return expected, server.exchange(reply, profile="anthropic", stream=expected["stream"])


def request(*turns, first=True, **options):
    conversation = Conversation(Model("m", **{"profile": "anthropic", **options}), "Be brief.", [COUNT], "hash")
    for turn in turns:
        conversation.add(as_its_own(conversation, turn))
    return json.loads(conversation.body(first=first), parse_float=Decimal)


def calling(*fragments, stop="tool_use"):
    block = {"type": "tool_use", "id": "a", "name": "count", "input": {}}
    return [
        data({"type": "message_start", "message": {"id": "m", "usage": {"input_tokens": 3}}}),
        data({"type": "content_block_start", "index": 0, "content_block": block}),
        *(data({"type": "content_block_delta", "index": 0, "delta": {"partial_json": text}}) for text in fragments),
        data({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 4}}),
    ]


@needs_shared
@pytest.mark.parametrize("name", [name for name, expected in RECORDED.items() if not expected["error"]])
def test_a_recorded_reply_is_read_exactly_and_goes_back_with_its_signatures(server, name):
    expected, exchange = replay(server, name)
    reply, usage = exchange.outcome, exchange.usage
    assert (reply.finish_reason, reply.text or "") == (FINISHES[expected["finish_reason"]], expected["content"])
    assert len(reply.reasoning or "") == expected["reasoning_chars"]
    assert [(c.call_id, c.name, json.loads(c.arguments)) for c in reply.calls] == [
        (c["id"], c["name"], json.loads(c["arguments"] or "{}")) for c in expected["tool_calls"]
    ]
    assert [usage.input, usage.output, usage.total, usage.cached_input, usage.reasoning] == [
        expected["usage"][f"{kind}_tokens"] for kind in ("prompt", "completion", "total", "cached", "reasoning")
    ]
    assert (usage.cache_write or 0) == expected["wire_usage"]["cache_creation_input_tokens"]

    calls = tuple(AnsweredCall(c.call_id, c.name, c.arguments, "{}") for c in reply.calls)
    sent = request(UserTurn("Hi"), AssistantTurn(reply.text, calls, reply.reasoning, reply.message))["messages"][1]
    assert [block["type"] for block in sent["content"]] == expected["block_types"]
    assert [block["signature"] for block in sent["content"] if "signature" in block] == expected["signatures"]


@needs_shared
@pytest.mark.parametrize("name", [name for name, expected in RECORDED.items() if expected["error"]])
def test_a_recorded_error_is_classified(server, name):
    expected, exchange = replay(server, name)
    reason = "provider_auth" if expected["http_status"] == 401 else "provider_rejected"
    assert (exchange.outcome.stop_reason, exchange.outcome.message) == (reason, expected["error"]["message"])


def test_a_whole_request():
    calls = AnsweredCall("a", "count", '{"n": 1.10}', "one"), AnsweredCall("b", "count", '{"n', "bad", failed=True)
    turns = UserTurn("Hi"), AssistantTurn(" ", calls), UserTurn("Stop.")
    cached = {"cache_control": {"type": "ephemeral"}}
    assert request(*turns, thinking=True, reasoning_effort="low") == cached | {
        "model": "m",
        "max_tokens": 16000,
        "thinking": {"type": "adaptive", "display": "summarized"},
        "output_config": {"effort": "low"},
        "metadata": {"user_id": "hash"},
        "tools": [{"name": "count", "description": "Count.", "input_schema": COUNT.parameters}],
        "system": [{"type": "text", "text": "Be brief."} | cached],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
            {
                "role": "assistant",
                "content": [
                    {"type": "tool_use", "id": "a", "name": "count", "input": {"n": Decimal("1.10")}},
                    {"type": "tool_use", "id": "b", "name": "count", "input": {}},
                ],
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "a", "content": "one"},
                    {"type": "tool_result", "tool_use_id": "b", "content": "bad", "is_error": True},
                    {"type": "text", "text": "Stop."},
                ],
            },
        ],
    }


def test_choices_and_strict_tools():
    choices = [request(tool_choice=choice)["tool_choice"] for choice in ("required", "none", "count")]
    assert choices == [{"type": "any"}, {"type": "none"}, {"type": "tool", "name": "count"}]
    assert "tool_choice" not in request(tool_choice="required", first=False)
    [tool] = request(strict=True)["tools"]
    assert tool["strict"] is True
    assert tool["input_schema"]["properties"]["n"] == {"type": "integer", "description": 'Limits: {"minimum": 1}.'}


@pytest.mark.parametrize("profile, bearer", [("anthropic", None), ("generic", f"Bearer {KEY}")])
def test_the_key_goes_where_the_server_looks(server, profile, bearer):
    server.exchange(whole({}), profile=profile, api="messages")
    [seen] = server.seen
    assert (seen.path, seen.headers["x-api-key"], seen.headers.get("Authorization")) == ("/messages", KEY, bearer)
    assert seen.headers["anthropic-version"] == "2023-06-01"


@pytest.mark.parametrize("text", ['{"n":1e2}', '{"n": 1, "n": 2}', '{"n": 1', "[1]"])
def test_streamed_arguments_are_judged_as_they_were_written(server, text):
    exchange = server.exchange(chunked(calling(*text)), profile="anthropic", stream=True)
    assert (exchange.outcome.calls[0].arguments, exchange.usage.total) == (text, 7)


@pytest.mark.parametrize("stop, finish", [("max_tokens", "length"), ("refusal", "content_filter")])
def test_a_call_that_was_cut_is_no_round_of_calls(server, stop, finish):
    outcome = server.exchange(chunked(calling("{}", stop=stop)), profile="anthropic", stream=True).outcome
    assert outcome.finish_reason == finish


@pytest.mark.parametrize("kind, reason", [("overloaded_error", None), ("invalid_request_error", "provider_rejected")])
def test_an_error_inside_a_stream_discards_the_reply(server, kind, reason):
    events = [*calling("{}"), data({"type": "error", "error": {"type": kind, "message": "No."}})]
    failure = server.exchange(chunked(events), profile="anthropic", stream=True).outcome
    assert (failure.stop_reason, failure.message) == (reason, "No.")


def test_a_stream_assembles_to_the_unstreamed_reply():
    reading = Reading("messages")
    reading.feed(b"".join(calling('{"n"', ": 2}")))
    assert reading.reply()["content"] == [{"type": "tool_use", "id": "a", "name": "count", "input": {"n": 2}}]


def test_deepseek_is_offered_its_search_as_a_server_tool():
    sent = request(UserTurn("Hi"), profile="deepseek", api="messages", base_url="http://localhost", web_search=True)
    assert sent["tools"][-1] == {"type": "web_search_20250305", "name": "web_search"}
