"""News that comes after a request was put up: a contradiction, or other values for an earlier write."""

from decimal import Decimal
from typing import Annotated

from pydantic import AfterValidator

from loops import write_tool
from loops.actions import settling
from loops.models.review import Review
from loops.providers.scripted import call
from loops.runner.invoke import Declined, Returned
from loops.runner.writes.dispatch import record_ending
from tests.support.bank import raises, refund_call
from tests.support.office import approve, ask, now
from tests.support.provider import answer, propose


def _retry_after_wrong_settlement(engine):
    paid = []

    @write_tool(subject="order_id")
    def refund(order_id: str, amount: Decimal) -> dict:
        """Refund."""
        paid.append(amount)
        if len(paid) == 1:
            raise TimeoutError
        return {}

    engine.serve(refund)
    first = engine.approve(ask(engine, 10, "A1"))
    engine.pass_time(600)
    settling.settle(engine.actor("approver"), first.pk, False, "Not in the ledger.")
    engine.work()
    return paid, now(first), ask(engine, 10, "A1")


def test_a_twin_that_paid_after_all_is_warned_of_and_asked_again(engine):
    paid, first, second = _retry_after_wrong_settlement(engine)
    seen = Review(second).seen
    assert not Review(second).surroundings.is_likely_repeat
    approve(engine.actor("approver"), second)
    record_ending(first, Returned({"paid": 10}), 10000)
    engine.work()
    assert (now(second).state, paid) == ("pending", [10])
    assert Review(second).surroundings.is_likely_repeat
    assert Review(second).seen != seen


def test_a_contradicted_write_holds_back_the_rest_of_its_batch(engine, bank):
    engine.provider.fallback = lambda _: answer("Done.")
    bank.before_paying = raises(TimeoutError())
    first, second = engine.run(propose(refund_call(10, "A"), refund_call(5, "B"))).operations.order_by("id")
    engine.approve(second), engine.approve(first)
    bank.before_paying = lambda: None
    settling.settle(engine.actor("approver"), first.pk, True, "I think so.")
    record_ending(first, Declined("NO", "Declined."), 10000)
    assert now(first).contradicted
    engine.work()
    assert now(second).state == "pending"


def test_an_email_is_asked_again_when_its_refund_is_capped(engine):
    cap, ran = [300], []

    @write_tool
    def refund(amount: Annotated[int, AfterValidator(lambda v: min(v, cap[0]))]) -> dict:
        """Refund."""
        ran.append(amount)
        return {}

    @write_tool
    def email(text: str) -> dict:
        """Email."""
        ran.append(text)
        return {}

    engine.serve(refund, email)
    task = engine.run(
        propose(call("refund", {"amount": 300}), call("email", {"text": "We refunded $300"})), answer("ok")
    )
    first, second = task.operations.order_by("id")
    engine.approve(second)
    cap[0] = 10
    engine.approve(engine.approve(first))
    assert (ran, now(second).state) == ([10], "pending")
    assert Review(second).surroundings.earlier_edits == 1
