import json

import pytest

from loops.core.completion import ToolSpec
from loops.providers import probe
from loops.providers.scripted import answer, call, completion, propose
from tests.providers.loopback import KEY, whole

USAGE = {"usage": {"prompt_tokens": 100, "completion_tokens": 10}}
STOCK = call("lookup_stock", {"sku": "A100"})


def report_stock(handler):
    available = json.loads(handler.body["messages"][-1]["content"])["data"]["available"]
    whole(answer(f"{available} in stock."))(handler)


def failed(server, *replies, **options):
    server.replies += replies
    return [finding for finding in probe(server.model(**options)) if not finding.ok]


def test_a_round_trip_uses_the_models_settings(server):
    server.replies += [whole(propose(STOCK) | USAGE), report_stock]
    findings = probe(server.model(strict=True, tool_choice="refund_order", prices={"input": 1, "output": 2}))
    assert [finding.ok for finding in findings] == [True] * 5
    assert findings[1].detail == "110 tokens, cost 0.00012"
    first, second = server.seen
    assert (first.path, first.body["tool_choice"]["function"]) == ("/beta/chat/completions", {"name": "lookup_stock"})
    assert "tool_choice" not in second.body


@pytest.mark.parametrize(
    "status, advice",
    [(400, "without: thinking"), (401, "TEST_PROVIDER_KEY"), (402, "balance"), (404, "/v1"), (503, "later")],
)
def test_a_refusal_comes_with_advice(server, status, advice):
    [finding] = failed(server, whole({"error": {"message": f"No: {KEY}"}}, status), thinking=True)
    assert (finding.detail, len(server.seen)) == (f"HTTP {status}: No: [key]", 1)
    assert advice in finding.advice


@pytest.mark.parametrize(
    "reply, advice",
    [
        (answer("Plenty."), "support tool calls"),
        (completion("length", None, [STOCK]), "max_tokens"),
        (completion("stop", None, [STOCK]), "generic"),
        (propose(call("lookup_stock", "{")), "strict"),
        (propose(call("other", {"sku": "A100"})), "strict"),
    ],
)
def test_an_unusable_proposal_ends_the_probe(server, reply, advice):
    [finding] = failed(server, whole(reply | USAGE))
    assert (advice in finding.advice, len(server.seen)) == (True, 1)


def test_missing_usage_and_an_invented_answer_are_found(server):
    findings = failed(server, whole(propose(STOCK)), whole(answer("7 in stock.")))
    assert [finding.tried for finding in findings] == ["Count tokens", "Get an answer from the result"]


def test_a_server_that_ignores_none_is_found(server):
    assert not failed(server, whole(answer("I cannot look.") | USAGE), tool_choice="none")
    assert "ignored" in failed(server, whole(propose(STOCK) | USAGE), tool_choice="none")[0].detail


def test_the_agents_own_schemas_are_put_to_the_server(server):
    refund = ToolSpec("refund", "Pay.", {"type": "object", "properties": {"amount": {"type": "number"}}})
    server.replies += [whole(propose(STOCK) | USAGE), report_stock, whole({"error": "Bad schema: refund"}, 400)]
    *others, last = probe(server.model(strict=True), [refund])
    assert [tool["function"]["name"] for tool in server.seen[-1].body["tools"]] == ["refund"]
    assert all(finding.ok for finding in others)
    assert (last.ok, last.detail, "strict off" in last.advice) == (False, "HTTP 400: Bad schema: refund", True)
