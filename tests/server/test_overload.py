"""One kind of request in excess holds up no other kind, and a slow or huge request is cut short."""

import select
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx
import pytest
from django.urls import resolve

from console.server import connection, gateway, threads
from loops.actions import accounts
from loops.client import Client
from loops.core import urgency
from loops.models import SYSTEM, GateCall
from tests.gate.support import Desk, Shop
from tests.support.bank import refund_call
from tests.support.product import eventually
from tests.support.provider import propose


@pytest.fixture
def http(live_server):
    with httpx.Client(base_url=live_server.url, trust_env=False, timeout=60) as client:
        yield client


@contextmanager
def full(lane):
    """As if its threads were all at work, and its queue had no place left."""
    go_on, places = threading.Event(), lane.threads + lane.queue
    for _ in range(lane.threads):
        lane.pool.submit(go_on.wait, 60)
    lane.load += places
    try:
        yield
    finally:
        lane.load -= places
        go_on.set()


def bearer(engine, role):
    token = accounts.issue_token(SYSTEM, engine.actor(role).account, may_decide=role == "approver")
    return {"Authorization": f"Bearer {token}"}


@pytest.mark.parametrize(
    ("request_line", "lane"),
    [
        ("POST /approvals/op_1/approve/", threads.DECISIONS),
        ("POST /tasks/t_1/writes/op_1/reject/", threads.DECISIONS),
        ("POST /system/pause/", threads.DECISIONS),
        ("POST /api/v1/operations/op_1/approve", threads.DECISIONS),
        ("POST /api/v1/calls/c_1/report", threads.DECISIONS),
        ("POST /approvals/op_1/edit/", threads.PAGES),
        ("GET /approvals/", threads.PAGES),
        ("POST /login/", threads.SIGN_INS),
        ("POST /import/", threads.IMPORTS),
        ("POST /api/v1/imports", threads.IMPORTS),
        ("POST /api/v1/agents/desk/calls", threads.GATE),
        ("GET /api/v1/calls/c_1", threads.API),
    ],
)
def test_real_routes_find_their_lanes(request_line, lane):
    method, path = request_line.split()
    assert resolve(path) and threads.lane_for(method, path) is lane


def test_with_every_other_lane_full_a_decision_and_a_probe_are_answered(engine, bank, http):
    operation, approver = engine.run(propose(refund_call())).operations.get(), bearer(engine, "approver")
    with ExitStack() as stack:
        for lane in set(threads.LANES) - {threads.DECISIONS, threads.HEALTH}:
            stack.enter_context(full(lane))
        paths = "/login/ /import/ /api/v1/tasks /api/v1/agents/a/calls /agents/a/mcp /agents/a/v1/responses /v1/traces"
        for path in paths.split():
            refused = http.post(path, json={})
            assert (refused.status_code, int(refused.headers["Retry-After"]) > 0) == (503, True), path
        assert http.get("/approvals/").headers["Refresh"] == "1"
        assert http.get("/healthz").status_code == 200
        decision = {"json": {"digest": operation.digest}, "headers": approver}
        assert http.post(f"/api/v1/operations/{operation.pk}/approve", **decision).json()["state"] == "approved"


def test_a_queue_takes_so_many_and_no_more(engine, http, monkeypatch):
    monkeypatch.setattr(threads.IMPORTS, "queue", 2)
    go_on, developer = threading.Event(), bearer(engine, "developer")
    threads.IMPORTS.pool.submit(go_on.wait, 60)

    def send():
        return http.post("/api/v1/imports", json=[{"role": "user", "content": "Hi"}], headers=developer).status_code

    with ThreadPoolExecutor(5) as senders:
        sent = [senders.submit(send) for _ in range(5)]
        eventually(lambda: sum(each.done() for each in sent) == 2)
        go_on.set()
        assert sorted(each.result() for each in sent) == [200, 200, 200, 503, 503]
    assert threads.IMPORTS.load == 0


def test_the_client_waits_as_long_as_it_is_told_and_tries_again(engine, live_server, monkeypatch):
    monkeypatch.setattr(threads.GATE, "retry_after", 1)
    Shop().serve()
    with Desk(engine).with_worker() as desk, Client(live_server.url, desk.token, "desk") as gate:
        answers = []
        gate._http.event_hooks["response"].append(lambda got: answers.append((got.status_code, time.monotonic())))
        with ThreadPoolExecutor() as caller:
            with full(threads.GATE), full(threads.API):
                told = caller.submit(gate.call, "get_order", {"order_id": "A1"}, session="s", call_id="1")
                tools = caller.submit(gate.tools)
                eventually(lambda: len(answers) >= 2)
                assert not GateCall.objects.exists()
            assert (told.result()["ok"], len(tools.result())) == (True, 4)
    assert [status for status, _ in answers[:2]] == [503, 503]
    assert answers[2][1] - answers[0][1] >= 1


def first_line_of_answer(server, sent):
    """Empty if the server closes the connection with no answer."""
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as line:
        line.sendall(sent.encode())
        return line.makefile("rb").readline().decode().strip()


def test_only_a_developer_may_send_a_large_body_and_only_to_an_import(engine, live_server, http, settings):
    def status(path, headers=None):
        lines = "".join(f"{name}: {value}\r\n" for name, value in (headers or {}).items())
        head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 200000000\r\n{lines}\r\n"
        return first_line_of_answer(live_server, head).split()[1]

    assert [status(path) for path in ("/no/such/import", "/api/v1/imports", "/import/")] == ["413", "401", "403"]
    assert status("/api/v1/imports", bearer(engine, "approver")) == "403"
    assert http.post("/api/v1/imports", content=iter([b"[]"])).status_code == 401

    settings.REQUEST_BYTES = 100
    transcript = [{"role": "user", "content": "Hello. " * 100}]
    assert http.post("/api/v1/imports", json=transcript, headers=bearer(engine, "developer")).status_code == 200
    http.cookies["sessionid"] = engine.client("developer").cookies["sessionid"].value
    http.get("/import/")
    form = {"csrfmiddlewaretoken": http.cookies["csrftoken"]}
    sent = http.post("/import/", data=form, files={"files": ("a.json", b'[{"role": "user", "content": "Hi"}]')})
    assert sent.status_code == 302


@pytest.mark.parametrize("sent", ["", "GET /healthz HTTP/1.1\r\nHost: 127."])
def test_a_connection_whose_headers_never_come_is_closed(live_server, monkeypatch, sent):
    monkeypatch.setattr(connection, "HEADER_SECONDS", 0.1)
    assert first_line_of_answer(live_server, sent) == ""


def test_the_headers_of_a_second_request_have_a_limit_too_and_a_quiet_connection_stays(live_server, monkeypatch):
    monkeypatch.setattr(connection, "HEADER_SECONDS", 1)
    with socket.create_connection(("127.0.0.1", live_server.port), timeout=30) as line:
        for _ in range(2):
            line.sendall(b"HEAD /healthz HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
            assert line.recv(10_000).startswith(b"HTTP/1.1 200")
            time.sleep(1.1)
        line.sendall(b"GET /hea")
        assert line.recv(10_000) == b""


def test_a_body_that_only_drips_is_refused(live_server, monkeypatch):
    monkeypatch.setattr(gateway, "SILENCE_SECONDS", 0.3)
    with socket.create_connection(("127.0.0.1", live_server.port), timeout=30) as line:
        line.sendall(b"POST /api/v1/tasks HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 300\r\n\r\n")
        while not select.select([line], [], [], 0.1)[0]:  # It drips until there is an answer.
            line.sendall(b" ")
        assert line.recv(10_000).startswith(b"HTTP/1.1 408")


def test_metrics_answer_under_any_host_name_but_only_with_their_token(http, settings):
    settings.METRICS_TOKEN, settings.SECURE_SSL_REDIRECT = "a-token", True
    assert http.get("/metrics", headers={"Host": "web:8000"}).status_code == 401
    assert "countersign_" in http.get("/metrics", headers={"Host": "web:8000", "Authorization": "Bearer a-token"}).text


def test_endless_urgent_work_leaves_half_of_the_time_to_the_rest(monkeypatch):
    monkeypatch.setattr(urgency, "_began", 0.0)
    monkeypatch.setattr(urgency, "_ends", 0.0)
    paused = 0
    for millisecond in range(3000):
        monkeypatch.setattr(urgency, "time", type("Clock", (), {"monotonic": lambda at=millisecond: 1 + at / 1000}))
        urgency.begin()
        paused += urgency.time.monotonic() < urgency._ends
    assert 1400 < paused < 1600
