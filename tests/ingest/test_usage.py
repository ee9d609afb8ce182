"""A reply's tokens are the same whether our loop asked for it or the proxy recorded it."""

import json

import pytest

from loops.core.completion import Usage
from loops.models import Attempt
from loops.providers.reading import Reading
from loops.providers.scripted import answer
from tests.ingest.support import task_of, user
from tests.providers.loopback import chunked, data

CLAUDE_INPUT = {"input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30}
CLAUDE_OUTPUT = {"output_tokens": 20, "output_tokens_details": {"thinking_tokens": 5}}
CLAUDE = {"id": "m", "type": "message", "role": "assistant", "content": []}
TEXT = {"type": "text", "text": "Hi."}
CLAUDE_EVENTS = [
    {"type": "message_start", "message": CLAUDE | {"usage": CLAUDE_INPUT | {"output_tokens": 1}}},
    {"type": "content_block_start", "index": 0, "content_block": TEXT},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": CLAUDE_OUTPUT},
    {"type": "message_stop"},
]
SAID = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hi."}]}


def openai_usage(sent, made):
    return {
        "usage": {
            sent: 100,
            made: 20,
            f"{sent}_details": {"cached_tokens": 60, "cache_write_tokens": 30},
            f"{made}_details": {"reasoning_tokens": 5},
        }
    }


REPLIES = {
    "chat": answer("Hi.") | openai_usage("prompt_tokens", "completion_tokens"),
    "responses": {"object": "response", "status": "completed", "output": [SAID]}
    | openai_usage("input_tokens", "output_tokens"),
    "messages": CLAUDE | {"content": [TEXT], "stop_reason": "end_turn", "usage": CLAUDE_INPUT | CLAUDE_OUTPUT},
}
BODIES = [(api, json.dumps(reply).encode()) for api, reply in REPLIES.items()]
BODIES.append(("messages", b"".join(map(data, CLAUDE_EVENTS))))


@pytest.mark.parametrize("api, body", BODIES, ids=[*REPLIES, "streamed messages"])
def test_a_reply_counts_the_same_live_and_recorded(dana, api, body):
    live = Reading(api)
    live.feed(body)
    request = {"model": "m", "input" if api == "responses" else "messages": [user("Hello.")]}
    got = dana.post({"chat": "chat/completions"}.get(api, api), json.dumps(request).encode(), chunked([body]))
    columns = (f"{kind}_tokens" for kind in ("input", "cached", "output", "reasoning", "total", "cache_write"))
    recorded = Usage(*Attempt.objects.values_list(*columns).get(task=task_of(got)))
    assert live.result().usage == recorded == Usage(100, 60, 20, 5, 120, cache_write=30)
