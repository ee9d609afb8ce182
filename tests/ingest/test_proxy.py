"""What crosses the proxy, in each direction, and what happens when something on the way fails."""

import gzip
import json
import socket
import threading
import time
from contextlib import suppress

import httpx
import pytest
from django.db import OperationalError

from console.external import upstream as connections
from console.server import listening
from loops.audit.models import Entry
from loops.ingest.proxy import exchanges
from loops.models import Attempt, Task
from tests.ingest.support import as_json, outline, settle, task_of, user
from tests.providers.loopback import DONE, KEY, chunked, delta, until_hung_up, whole
from tests.support.product import eventually, free_port
from tests.support.provider import answer

HELLO = {"model": "m", "messages": [user("Hello")]}
CHAT = "chat/completions"


@pytest.mark.parametrize("header", ["authorization", "x-api-key"])
def test_the_token_gives_way_to_the_key_in_the_same_header(dana, upstream, header):
    scheme = "Bearer " * (header == "authorization")
    del dana.http.headers["Authorization"]
    given = {header: scheme + dana.token, "Cookie": "a=b", "X_Copy": dana.token, "OpenAI_Beta": "on"}
    reply = as_json(answer("Hi"), Set_Cookie="c=d", x_ratelimit_remaining="7", x_echo=KEY)
    got = dana.post(CHAT + "?api-version=1", HELLO, reply, Countersign_Session="s", **given)
    [seen] = upstream.seen
    assert (seen.path, seen.headers["openai-beta"]) == ("/up/chat/completions?api-version=1", "on")
    assert {name: value for name, value in seen.headers.items() if KEY in value} == {header: scheme + KEY}
    assert not {"cookie", "countersign-session", "x-copy"} & seen.headers.keys()
    assert (got.headers["x-ratelimit-remaining"], "set-cookie" in got.headers) == ("7", False)
    assert KEY not in str(got.headers)


@pytest.mark.parametrize("packing", ["", "gzip"])
def test_an_error_that_quotes_the_key_is_scrubbed_for_the_client_and_the_record(dana, packing):
    body = json.dumps({"error": {"message": f"Incorrect key {KEY}, or {KEY[:8]}****{KEY[-4:]}."}}).encode()
    reply = as_json(gzip.compress(body), 401, Content_Encoding=packing) if packing else as_json(body, 401)
    got = dana.post(CHAT, HELLO, reply)
    for text in (got.json()["error"]["message"], Attempt.objects.get(task=task_of(got)).error):
        assert text.startswith("Incorrect key")
        assert KEY[:8] not in text
        assert KEY[-4:] not in text


def test_neither_secret_is_stored_or_streamed_wherever_it_stands(dana):
    event = delta("stop", content=f"It is {KEY}.")
    cut = event.index(KEY.encode()) + 9
    body = {"model": "m", "messages": [user(f"Mine is {dana.token}.")]}
    got = dana.post(CHAT, body, chunked([event[:cut], event[cut:], DONE]), Countersign_Session=dana.token)
    task = task_of(got)
    stored = f"{outline(task)} {task.title} {task.reference} {task.rounds.get().message}"
    assert ("It is" in got.text, KEY in got.text) == (True, False)
    assert ("Mine is" in stored, KEY in stored, dana.token in stored) == (True, False, False)


@pytest.mark.parametrize("path", ["files", "responses/resp_1", "%2e%2e/admin", "/127.0.0.1/messages", "messages/"])
def test_no_other_path_is_passed_on(dana, upstream, path):
    assert (dana.post(path, HELLO).status_code, upstream.seen) == (404, [])


def test_a_redirect_is_not_followed_and_an_error_is_not_retried(dana, upstream):
    moved = dana.post(CHAT, HELLO, whole(b"", 307, Location=f"{upstream.url}/elsewhere"), Host="127.0.0.1:1")
    busy = dana.post(CHAT, HELLO, as_json({"error": {"message": "Busy."}}, 503, Retry_After="2"))
    assert (moved.status_code, busy.status_code, busy.headers["Retry-After"]) == (307, 503, "2")
    assert [seen.headers["host"] for seen in upstream.seen] == [upstream.url.removeprefix("http://")] * 2


def test_models_and_token_counts_pass_unrecorded(dana, upstream):
    upstream.replies.append(as_json({"data": []}))
    assert dana.http.get("/agents/desk/v1/models").json() == {"data": []}
    assert dana.post("messages/count_tokens", HELLO, as_json({"input_tokens": 3})).json() == {"input_tokens": 3}
    assert not Task.objects.exists()


def test_only_an_operator_of_the_agents_team_gets_through(engine, outsider, upstream):
    upstream.serve("billing", team="billing")
    upstream.serve("mute", upstream=None, api_key_env=None)
    engine.serve(name="own")
    dana = outsider("dana")
    refused = [
        outsider("sam", role="approver").post(CHAT, HELLO),
        outsider("bound", teams=["billing"], only_agent="desk").post(CHAT, HELLO, agent="billing"),
        *(dana.post(CHAT, HELLO, agent=name) for name in ("billing", "mute", "own", "nobody")),
        dana.post(CHAT, HELLO, Authorization="Bearer wrong"),
    ]
    assert [each.status_code for each in refused] == [403, 403, 404, 404, 404, 404, 401]
    assert (upstream.seen, Entry.objects.filter(kind="access.refused").count()) == ([], 3)
    member = outsider("member", teams=["billing"], only_agent="billing")
    assert task_of(member.post(CHAT, HELLO, answer("Hi"), agent="billing")).team == "billing"


@pytest.mark.parametrize("body", [b"", b"\xff\x00 {", b"[1]", b'{"messages": 7}', b'{"messages": [7]}', b"[" * 99_999])
@pytest.mark.parametrize("path", [CHAT, "messages", "responses"])
def test_what_cannot_be_read_is_still_forwarded(dana, upstream, path, body):
    got = dana.post(path, body, whole(b"<html>\xff</html>"))
    assert (upstream.seen[0].body, got.content) == (body, b"<html>\xff</html>")
    assert "no message that could be read" in Attempt.objects.get(task=task_of(got), error__gt="").error


def test_a_client_that_hangs_up_closes_the_upstream_request_and_the_start_is_kept(dana, upstream):
    closed = threading.Event()
    upstream.replies.append(chunked([delta(content="Once upon"), until_hung_up, lambda _: closed.set()]))
    with dana.http.stream("POST", f"/agents/desk/v1/{CHAT}", json=HELLO) as got:
        assert b"Once upon" in next(got.iter_raw())
    assert closed.wait(60)
    task = task_of(got)
    assert list(task.rounds.values_list("text", "finish_reason")) == [("Once upon", "cut")]
    assert dana.chat(HELLO["messages"], answer("Once upon a time.")) == task
    assert outline(task) == ["user: Hello", "model: Once upon a time."]
    first, second = Attempt.objects.filter(task=task, round_number=1).order_by("pk")
    assert (first.error.endswith("hung up. What had arrived: Once upon"), second.error) == (True, "")


def test_a_client_that_gives_up_before_any_reply_closes_the_upstream_request(dana, upstream):
    closed = threading.Event()
    upstream.replies.append(lambda handler: (until_hung_up(handler), closed.set()))
    with socket.create_connection(("127.0.0.1", dana.http.base_url.port)) as client:
        body = json.dumps(HELLO)
        head = f"Host: 127.0.0.1\r\nx-api-key: {dana.token}\r\nContent-Length: {len(body)}"
        client.sendall(f"POST /agents/desk/v1/{CHAT} HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        eventually(lambda: upstream.seen)
    assert closed.wait(60)
    settle()
    assert Attempt.objects.get().error == "The client hung up."
    assert dana.chat(HELLO["messages"], answer("Hi")) == Task.objects.get()


def test_a_stream_that_breaks_reaches_the_client_as_far_as_it_came(dana, upstream, monkeypatch):
    begin, arrived = exchanges.begin, bytearray()
    monkeypatch.setattr(exchanges, "begin", lambda *given: time.sleep(0.2) or begin(*given))  # The break comes first.
    upstream.replies.append(chunked([delta(content="Once")], cut=True))
    streamed = dana.http.stream("POST", f"/agents/desk/v1/{CHAT}", json=HELLO)
    with streamed as got, pytest.raises(httpx.RemoteProtocolError):
        any(map(arrived.extend, got.iter_raw()))
    settle()
    assert arrived == delta(content="Once")
    assert Task.objects.get().rounds.get().finish_reason == "cut"


@pytest.mark.parametrize(("path", "keys"), [(CHAT, {"error"}), ("messages", {"type", "error"})])
def test_a_provider_out_of_reach_is_an_error_in_that_apis_shape(dana, upstream, monkeypatch, path, keys):
    monkeypatch.setattr(connections, "SILENCE_SECONDS", 0.05)
    silent = dana.post(path, HELLO, until_hung_up)
    eventually(lambda: not upstream.replies)  # A provider that woke late would take the next test's reply.
    upstream.serve(upstream=f"http://127.0.0.1:{free_port()}")
    absent = dana.post(path, HELLO)
    assert (silent.status_code, absent.status_code) == (504, 502)
    assert silent.json().keys() == absent.json().keys() == keys
    assert task_of(silent) == task_of(absent)
    assert absent.json()["error"]["message"] == Attempt.objects.order_by("pk").last().error


@pytest.mark.parametrize("step", ["begin", "finish"])
@pytest.mark.parametrize(("error", "cause"), [(OperationalError, "database"), (KeyError, "error")])
def test_a_failure_to_record_is_counted_and_fails_no_request(dana, failures, monkeypatch, settings, step, error, cause):
    def fail(*_):
        raise error

    monkeypatch.setattr(exchanges, step, fail)
    assert dana.post(CHAT, HELLO, answer("Hi")).json()["choices"] == answer("Hi")["choices"]
    settle()
    settings.METRICS_TOKEN = "metrics"
    shown = dana.http.get("/metrics", headers={"Authorization": "Bearer metrics"}).text
    assert f'countersign_recording_failures_total{{cause="{cause}"}} 1.0' in shown
    failures[cause] -= 1


def test_a_team_past_its_storage_limit_is_still_served(dana, failures, settings):
    settings.TEAM_STORED_BYTES = 100
    got = dana.post(CHAT, {"model": "m", "messages": [user("word " * 100)]}, answer("Hi"))
    eventually(lambda: failures["storage_limit"])
    assert (got.status_code, "Countersign-Task" in got.headers, Task.objects.count()) == (200, False, 0)
    failures["storage_limit"] -= 1


def test_a_compressed_request_passes_as_it_is_unless_it_expands_too_far(dana, upstream, settings):
    settings.REQUEST_BYTES = 10_000
    small, vast = gzip.compress(json.dumps(HELLO).encode()), gzip.compress(b" " * 1_000_000)
    assert dana.post(CHAT, vast, Content_Encoding="gzip").status_code == 413
    assert outline(task_of(dana.post(CHAT, small, answer("Hi"), Content_Encoding="gzip")))[0] == "user: Hello"
    assert [seen.body for seen in upstream.seen] == [small]


def test_an_odd_header_in_either_direction_fails_no_request(dana):
    got = dana.post(CHAT, HELLO, as_json(answer("Hi"), x_route="r" * 9000), X_Title="a\x7f")
    assert (got.status_code, len(got.headers["x-route"])) == (200, 9000)


@pytest.mark.parametrize(("seconds", "error"), [(60, ""), (0, "Countersign was stopped before the reply had ended.")])
def test_a_deploy_lets_a_reply_finish_or_says_who_cut_it(dana, upstream, live_server, monkeypatch, seconds, error):
    monkeypatch.setattr(listening, "_LAST_ANSWERS_SECONDS", 0)
    rest = [lambda _: time.sleep(1), delta(content=" a time."), delta("stop"), DONE]
    upstream.replies.append(chunked([delta(content="Once upon"), *(rest if seconds else [until_hung_up])]))
    with dana.http.stream("POST", f"/agents/desk/v1/{CHAT}", json=HELLO) as got, suppress(httpx.TransportError):
        pieces = got.iter_raw()
        next(pieces)
        live_server.stop(seconds)
        assert b"[DONE]" in b"".join(pieces)
    live_server.join()
    stored = Attempt.objects.get().error
    assert (error in stored, bool(stored)) == (True, bool(error))
    assert task_of(got).rounds.get().text == ("Once upon a time." if seconds else "Once upon")


def test_a_stream_that_holds_only_an_error_is_recorded_in_the_providers_words(dana):
    """No event of it shows which API it is of, so the path must tell."""
    event = b'event: error\ndata: {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}\n\n'
    task = task_of(dana.post("messages", HELLO, chunked([event])))
    assert (Attempt.objects.get(task=task).error, task.rounds.count()) == ("Overloaded", 0)
