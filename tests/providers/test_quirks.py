"""Errors that do not mean what their status says. The bodies are made up, after the providers' manuals."""

import pytest

from loops.core.completion import Failure
from loops.providers.scripted import answer, completion
from tests.providers.loopback import chunked, data, delta, whole

IN_FLIGHT = {"reason": "in_flight_budget_exhausted", "limit_source": "openrouter_in_flight_budget"}
ERRORS = [
    ("openai", 429, {"code": "insufficient_quota"}, "provider_balance"),
    ("openai", 429, {"code": "rate_limit_exceeded", "message": "Not insufficient_quota."}, None),
    ("openai", 400, {"code": "content_filter"}, "content_filter"),
    ("generic", 400, {"innererror": {"code": "ResponsibleAIPolicyViolation"}}, "content_filter"),
    ("openrouter", 402, {"code": 402, "metadata": IN_FLIGHT}, None),
    ("openrouter", 402, {"metadata": {"reason": "weight_exceeds_budget"}}, "provider_balance"),
    ("openrouter", 402, {"code": 402}, "provider_balance"),
    ("openrouter", 403, {"metadata": {"reasons": ["violence"], "flagged_input": "..."}}, "content_filter"),
    ("openrouter", 403, {"metadata": {"limit_source": "openrouter_key_limit"}}, "provider_balance"),
    ("openrouter", 403, {"message": "This model is not available in your region."}, "provider_auth"),
    ("openai", 403, {}, "provider_auth"),
    ("groq", 498, {}, None),
    ("deepseek", 498, {}, "provider_rejected"),
    ("gemini", 400, {"message": "Please pass a valid API key"}, "provider_auth"),
    ("gemini", 400, {"details": [{"reason": "API_KEY_INVALID"}]}, "provider_auth"),
    ("gemini", 400, {"status": "INVALID_ARGUMENT"}, "provider_rejected"),
    ("anthropic", 400, {"message": "Your credit balance is too low to go on."}, "provider_balance"),
    ("anthropic", 400, {"message": "You have reached your specified workspace API usage limits."}, "provider_balance"),
    ("anthropic", 429, {"details": {"error_code": "enforced_spend_limit_reached"}}, "provider_balance"),
    ("anthropic", 429, {"type": "rate_limit_error"}, None),
    ("openai", 429, {"code": "credit_balance_exhausted"}, "provider_balance"),
    ("openai", 429, {"code": "project_spend_limit_exceeded"}, "provider_balance"),
    ("generic", 429, {"type": "budget_exceeded"}, "provider_balance"),
    ("generic", 400, {"innererror": {"code": "ContentFiltered"}}, "content_filter"),
    ("anthropic", 529, {"type": "overloaded_error"}, None),
]


@pytest.mark.parametrize("profile, status, error, reason", ERRORS)
def test_an_error_means_what_its_server_means(server, profile, status, error, reason):
    reply = whole({"error": {"message": "No."} | error}, status)
    assert server.exchange(reply, profile=profile).outcome.stop_reason == reason


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("code, reason", [("context_length_exceeded", "provider_rejected"), ("server_error", None)])
def test_a_failed_response_is_retried_only_if_that_can_help(server, stream, code, reason):
    failed = {"status": "failed", "error": {"code": code, "message": "No."}}
    reply = chunked([data({"type": "response.failed", "response": failed})]) if stream else whole(failed)
    assert server.exchange(reply, profile="openai", api="responses", stream=stream).outcome.stop_reason == reason


def test_a_wait_is_read_wherever_it_is_asked_for(server):
    assert server.exchange(whole({}, 429, retry_after_ms="1500", Retry_After="2")).outcome.retry_after == 1.5
    google = [{"error": {"code": 429, "message": "Slow down.", "details": [{}, {"retryDelay": "37.5s"}]}}]
    assert server.exchange(whole(google, 429), profile="gemini").outcome.retry_after == 37.5


@pytest.mark.parametrize("profile", ["gemini", "generic"])
def test_geminis_own_finish_reasons(server, profile):
    malformed = chunked([delta("function_call_filter: MALFORMED_FUNCTION_CALL")])
    failure = server.exchange(malformed, profile=profile, stream=True).outcome
    assert (type(failure), failure.stop_reason) == (Failure, None)
    for reply in (completion("SAFETY"), {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}):
        assert server.exchange(whole(reply), profile=profile).outcome.finish_reason == "content_filter"


def test_further_headers_are_sent_and_kept_out_of_what_comes_back(server, monkeypatch):
    monkeypatch.setenv("GATE", "Bearer gateway-0123456789")
    monkeypatch.setenv("SITE", "https://shop.example")
    options = {"headers_env": {"authorization": "GATE", "Referer": "SITE"}}
    echo = "gateway-0123456789 at https://shop.example"
    assert server.exchange(whole(answer(echo)), **options).outcome.text == "[key] at https://shop.example"
    assert server.exchange(whole({"error": echo}, 401), **options).outcome.message == "[key] at [key]"
    sent = {name.lower(): value for name, value in server.seen[0].headers.items()}
    assert (sent["authorization"], sent["referer"]) == ("Bearer gateway-0123456789", "https://shop.example")


@pytest.mark.parametrize("value", ["", "a\r\nHost: elsewhere"])
def test_a_header_that_cannot_be_sent_names_its_variable(server, monkeypatch, value):
    monkeypatch.setenv("GATE", value)
    failure = server.exchange(whole({}), headers_env={"X-Gate": "GATE"}).outcome
    assert (failure.stop_reason, "GATE" in failure.message, server.seen) == ("provider_auth", True, [])


@pytest.mark.parametrize(
    "status, advice, reason",
    [(400, "true", None), (503, "false", "provider_unavailable"), (401, "false", "provider_auth"), (503, "?", None)],
)
def test_the_servers_advice_on_retrying_is_obeyed(server, status, advice, reason):
    assert server.exchange(whole({"error": "No."}, status, x_should_retry=advice)).outcome.stop_reason == reason
