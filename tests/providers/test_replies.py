"""What `send` makes of unstreamed replies, errors and echoed keys."""

import json
import time
from email.utils import formatdate

import pytest

from loops.core.arguments import ArgumentError, parse_arguments
from loops.core.completion import ProposedCall, Usage
from loops.providers.scripted import answer, call, completion, propose
from tests.providers.loopback import KEY, chunked, delta, whole


def error(message="No.", **fields):
    return {"error": {"message": message, **fields}}


STATUSES = {
    "provider_auth": (401, 403),
    "provider_balance": (402,),
    "provider_rejected": (400, 404, 413, 422),
    None: (408, 409, 429, 500, 503, 529),
}


@pytest.mark.parametrize("status, reason", [(s, reason) for reason, statuses in STATUSES.items() for s in statuses])
def test_errors_are_classified_by_status_or_by_the_code_inside_a_200(server, status, reason):
    replies = whole(error(code="invalid_request_error"), status), whole([error()], status), whole(error(code=status))
    for reply in replies:
        failure = server.exchange(reply).outcome
        assert (failure.message, failure.stop_reason, failure.possibly_billed) == ("No.", reason, False)


@pytest.mark.parametrize(
    "body, words",
    [
        (b"\n\n", "blank"),
        (b"<html>Bad gateway</html>", "not JSON: <html>Bad gateway"),
        (b'{"choices": "\xff"}', "not JSON"),
        (b"[" * 100_000, "nested deeper"),
        (b"[" * 300 + b"]" * 300, "nested deeper"),
        (b'{"a": ' + b"9" * 5000 + b"}", "not JSON"),
        (b'{"a": 1e99999999999999999999}', "not JSON"),
        ({"choices": []}, "without a finish reason"),
        ({"choices": [{"finish_reason": "stop"}]}, "no message"),
        ({"error": "Model is loading"}, "Model is loading"),
        (completion(None, "Half"), "without a finish reason"),
        (completion("aborted", "Half"), "aborted"),
        (completion("insufficient_system_resource", None, [call("a", {})]), "insufficient_system_resource"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_200_may_be_retried(server, body, words):
    failure = server.exchange(whole(body)).outcome
    assert failure.stop_reason is None
    assert words in failure.message


def test_a_discarded_reply_still_reports_its_usage(server):
    body = completion("aborted") | {"id": "body", "model": "m-1", "usage": {"prompt_tokens": 7, "completion_tokens": 1}}
    exchange = server.exchange(whole(body, x_ds_trace_id="head"))
    assert (exchange.usage, exchange.request_id, exchange.resolved_model) == (Usage(7, None, 1, None, 8), "head", "m-1")


@pytest.mark.parametrize("count", [-1, True, "many", 1.5, 10**30, None])
def test_a_senseless_count_is_unknown(server, count):
    assert server.exchange(whole(answer("Hi") | {"usage": {"total_tokens": count}})).usage == Usage()


@pytest.mark.parametrize(
    "header, seconds",
    [
        ("2", 2),
        ("0.5", 0.5),
        ("9" * 400, 86400),
        ("Wed, 21 Oct 2015 07:28:00 GMT", 0),
        *((bad, None) for bad in ("", "-1", "nan", "inf", "soon", "²", "Wed, 21 Oct 99999999999999 07:28:00 GMT")),
    ],
    ids=lambda value: str(value)[:20],
)
def test_retry_after(server, header, seconds):
    assert server.exchange(whole(error(), 429, Retry_After=header)).outcome.retry_after == seconds


def test_retry_after_as_a_date(server):
    reply = whole(b"", 503, Retry_After=formatdate(time.time() + 600, usegmt=True))
    assert server.exchange(reply).outcome.retry_after == pytest.approx(600, abs=30)


def test_calls_are_handed_on_unmended(server):
    calls = {"function": {"name": "a"}}, {"id": 7, "type": "shell", "function": {"name": [], "arguments": 1}}, "x"
    assert server.exchange(whole(propose(*calls))).outcome.calls == (
        ProposedCall(None, "a", None, None),
        ProposedCall(None, None, None, "shell"),
        ProposedCall(None, None, None, None),
    )


def test_calls_that_are_no_list_do_not_vanish(server):
    body = {"choices": [{"finish_reason": "stop", "message": {"content": "Refunded.", "tool_calls": call("a", {})}}]}
    assert server.exchange(whole(body)).outcome.calls == (ProposedCall(None, None, None, None),)


@pytest.mark.parametrize(
    "text, fault",
    [('{"n": 0.1234567890123456789012}', None), ('{"a": {"n": 1, "n": 900}}', "twice"), ('{"n": NaN}', "NaN")],
)
def test_arguments_sent_as_an_object_are_judged_as_sent(server, text, fault):
    body = json.dumps(propose(call("a", "HERE"))).replace('"HERE"', text).encode()
    [proposed] = server.exchange(whole(body)).outcome.calls
    assert proposed.arguments == text
    if fault:
        with pytest.raises(ArgumentError, match=fault):
            parse_arguments(proposed.arguments)


@pytest.mark.parametrize(
    "reason, finish", [("max_output_tokens", "length"), ("content_filter", "content_filter"), ("stop", "incomplete")]
)
def test_an_incomplete_response(server, reason, finish):
    body = {"status": "incomplete", "incomplete_details": {"reason": reason}, "output": []}
    assert server.exchange(whole(body), api="responses").outcome.finish_reason == finish


@pytest.mark.parametrize("details", [None, {"code": "server_error", "message": "Oops"}])
def test_a_failed_response_may_be_retried(server, details):
    body = {"status": "failed", "error": details, "output": []}
    assert server.exchange(whole(body), api="responses").outcome.stop_reason is None


def test_a_search_is_no_proposal_but_an_unknown_call_is(server):
    search = {"type": "web_search_call", "id": "w", "action": {"query": "rates"}}
    found = server.exchange(whole({"status": "completed", "output": [search]}), api="responses").outcome
    assert (found.finish_reason, found.calls, found.provider_calls) == ("stop", (), (search,))
    other = {"status": "completed", "output": [{"type": "custom_tool_call", "call_id": "c", "name": "patch"}]}
    assert server.exchange(whole(other), api="responses").outcome.calls[0].kind == "custom_tool_call"


@pytest.mark.parametrize("echo", [KEY, KEY[:10], KEY[-12:], f"****{KEY[-4:]}", f"{KEY[:5]}...{KEY[-3:]}"])
def test_a_key_echoed_in_an_error_is_scrubbed(server, echo):
    failure = server.exchange(whole(error(f"Your key {echo} is **not** valid... Retry."), 401)).outcome
    assert failure.message == "Your key [key] is **not** valid... Retry."


def test_a_key_echoed_in_a_reply_is_scrubbed(server):
    body = completion(KEY, KEY, [call(KEY, {"key": KEY}, call_id=KEY)]) | {"model": KEY, "id": KEY}
    body["choices"][0]["message"] |= {"reasoning_content": KEY, KEY: [KEY]}
    exchange = server.exchange(whole(json.dumps(body).replace("sk-", "\\u0073k-").encode()))
    assert exchange.outcome.calls[0].arguments == '{"key": "[key]"}'
    assert KEY[3:] not in repr(exchange)


def test_a_key_streamed_in_pieces_is_scrubbed(server):
    drafts = []
    pieces = delta(content=f"It is {KEY[:-1]}"), delta("stop", content=KEY[-1])
    exchange = server.exchange(chunked(pieces), stream=True, on_draft=drafts.append)
    assert (exchange.outcome.text, drafts[0].text) == ("It is [key]", "It is ")
    assert KEY not in repr(exchange)


def test_a_placeholder_key_does_not_alter_replies(server, monkeypatch):
    monkeypatch.setenv("TEST_PROVIDER_KEY", "none")
    assert server.exchange(whole(answer("I found none."))).outcome.text == "I found none."
    assert server.exchange(whole(error("none is nonexistent"), 401)).outcome.message == "[key] is nonexistent"


def test_an_error_message_is_short_and_storable(server):
    message = server.exchange(whole(error("\x00\ud800" + "x" * 50_000), 400)).outcome.message
    assert (message[:13], len(message)) == ("\\u0000\\ud800x", 2000)
