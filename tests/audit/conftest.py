import pytest

from loops.actions import decisions, tasks
from tests.support.bank import order_call, refund_call
from tests.support.provider import answer, propose


@pytest.fixture
def refund(engine, bank):
    """An operation that was edited, approved and paid, in a task that then ended twice."""
    replies = propose(order_call()), propose(refund_call(30)), answer("Refunded."), answer("You are welcome.")
    task = engine.run(*replies, reference="TICKET-1")
    proposed = task.operations.get()
    edited = decisions.edit(
        engine.actor("lee", "approver"), proposed.pk, proposed.digest, '{"order_id":"A1","amount":20}'
    )
    operation = engine.approve(edited, by="sam")
    engine.work(tasks.follow_up(engine.actor("operator"), task.pk, "Thank you."))
    return operation
