"""What a session's calls wait for, and what they do not."""

import json
import threading

import pytest

from loops.actions import decisions, switch, tasks
from loops.models import SYSTEM
from loops.models.review import Review
from tests.support.bank import raises
from tests.support.product import eventually

ORDER = {"order_id": "A9"}


@pytest.mark.parametrize("slow", ["on_preview", "before_paying", "on_read"])
def test_nothing_that_is_slow_holds_up_a_read(desk, shop, slow):
    entered, go_on = threading.Event(), threading.Event()

    def hang():
        if not entered.is_set():
            entered.set()
            go_on.wait(25)

    setattr(shop, slow, hang)
    shop.approvals = lambda amount: 0
    with desk.with_worker():
        first = desk.ask("a", "get_order", ORDER) if slow == "on_read" else desk.refund("a")
        assert entered.wait(60)
        read = desk.ask("b", "get_order", ORDER)
        assert eventually(lambda: desk.get(read)["outcome"]) == "succeeded"
        assert desk.get(first)["outcome"] is None
        go_on.set()
        assert eventually(lambda: desk.get(first)["outcome"]) == "succeeded"
    assert desk.session(first).executions == 2


def test_writes_are_sent_in_the_order_of_their_approval(engine, desk, shop):
    made = {order: desk.refund(order, order) for order in ("A1", "A2", "A3", "A4")}
    switch.set_paused(SYSTEM, True)
    for order in ("A3", "A1", "A4"):
        desk.approve(made[order])
    assert shop.ledger == []
    switch.set_paused(SYSTEM, False)
    desk.work()
    assert [order for _, order, _ in shop.ledger] == ["A3", "A1", "A4"]
    assert desk.session(made["A2"]).status == "awaiting_approval"


def test_an_unknown_outcome_holds_the_other_writes_and_no_read(engine, desk, shop):
    first, second = desk.refund("a"), desk.refund("b", "A2")
    shop.after_paying = raises(RuntimeError("The line went dead."))
    desk.approve(first)
    shop.after_paying = lambda: None
    desk.approve(second)
    assert desk.get(desk.ask("r", "get_order", ORDER))["outcome"] == "succeeded"
    assert [(desk.get(c)["outcome"], desk.get(c)["result"]) for c in (first, second)] == [
        ("unknown", None),
        (None, None),
    ]
    assert desk.session(first).status == "needs_reconciliation"
    shop.on_reconcile = lambda: {"found": True}
    engine.pass_time(600)
    desk.work()
    assert ([desk.get(call)["outcome"] for call in (first, second)], len(shop.ledger)) == (["succeeded"] * 2, 2)


@pytest.mark.parametrize("fate", ["approved", "rejected", "withdrawn", "edited"])
def test_a_write_that_policy_approves_waits_for_the_earlier_ones(engine, desk, shop, fate):
    refund, email = desk.refund("a"), desk.ask("b", "email", {"text": "You have been refunded."})
    assert shop.emails == []
    if fate == "edited":
        operation, less = desk.operation(refund), json.dumps({"order_id": "A1", "amount": 5})
        decisions.edit(engine.actor("editor", "approver"), operation.pk, operation.digest, less)
    if fate == "withdrawn":
        desk.post(f"calls/{refund}/cancel")
        desk.work()
    else:
        (desk.reject if fate == "rejected" else desk.approve)(refund)
    assert desk.operation(email).state == ("succeeded" if fate == "approved" else "pending")


def test_a_write_that_ended_before_is_not_of_the_batch(desk, shop):
    desk.reject(desk.refund("a"))
    second = desk.operation(desk.refund("b", "A2"))
    assert list(Review(second).surroundings.cautions()) == []


def test_an_approval_is_asked_again_if_an_earlier_write_then_falls(desk, shop):
    first, second = desk.refund("a"), desk.refund("b", "A2")
    desk.approve(second, work=False)
    desk.reject(first)
    assert (desk.operation(second).state, shop.ledger) == ("pending", [])


def test_a_write_with_no_subject_repeats_one_whose_result_was_not_fetched(desk, shop):
    first = desk.ask("a", "email", {"text": "Sorry."})
    second = desk.ask("b", "email", {"text": "So sorry."})
    assert (desk.operation(second).state, list(desk.operation(second).repeats())) == (
        "pending",
        [desk.operation(first)],
    )
    desk.approve(second)
    assert desk.get(first)["result"] and desk.get(second)["result"]
    desk.ask("c", "email", {"text": "Anything else?"})
    desk.ask("c", "email", {"text": "Hello."}, session="another")
    assert shop.emails == ["Sorry.", "So sorry.", "Anything else?", "Hello."]


def test_a_write_that_waits_for_its_subject_goes_when_that_is_free(engine, desk, shop):
    held = desk.approved_shipment()
    desk.claim(held)
    desk.refund("x", "A2", session="other")
    desk.approve(waiting := desk.refund("w", session="other"))
    assert shop.ledger == [] and "must finish first" in desk.operation(waiting).why
    desk.report(held, ok=True)
    desk.work()
    assert desk.get(waiting)["outcome"] == "succeeded"


def test_a_cancel_waits_for_a_claimed_write_and_answers_the_rest(engine, desk):
    desk.claim(claimed := desk.approved_shipment())
    pending, unread = desk.refund("w", "A2"), desk.send("r", "get_order", ORDER).json()["id"]
    tasks.cancel(engine.actor("operator"), desk.session(claimed).pk)
    desk.work()
    assert [desk.get(call)["code"] for call in (pending, unread)] == ["NOT_RUN"] * 2
    assert desk.send("n", "get_order", ORDER).status_code == 409
    assert desk.report(claimed, ok=True).json()["outcome"] == "succeeded"
    assert desk.session(claimed).stop_reason == "cancelled"
    assert desk.get(desk.ask("n", "get_order", ORDER))["outcome"] == "succeeded"


def test_a_request_made_again_is_a_repeat_though_the_first_was_edited(engine, desk, shop):
    shop.email_approvals = 1
    first = desk.operation(call := desk.ask("1", "email", {"text": "Hello"}))
    decisions.edit(engine.actor("editor", "approver"), first.pk, first.digest, '{"text": "Good day"}')
    desk.approve(call)
    assert desk.get(call)["result"]["ok"]
    shop.email_approvals = 0
    again = desk.operation(desk.ask("2", "email", {"text": "Hello"}))
    assert (again.state, list(again.repeats()), shop.emails) == ("pending", [first], ["Good day"])
