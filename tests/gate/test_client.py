"""The Python clients, against the real server, over a line that loses what a test tells it to."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from decimal import Decimal

import httpx
import pytest

from loops import Accepted, ToolError
from loops.actions import decisions
from loops.client import AsyncClient, Client, GateError, Pending
from loops.models import GateCall
from tests.docs.pages import run_page
from tests.support.bank import raises
from tests.support.product import eventually, free_port

ABOUT = {"session": "s", "call_id": "1"}
SHIP = {"order_id": "A1", "boxes": 9}


@pytest.fixture
def gate(live):
    with Client(live.url, live.token, "desk") as gate:
        yield gate


def approved(live, gate, tool="ship", arguments=SHIP):
    with pytest.raises(Pending) as raised:
        gate.call(tool, arguments, timeout=0, **ABOUT)
    assert raised.value.result["status"] == "pending"
    live.approve(raised.value.result["request_id"])
    return raised.value.result["request_id"]


def on_answer(gate, hear):
    gate._http.event_hooks["response"].append(lambda response: hear(response.url.path.rpartition("/")[2], response))


def test_a_call_that_timed_out_is_resumed_and_keeps_its_numbers(live, gate, shop):
    arguments = {"order_id": "A1", "amount": Decimal("0.100000000000000001")}
    approved(live, gate, "refund", arguments)
    assert gate.call("refund", arguments, **ABOUT) == {"ok": True, "data": {"refunded": "0.100000000000000001"}}
    with pytest.raises(GateError, match=r"409: .*other arguments"):
        gate.call("refund", '{"order_id": "A1", "amount": 1}', **ABOUT)
    assert (len(shop.ledger), gate.tools()[0]["function"]["name"]) == (1, "get_order")


def test_racing_callers_enter_the_function_once_with_the_edited_arguments(engine, live, gate):
    entered = []
    with ThreadPoolExecutor() as threads:
        told = [
            threads.submit(gate.call, "ship", SHIP, run=lambda **given: entered.append(given), **ABOUT) for _ in "abc"
        ]
        operation = live.operation(call := eventually(GateCall.objects.first).pk)
        editor = engine.actor("editor", "approver")
        decisions.edit(editor, operation.pk, operation.digest, json.dumps(SHIP | {"boxes": 2}))
        live.approve(call)
    assert ([each.result()["ok"] for each in told], entered) == ([True] * 3, [SHIP | {"boxes": 2}])


@pytest.mark.parametrize(
    ("run", "state"),
    [
        (lambda **_: object(), "succeeded"),
        (lambda **_: Accepted("r1", {"eta": 2}), "accepted"),
        (lambda **_: raises(ToolError("NO_STOCK", "None left."))(), "failed"),
        (lambda **_: raises(ToolError("", "None left."))(), "failed"),
        (lambda **_: raises(ToolError("The depot said " * 20, "None left."))(), "failed"),
    ],
)
def test_how_the_function_ends_is_reported(live, gate, run, state):
    call = approved(live, gate)
    assert (gate.call("ship", SHIP, run=run, **ABOUT)["ok"], live.operation(call).state) == (state != "failed", state)


def test_any_other_exception_is_unknown_until_someone_finds_out(live, gate, shop):
    call, shop.on_ship_reconcile = approved(live, gate), lambda: {"found": True}
    assert gate.call("ship", SHIP, run=lambda **_: 1 / 0, **ABOUT)["data"] == {"found": True}
    assert live.operation(call).unknown_at


def test_the_function_is_not_entered_past_the_deadline_by_the_servers_clock(live, gate):
    approved(live, gate)
    on_answer(gate, lambda _, response: response.headers.update({"date": "Fri, 01 Jan 2100 00:00:00 GMT"}))
    assert gate.call("ship", SHIP, run=pytest.fail, **ABOUT)["error"]["code"] == "TIMEOUT"


def test_lost_answers_cost_nothing(live, gate):
    approved(live, gate)
    lost, entered = set(), []

    def lose_each_once(route, _):
        if route != "claim" and route not in lost:
            lost.add(route)
            raise httpx.ReadError("Lost.")

    on_answer(gate, lose_each_once)
    assert gate.call("ship", SHIP, run=lambda **_: entered.append(1), **ABOUT)["ok"]
    assert (lost, entered) == ({"calls", "report"}, [1])


def test_a_report_that_could_not_be_sent_goes_with_the_next_call(live, gate):
    call, reachable = approved(live, gate), gate._http.base_url

    def ship(**_):
        gate._http.base_url = f"http://127.0.0.1:{free_port()}"
        return "L1"

    with pytest.raises(Pending):
        gate.call("ship", SHIP, run=ship, timeout=0, **ABOUT)
    gate._http.base_url = reachable
    assert live.operation(call).state == "dispatched"
    assert gate.call("ship", SHIP, run=pytest.fail, **ABOUT)["data"] == "L1"


def test_a_call_that_the_server_has_forgotten_is_not_made_again(live, gate, monkeypatch):
    monkeypatch.setattr("countersign_client.steps._FIRST_WAIT", 0)
    routes = []

    def forget(route, response):
        routes.append(route)
        gate._http.base_url = f"{live.url}/api/v1/forgotten/"

    on_answer(gate, forget)
    with pytest.raises(GateError) as raised:
        gate.call("refund", {"order_id": "A1", "amount": 1}, **ABOUT)
    assert (raised.value.status, routes) == (404, ["calls", GateCall.objects.get().pk])


@pytest.mark.parametrize("is_async", [True, False])
def test_the_async_client_does_the_same(live, gate, is_async):
    approved(live, gate)
    run = (lambda **given: asyncio.sleep(0, given)) if is_async else (lambda **given: time.sleep(0) or given)
    client = AsyncClient(live.url, live.token, "desk")
    assert len(asyncio.run(client.tools())) == 4
    assert asyncio.run(client.call("ship", SHIP, run=run, **ABOUT)) == {"ok": True, "data": SHIP}


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{'A' * 200_000}"}},
        {"type": "image", "data": b"\x89PNG\xff" * 40_000, "score": float("nan")},
    ],
    ids=["base64", "bytes"],
)
def test_a_photo_in_the_conversation_does_not_stop_a_call(live, gate, settings, part):
    settings.REQUEST_BYTES = 100_000
    messages = [{"role": "user", "content": [{"type": "text", "text": "It came like this."}, part]}]
    assert gate.call("get_order", {"order_id": "A1"}, messages=messages, **ABOUT)["ok"]
    assert "It came like this." in GateCall.objects.get().proposal.task.messages.get().text


@pytest.mark.parametrize("status", [429, 403])
def test_a_report_that_is_turned_away_is_not_lost(live, gate, monkeypatch, status):
    approved(live, gate)
    send, refusals = gate._http.request, [httpx.Response(status, json={"detail": "Not now."})]
    monkeypatch.setattr(
        gate._http, "request", lambda **r: refusals.pop() if refusals and "report" in r["url"] else send(**r)
    )
    with nullcontext() if status == 429 else pytest.raises(GateError):
        gate.call("ship", SHIP, run=lambda **_: "L1", **ABOUT)
    assert gate.call("ship", SHIP, run=pytest.fail, timeout=1, **ABOUT)["data"] == "L1"


class Lazy:
    """An awaitable that is no coroutine, as aiohttp's requests and some drivers' queries are."""

    def __await__(self):
        return asyncio.sleep(0, "L1").__await__()


@pytest.mark.parametrize("run", [lambda **_: Lazy(), lambda **_: asyncio.sleep(0, "L1")], ids=["lazy", "coroutine"])
def test_the_blocking_client_awaits_the_function_even_inside_a_loop(live, gate, run):
    async def notebook():
        return gate.call("ship", SHIP, run=run, timeout=60, **ABOUT)

    approved(live, gate)
    assert asyncio.run(notebook()) == {"ok": True, "data": "L1"}


def test_a_function_that_outlasts_a_cancelled_call_is_reported_by_the_next(live, gate):
    approved(live, gate)
    client, entered, cancelled = AsyncClient(live.url, live.token, "desk"), threading.Event(), threading.Event()

    def ship(**_):
        entered.set()
        cancelled.wait(30)
        return "L1"

    async def give_up():
        calling = asyncio.create_task(client.call("ship", SHIP, run=ship, **ABOUT))
        await asyncio.to_thread(entered.wait, 30)
        calling.cancel()
        await asyncio.wait([calling])
        cancelled.set()

    asyncio.run(give_up())
    assert asyncio.run(client.call("ship", SHIP, run=pytest.fail, timeout=1, **ABOUT))["data"] == "L1"


def test_the_readmes_example_puts_up_a_refund(live, monkeypatch):
    monkeypatch.setenv("COUNTERSIGN_URL", live.url)
    monkeypatch.setenv("COUNTERSIGN_TOKEN", live.token)
    names = run_page("clients/python/README.md")
    with names["gate"] as gate:
        live.approve(names["told"]["request_id"])
        [item] = gate.ready(wait=30)["items"]
        assert gate.resume(item["id"]) == {"ok": True, "data": {"refunded": "20"}}
