import json
from dataclasses import replace
from decimal import Decimal

import httpx
import pytest

from loops.core.completion import ProposedCall, UserTurn
from loops.providers import Conversation, ScriptedModel, send
from loops.providers.limit import Cancellation
from loops.providers.scripted import answer, call, completion, propose


def ask(model):
    conversation = Conversation(model, "Be brief.", [], "someone")
    conversation.add(UserTurn("Hello"))
    return send(model, conversation.body(first=True), seconds=5, cancelled=Cancellation())


@pytest.mark.parametrize("options", [{}, {"stream": True}, {"profile": "generic"}])
def test_a_script_sees_the_request_and_needs_no_key(monkeypatch, options):
    monkeypatch.delenv("DEEPSEEK_API_KEY", raising=False)
    model = ScriptedModel(lambda request: answer(request["messages"][-1]["content"]), **options)
    exchange = ask(model)
    assert (exchange.outcome.text, exchange.resolved_model) == ("Hello", "scripted")
    assert (model.scripted, model.key_variable, model.provider_label) == (True, None, "scripted offline model")


def test_calls_keep_exact_numbers_and_get_new_ids():
    reply = propose(call("refund", {"amount": Decimal("12.10")}, call_id="c"), call("a", "{"), call("a", "{"))
    first, second, third = ask(ScriptedModel(lambda _: reply)).outcome.calls
    assert first == ProposedCall("c", "refund", '{"amount": 12.10}')
    assert second.arguments == "{"
    assert second.call_id != third.call_id


def test_a_script_can_play_failures():
    def unreachable(_):
        raise httpx.ConnectError("down")

    busy = httpx.Response(429, headers={"Retry-After": "3"}, json={"error": {"message": "Slow down"}})
    failure = ask(ScriptedModel(lambda _: busy)).outcome
    assert (failure.message, failure.stop_reason, failure.retry_after) == ("Slow down", None, 3)
    assert "aborted" in ask(ScriptedModel(lambda _: completion("aborted", "Half"))).outcome.message
    assert "down" in ask(ScriptedModel(unreachable)).outcome.message


def test_a_script_can_stream():
    chunk = {"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]}
    model = ScriptedModel(lambda _: httpx.Response(200, content=iter([b"data: ", json.dumps(chunk).encode()])))
    assert ask(replace(model, stream=True)).outcome.text == "Hi"


def test_a_bug_in_a_script_is_not_mistaken_for_an_outage():
    with pytest.raises(TypeError, match="not str"):
        ask(ScriptedModel(lambda _: "Hello"))
