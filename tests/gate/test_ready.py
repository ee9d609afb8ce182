"""The list of writes that have become ready, and what else a paused agent is told of a call."""

import threading
from concurrent import futures
from datetime import timedelta
from decimal import Decimal

import pytest
from django.db import connection
from django.utils import timezone

from loops.actions import calls, privacy, switch, tasks
from loops.client import Client
from loops.models import SYSTEM, ReadyCall
from loops.models.db import writing
from loops.runner.gate import ready
from tests.gate.support import Desk

LOST = {"ok": False, "error": {"code": "LOST", "message": "It fell off the van."}}


class Reader:
    """Follows the list as an agent would."""

    def __init__(self, desk):
        self.desk, self.cursor = desk, ""

    def page(self):
        page = self.desk.http.get(f"/api/v1/agents/{self.desk.agent}/calls", {"cursor": self.cursor}).json()
        self.cursor = page["next"]
        return page["items"]

    def news(self):
        return [item["id"] for item in self.page()]


@pytest.fixture
def reader(desk):
    reader = Reader(desk)
    assert reader.news() == [] and reader.cursor
    return reader


def unproposed(desk, call_id, **fields):
    return desk.send(call_id, "refund", {"order_id": call_id, "amount": 1}, **fields).json()["id"]


def test_a_write_is_listed_once_however_it_gets_its_result(desk, reader):
    desk.ask("read", "get_order", {"order_id": "A1"})
    paid, rejected, waiting = (desk.refund(name, name) for name in ("paid", "rejected", "waiting"))
    assert reader.news() == []
    invalid, refused_by_hook = desk.refund("invalid", amount=-1), desk.refund("too much", amount=5000)
    desk.reject(rejected)
    desk.approve(paid)
    desk.post(f"calls/{(withdrawn := unproposed(desk, 'withdrawn'))}/cancel")
    stopped = unproposed(desk, "stopped")
    tasks.cancel(desk.actor, desk.session(paid).pk)
    assert reader.news() == [invalid, refused_by_hook, rejected, paid, withdrawn, waiting, stopped]
    assert reader.news() == []


def test_listing_fetches_nothing(desk, reader):
    desk.approve(call := desk.refund("w", session=7))
    [item] = reader.page()
    assert (item["session"], item["state"], item["collected"], "result" in item) == ("7", "succeeded", False, False)
    assert desk.get(call) == item | {"collected": True, "result": {"ok": True, "data": {"refunded": "10"}}}


def test_a_write_is_listed_when_claimable_when_accepted_and_when_it_fails_late(desk, reader):
    call = desk.approved_shipment()
    ready.relist_claimable()
    assert reader.news() == [call]
    desk.claim(call)
    assert reader.news() == []
    desk.report(call, accepted={"reference": "L1"})
    assert reader.news() == [call]
    desk.report(call, **LOST)
    assert [(item["state"], item["settlement"]) for item in reader.page()] == [("failed", LOST)]


def test_a_write_is_listed_again_once_the_write_before_it_is_over(desk, reader):
    first, second = desk.approved_shipment("1", "A1"), desk.approved_shipment("2", "A2")
    assert reader.news() == [first, second]
    desk.claim(first)
    ready.relist_claimable()
    assert reader.news() == []
    desk.report(first, ok=True)
    assert reader.news() == [first, second]


def test_a_write_that_policy_approves_is_listed_when_its_turn_comes(desk, reader, shop):
    shop.tools[-1].hooks.pop("approvals")
    shop.tools[-1].approvals(lambda order_id, boxes: 0)
    refund, shipment = desk.refund("w"), desk.ask("s", "ship", {"order_id": "A2", "boxes": 1})
    assert reader.news() == []
    desk.approve(refund)
    assert reader.news() == [refund, shipment]


def test_a_write_whose_claim_was_refused_is_listed_again_after_the_pause(desk, reader):
    call = desk.approved_shipment()
    switch.set_paused(SYSTEM, True)
    assert (reader.news(), desk.post(f"calls/{call}/claim").status_code) == ([call], 409)
    ready.relist_claimable()
    assert reader.news() == []
    switch.set_paused(SYSTEM, False)
    ready.relist_claimable()
    ready.relist_claimable()
    assert reader.news() == [call]


def test_only_what_the_account_may_still_fetch_is_listed(engine, desk, shop):
    shop.serve("other")
    erased, old, kept = (desk.refund("w", amount=-1, session=name) for name in ("erased", "old", "kept"))
    tasks.cancel(desk.actor, desk.session(erased).pk)
    privacy.erase(engine.actor("admin"), [desk.session(erased).pk])
    ReadyCall.objects.filter(call=old).update(created_at=timezone.now() - timedelta(days=7, minutes=1))
    others = Desk(engine, account="another"), Desk(engine, agent="other")
    assert [Reader(each).news() for each in (desk, *others)] == [[kept], [], []]
    ready.forget_old()
    assert sorted(ReadyCall.objects.values_list("call", flat=True)) == [erased, kept]


def test_a_cursor_that_a_restore_has_lost_begins_again(desk, reader, monkeypatch):
    monkeypatch.setattr("console.api.calls.PAGE_SIZE", 1)
    kept, lost = desk.refund("1", amount=-1), desk.refund("2", amount=-1)
    assert [reader.news(), reader.news()] == [[kept], [lost]]
    number = ReadyCall.objects.get(call=lost).pk
    ReadyCall.objects.filter(call=lost).delete()
    later = desk.refund("3", amount=-1)
    ReadyCall.objects.filter(call=later).update(id=number)
    assert [reader.news(), reader.news(), reader.news()] == [[kept], [later], []]
    assert desk.http.get("/api/v1/agents/desk/calls", {"cursor": "1\0"}).status_code == 422


def test_a_slow_commit_is_not_passed_over(desk, reader):
    slow, quick = unproposed(desk, "slow", session="one"), unproposed(desk, "quick", session="two")
    has_its_row, may_commit = threading.Event(), threading.Event()

    def withdraw(call):
        with writing():
            calls.cancel(desk.actor, call)
            if call == slow:
                has_its_row.set()
                may_commit.wait(60)
        connection.close()

    with futures.ThreadPoolExecutor() as threads:
        threads.submit(withdraw, slow)
        assert has_its_row.wait(60)
        futures.wait([threads.submit(withdraw, quick)], timeout=0.5)  # It would commit by now, if it could.
        seen = [row.call_id for row in calls.ready_after(desk.actor, "desk", "")]
        may_commit.set()
    assert (seen, reader.news()) == ([], [slow, quick])


def test_the_client_waits_for_a_write_to_be_ready_and_can_follow_it_up(live):
    with Client(live.url, live.token, "desk") as gate, futures.ThreadPoolExecutor() as threads:
        paid, withdrawn = live.refund("1", "A1", session=7), live.refund("2", "A2", session=7)
        held = threads.submit(gate.ready, gate.ready()["next"], wait=60)
        assert gate.add_messages(7, [{"role": "user", "content": "Hurry."}]) == {"task": live.session(paid).pk}
        assert not held.done()
        live.approve(paid)
        page = held.result(30)
        assert ([item["id"] for item in page["items"]], gate.resume(paid)["ok"]) == ([paid], True)
        assert (gate.cancel(withdrawn)["code"], gate.get(withdrawn, wait=1)["state"]) == ("NOT_RUN", "cancelled")
        assert [item["id"] for item in gate.ready(page["next"])["items"]] == [withdrawn]


def test_an_object_of_arguments_is_judged_as_its_text_would_be(desk, shop):
    def send(call_id, arguments):
        body = f'{{"session": 7, "call_id": "{call_id}", "tool": "refund", "arguments": {arguments}}}'
        return desk.post("agents/desk/calls", body).json()

    exact = '{"order_id": "A1", "amount": 0.100000000000000000010}'
    call = send("1", exact)
    assert (call["arguments"], desk.ask("1", "refund", exact, session="7")) == (exact, call["id"])
    desk.approve(call["id"])
    assert shop.ledger[0][2] == Decimal("0.10000000000000000001")
    assert send("2", '{"order_id": "A1", "amount": 1, "amount": 900}')["code"] == "INVALID_ARGUMENTS"


def test_no_number_of_a_context_is_rounded(desk, shop):
    seen = []
    shop.tools[1].hooks.pop("approvals")
    shop.tools[1].approvals(lambda ctx, order_id, amount, note: seen.append(ctx.data) or 1)
    shop.serve(context=lambda user, given: given)

    def send(limit):
        context = f'{{"rate": 0.19, "limit": {limit}}}'
        call = '"session": "s", "call_id": "1", "tool": "refund", "arguments": {"order_id": "A1", "amount": 1}'
        messages = f'[{{"role": "user", "content": "Hello.", "score": {limit}}}]'
        return desk.post("agents/desk/calls", f'{{{call}, "context": {context}, "messages": {messages}}}').status_code

    assert [send("12345678901234567.89"), send("12345678901234567.88"), send("1e999")] == [200, 409, 422]
    desk.work()
    assert seen[0] == {"rate": 0.19, "limit": Decimal("12345678901234567.89")}
