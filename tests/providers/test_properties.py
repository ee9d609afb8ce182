import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from loops.core.completion import AnsweredCall, AssistantTurn, Completion, Failure, ProposedCall
from loops.providers import Conversation, send
from loops.providers.limit import Cancellation
from loops.providers.reading import Reading
from loops.providers.scripted import call, completion
from tests.providers.loopback import chunked, data, whole

seeded = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
texts = st.text(st.sampled_from('ab{}":\\ \r\n\x00\x85\u2028é😀'), max_size=12)
proposals = st.lists(st.tuples(st.sampled_from(["refund", "echo"]), texts), max_size=4)


def cut(sequence, random):
    points = sorted(random.randint(0, len(sequence)) for _ in range(random.randint(0, 6)))
    return [sequence[start:end] for start, end in zip([0, *points], [*points, len(sequence)], strict=True)]


def interleaved(lanes, random):
    turns = [iterator for lane in lanes for iterator in [iter(lane)] * len(lane)]
    random.shuffle(turns)
    return [next(iterator) for iterator in turns]


def as_chat(text, reasoning, calls, random):
    finish = "tool_calls" if calls else "stop"
    reply = completion(finish, text, [call(c.name, c.arguments, call_id=c.call_id) for c in calls])
    reply["choices"][0]["message"]["reasoning_content"] = reasoning
    lanes = [[{"content": p} for p in cut(text, random)], [{"reasoning_content": p} for p in cut(reasoning, random)]]
    for index, proposed in enumerate(calls, random.randint(0, 2)):
        head = {"id": proposed.call_id, "type": "function", "function": {"name": proposed.name}}
        blank = random.choice([None, ""])
        rest = [{"id": blank, "function": {"name": blank, "arguments": p}} for p in cut(proposed.arguments, random)]
        lanes.append([{"tool_calls": [{"index": index, **piece}]} for piece in [head, *rest]])
    events = [{"choices": [{"delta": delta}]} for delta in interleaved(lanes, random)]
    return reply, [*events, {"choices": [{"delta": {}, "finish_reason": finish}]}]


def as_responses(text, reasoning, calls, random):
    output = [
        {"type": "reasoning", "content": [{"type": "reasoning_text", "text": reasoning}]},
        {"type": "message", "content": [{"type": "output_text", "text": text}]},
    ]
    lanes = [[{"type": "response.output_text.delta", "delta": piece} for piece in cut(text, random)]]
    for index, proposed in enumerate(calls, 2):
        item = {"type": "function_call", "call_id": proposed.call_id, "name": proposed.name}
        output.append(item | {"arguments": proposed.arguments})
        lane = [
            {"type": "response.output_item.added", "item": item},
            *({"type": "response.function_call_arguments.delta", "delta": p} for p in cut(proposed.arguments, random)),
            {"type": "response.output_item.done", "item": output[-1]},
        ]
        lanes.append([event | {"output_index": index} for event in lane])
    reply = {"status": "completed", "output": output}
    opening = {"type": "response.created", "response": reply}
    return reply, [opening, *interleaved(lanes, random), {"type": "response.completed", "response": reply}]


def as_messages(text, reasoning, calls, random):
    blocks = [({"type": "thinking"}, "thinking", reasoning), ({"type": "text"}, "text", text)]
    blocks += [({"type": "tool_use", "id": c.call_id, "name": c.name}, "partial_json", c.arguments) for c in calls]
    lanes = [
        [{"type": "content_block_delta", "index": index, "delta": {field: piece}} for piece in cut(whole_text, random)]
        for index, (_, field, whole_text) in enumerate(blocks)
    ]
    starts = [{"type": "content_block_start", "index": n, "content_block": block[0]} for n, block in enumerate(blocks)]
    stop = {"stop_reason": "tool_use" if calls else "end_turn"}
    content = [start | {field.replace("partial_json", "input"): said} for start, field, said in blocks]
    events = [{"type": "message_start", "message": {"content": []}}, *starts, *interleaved(lanes, random)]
    return stop | {"content": content}, [*events, {"type": "message_delta", "delta": stop}]


FORMATS = {"chat": as_chat, "responses": as_responses, "messages": as_messages}


def framed(events, random):
    """The stream up to the last byte of the event that finishes it, and what follows."""
    end = random.choice(["\n", "\r\n", "\r"])
    escape, field = random.choice([True, False]), random.choice(["data: ", "data:", f": waiting{end}{end}data: "])
    body = (end * 2).join(field + json.dumps(event, ensure_ascii=escape) for event in events)
    return body.encode(), random.choice(["", end * 2, f"{end * 2}data: [DONE]{end * 2}"]).encode()


def essence(outcome):
    return outcome.finish_reason, outcome.text or "", outcome.reasoning or "", outcome.calls


def numbered(proposed, api):
    """Messages has no way to send empty argument text."""
    empty = "{}" if api == "messages" else ""
    return tuple(ProposedCall(f"call_{n}", name, arguments or empty) for n, (name, arguments) in enumerate(proposed))


@pytest.mark.parametrize("api", FORMATS)
@seeded
@given(texts, texts, proposals, st.randoms(use_true_random=True))
def test_a_stream_cut_anywhere_assembles_to_its_unstreamed_form(server, api, text, reasoning, proposed, random):
    calls = numbered(proposed, api)
    reply, events = FORMATS[api](text, reasoning, calls, random)
    pieces = cut(b"".join(framed(events, random)), random)
    streamed = server.exchange(chunked(pieces), api=api, stream=True).outcome
    unstreamed = server.exchange(whole(reply), api=api).outcome
    assert essence(streamed) == essence(unstreamed) == ("tool_calls" if calls else "stop", text, reasoning, calls)


@pytest.mark.slow
@pytest.mark.parametrize("api", FORMATS)
@settings(seeded, max_examples=8)
@given(texts, proposals.filter(lambda calls: len(calls) < 3), st.randoms(use_true_random=True))
def test_every_proper_prefix_is_incomplete(api, text, proposed, random):
    body, _ = framed(FORMATS[api](text, "", numbered(proposed, api), random)[1], random)

    def outcome(*pieces):
        reading = Reading(api)
        for piece in pieces:
            reading.feed(piece)
        return reading.result().outcome

    assert outcome(*(bytes([byte]) for byte in body)).calls == numbered(proposed, api)
    for length in range(len(body)):
        failure = outcome(body[:length])
        assert isinstance(failure, Failure)
        assert failure.stop_reason is None


ODDITIES = [None, True, 0, -1, 401, 10**40, 1.5, float("nan"), float("inf"), "", "\x00\ud800", "error", [], {}]
ODDITIES += [[None], [[]], [{}], {"type": []}, {"code": {}}, [{"type": "text", "text": 1}], [{"type": "thinking"}]]
EXTRAS = ["error", "usage", "id", "model", "type", "index", "reasoning_details", "extra_content", "refusal", "summary"]


def spoiled(value, random):
    """The value with parts of it, at any depth, dropped, added or replaced by the wrong thing."""
    if random.random() < 0.04:
        return random.choice(ODDITIES)
    if isinstance(value, list):
        return [spoiled(item, random) for item in value]
    if not isinstance(value, dict):
        return value
    extra = {random.choice(EXTRAS): random.choice(ODDITIES)} if random.random() < 0.2 else {}
    return {key: spoiled(item, random) for key, item in value.items() if random.random() > 0.02} | extra


@pytest.mark.slow
@pytest.mark.parametrize("api", FORMATS)
@settings(seeded, max_examples=300)
@given(proposals, st.booleans(), st.sampled_from([200] * 6 + [400, 500]), st.randoms(use_true_random=True))
def test_send_never_raises_and_any_completion_can_be_sent_back(server, api, proposed, stream, status, random):
    reply, events = FORMATS[api]("Hi", "Why", numbered(proposed, api), random)
    body = b"".join(data(spoiled(event, random)) for event in events) if stream else spoiled(reply, random)
    exchange = server.exchange(whole(body, status), api=api, stream=stream, on_draft=lambda _: None)
    assert exchange.status == status
    if isinstance(outcome := exchange.outcome, Completion):
        calls = tuple(AnsweredCall(f"c{n}", "echo", c.arguments, "{}") for n, c in enumerate(outcome.calls))
        conversation = Conversation(server.model(profile="generic", api=api), "", [], "")
        scope = conversation.reasoning_scope
        conversation.add(AssistantTurn(outcome.text, calls, outcome.reasoning, outcome.message, scope))
        assert json.loads(conversation.body(first=False).decode(), parse_constant=pytest.fail)["model"]
    else:
        assert b"\x00" not in outcome.message.encode()


HEADS = [
    b"",
    b"HTTP/1.1 200 -\r\n",
    b"HTTP/1.1 200 -\r\n\r\n",
    b"HTTP/1.1 200 -\r\n\r\ndata: ",
    b"HTTP/1.1 101 -\r\n\r\n",
    b"HTTP/1.1 999 \xff\r\nX-Request-Id: \xff\r\nRetry-After: \xff\r\n\r\n",
    b"HTTP/1.1 200 -\r\nContent-Length: 9\r\nContent-Encoding: gzip\r\n\r\n",
    b"HTTP/1.1 200 -\r\nTransfer-Encoding: chunked\r\n\r\n",
]


@seeded
@given(st.sampled_from(HEADS), st.binary(max_size=30), st.booleans())
def test_bytes_that_are_no_reply_come_back_as_a_failure(server, head, rest, stream):
    def reply(handler):
        handler.close_connection = True
        handler.wfile.write(head + rest)

    server.replies[:] = [reply]
    exchange = send(server.model(stream=stream), b"{}", seconds=20, cancelled=Cancellation())
    assert isinstance(exchange.outcome, Failure)
