"""Writes that the caller runs itself."""

import pytest

from loops import ToolError
from loops.actions import claims, settling, switch
from loops.actions.errors import Conflict
from loops.models import SYSTEM, Task
from tests.support.bank import raises

FAILURE = {"ok": False, "error": {"code": "NO_STOCK", "message": "None left."}}


def test_nothing_is_claimed_or_reported_before_its_time(desk):
    shipment, refund = desk.ask("s", "ship", {"order_id": "A1", "boxes": 2}), desk.refund("w", "A2")
    desk.approve(refund)
    for call in (shipment, refund):
        assert not desk.get(call)["claimable"]
        assert [desk.post(f"calls/{call}/claim").status_code, desk.report(call, ok=True).status_code] == [409, 409]
    desk.approve(shipment)
    assert (desk.get(shipment)["claimable"], desk.report(shipment, ok=True).status_code) == (True, 409)
    assert (desk.operation(shipment).state, desk.session(shipment).status) == ("approved", "awaiting_caller")


def test_of_claims_that_race_one_wins(desk):
    call = desk.approved_shipment()
    lost, won = claims.claim(desk.actor, call), claims.claim(desk.actor, call)
    desk.work()
    with pytest.raises(Conflict, match="already been claimed"):
        claims.outcome(lost)
    assert claims.outcome(won).state == "dispatched"
    assert (desk.post(f"calls/{call}/claim").status_code, desk.get(call)["claimable"]) == (409, False)


def test_a_claim_that_was_refused_is_never_granted_afterwards(desk):
    call = desk.approved_shipment()
    assert desk.post(f"calls/{call}/claim").status_code == 409  # No worker came in time.
    desk.work()
    assert (desk.operation(call).state, desk.get(call)["claimable"]) == ("approved", True)


def test_a_claim_whose_server_was_lost_lapses(engine, desk):
    claims.claim(desk.actor, call := desk.approved_shipment())
    engine.pass_time(60)
    desk.work()
    assert desk.operation(call).state == "approved"


@pytest.mark.parametrize(
    ("hook", "state"),
    [(lambda: 2, "pending"), (raises(ToolError("GONE", "Sold.")), "cancelled"), (raises(OSError()), "approved")],
)
def test_a_claim_runs_the_checks_of_a_dispatch(desk, shop, hook, state):
    call, shop.on_ship_preview = desk.approved_shipment(), hook
    with pytest.raises(Conflict):
        desk.claim(call)
    assert (desk.operation(call).state, desk.operation(call).claim) == (state, None)


@pytest.mark.parametrize("during_the_checks", [False, True])
def test_nothing_is_claimed_while_writes_are_paused(desk, shop, during_the_checks):
    call = desk.approved_shipment()
    if during_the_checks:
        shop.on_ship_preview = lambda: switch.set_paused(SYSTEM, True) and None
    else:
        switch.set_paused(SYSTEM, True)
    with pytest.raises(Conflict, match="paused"):
        desk.claim(call)
    assert (desk.operation(call).state, desk.operation(call).claim) == ("approved", None)


def test_unclaimed_it_holds_up_no_write_that_a_person_approved_and_expires(engine, desk, shop):
    call = desk.approved_shipment()
    desk.approve(desk.refund("w"))
    desk.ask("e", "email", {"text": "Hi"})
    assert (len(shop.ledger), shop.emails) == (1, [])
    engine.pass_time(86401)
    assert desk.post(f"calls/{call}/claim").status_code == 409
    desk.work()
    assert desk.get(call)["code"] == "EXPIRED"


def test_a_session_has_one_write_out_at_a_time(desk, shop):
    first, second = desk.approved_shipment("a"), desk.approved_shipment("b", "A2")
    racing = claims.claim(desk.actor, second), claims.claim(desk.actor, first)
    desk.work()
    assert all(map(claims.is_answered, racing))
    desk.approve(desk.refund("w", "A3"))
    assert (desk.operation(first).state, desk.get(second)["claimable"], shop.ledger) == ("dispatched", False, [])
    desk.report(first, ok=True)
    desk.work()
    assert (len(shop.ledger), desk.claim(second).state) == (1, "dispatched")


@pytest.mark.parametrize(
    ("report", "outcome"),
    [({"ok": True, "data": [1]}, "succeeded"), (FAILURE, "failed"), ({"accepted": {"reference": "r1"}}, "accepted")],
)
def test_the_same_report_again_changes_nothing_and_another_is_refused(desk, report, outcome):
    desk.claim(call := desk.approved_shipment())
    first, again = desk.report(call, **report).json(), desk.report(call, **report).json()
    assert first == again and first["outcome"] == outcome
    others = [{"accepted": {"reference": "r2"}}, {"unknown": True}]
    if outcome != "accepted":
        others.append({"ok": True, "data": 2})
    assert {desk.report(call, **other).status_code for other in others} == {409}


@pytest.mark.parametrize(
    "report",
    [{}, {"ok": False}, FAILURE | {"ok": True}, {"ok": True, "unknown": True}, {"accepted": {"reference": ""}}],
)
def test_a_report_must_say_one_thing(desk, report):
    desk.claim(call := desk.approved_shipment())
    assert (desk.report(call, **report).status_code, desk.operation(call).state) == (422, "dispatched")


def test_with_no_report_it_is_unknown_and_a_late_one_settles_it(engine, desk):
    desk.claim(call := desk.approved_shipment())
    engine.pass_time(21)
    desk.work()
    assert (desk.get(call)["outcome"], desk.session(call).status) == ("unknown", "needs_reconciliation")
    assert desk.report(call, ok=True, data="L1").json()["result"] == {"ok": True, "data": "L1"}


def test_after_unknown_it_may_still_be_on_its_way(engine, desk, shop):
    desk.claim(call := desk.approved_shipment())
    shop.on_ship_reconcile = raises(ToolError("NOT_FOUND", "No such parcel."))
    assert [desk.report(call, unknown=True).json()["outcome"] for _ in range(2)] == ["unknown"] * 2
    desk.work()
    with pytest.raises(Conflict):
        settling.settle(engine.actor("approver"), desk.operation(call).pk, False, "Not in the depot.")
    engine.pass_time(41)
    desk.work()
    assert desk.get(call)["code"] == "NOT_FOUND"
    assert desk.report(call, ok=True).json()["code"] == "NOT_FOUND"
    assert desk.operation(call).contradicted


def test_a_lost_worker_does_not_put_the_callers_write_in_doubt(engine, desk):
    desk.claim(call := desk.approved_shipment())
    Task.objects.update(holder="lost", lease_until=desk.operation(call).dispatched_at, due_at=None)
    desk.work()
    assert (desk.operation(call).state, desk.session(call).holder) == ("dispatched", "")
