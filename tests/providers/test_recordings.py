"""Replies recorded from real servers, kept outside the repository."""

import pytest

from loops.core.completion import Failure, Usage
from loops.providers.profiles import PROFILES
from tests.providers.loopback import chunked, whole
from tests.support.shared import DATA, expected_of, needs_shared

pytestmark = needs_shared
FOLDER = DATA / "responses"
RECORDED = expected_of("responses")


def replay(server, name):
    expected, maker = RECORDED[name], name.split("_")[0]
    raw = (FOLDER / expected["file"]).read_bytes()
    pieces = (raw[at : at + 61] for at in range(0, len(raw), 61))
    reply = chunked(pieces) if expected["stream"] else whole(raw, expected["http_status"])
    profile = maker if maker in PROFILES else "generic"
    return expected, server.exchange(reply, profile=profile, api=expected["api"], stream=expected["stream"])


@pytest.mark.parametrize("name", [name for name, expected in RECORDED.items() if not expected["error"]])
def test_a_reply_is_read_exactly(server, name):
    expected, exchange = replay(server, name)
    completion, finish = exchange.outcome, expected["finish_reason"]
    if finish == "completed":
        finish = "tool_calls" if expected["tool_calls"] else "stop"
    assert completion.finish_reason == finish
    assert [{"id": c.call_id, "name": c.name, "arguments": c.arguments} for c in completion.calls] == expected[
        "tool_calls"
    ]
    assert (completion.text or "", len(completion.reasoning or "")) == (
        expected["content"],
        expected["reasoning_chars"],
    )
    counts = ("prompt_tokens", "cached_tokens", "completion_tokens", "reasoning_tokens", "total_tokens")
    assert exchange.usage == Usage(*map((expected["usage"] or {}).get, counts))
    assert exchange.resolved_model
    assert exchange.request_id


@pytest.mark.parametrize("name", [name for name, expected in RECORDED.items() if expected["error"]])
def test_an_error_keeps_its_words_and_is_classified(server, name):
    expected, exchange = replay(server, name)
    status = expected["error"]["code"] if expected["http_status"] == 200 else expected["http_status"]
    reason = None if name.startswith("groq") else {400: "provider_rejected", 401: "provider_auth"}.get(status)
    assert isinstance(exchange.outcome, Failure)
    assert (exchange.status, exchange.outcome.stop_reason) == (expected["http_status"], reason)
    assert exchange.outcome.message.startswith(expected["error"]["message"])
