"""Contradicted and overdue writes are announced, each once."""

import pytest

from loops import Accepted
from loops.actions import settling
from loops.outbox import deliveries, events
from loops.outbox.models import Delivery
from loops.runner.invoke import Returned
from loops.runner.writes.dispatch import record_ending
from tests.support.bank import raises
from tests.support.office import ask


@pytest.fixture
def heard(outbox, receiver):
    """Sends what is due. Gives the webhooks of this type, and the notifications that hold these words."""
    outbox.configure(webhooks=f"{receiver.url}/hook", notify=receiver.url.replace("http", "json"))

    def heard(event, words):
        outbox.send()
        hooks = [post.verified() for post in receiver.posts if post.path.endswith("/hook")]
        notes = [post for post in receiver.posts if not post.path.endswith("/hook") and words in post.body.decode()]
        return [hook["data"] for hook in hooks if hook["type"] == event], len(notes)

    return heard


@pytest.mark.parametrize("happened", [False, True])
def test_a_late_result_is_announced_if_it_contradicts(engine, bank, heard, happened):
    bank.after_paying = raises(TimeoutError())
    operation = engine.approve(ask(engine))
    engine.pass_time(61)
    settling.settle(engine.actor("approver"), operation.pk, happened, "The statement.")
    record_ending(operation, Returned({"refund": "r_1"}), 1000)
    hooks, notifications = heard("operation.contradicted", "disagrees")
    expected = [] if happened else [("failed", {"ok": True, "data": {"refund": "r_1"}})]
    assert ([(data["state"], data["late_result"]) for data in hooks], notifications) == (expected, len(expected))


def test_an_accepted_write_is_announced_once_when_it_is_overdue(engine, bank, heard):
    bank.after_paying = lambda: Accepted("tr_1", within=600)
    late, in_time = engine.approve(ask(engine, 10, "A1")), engine.approve(ask(engine, 10, "B2"))
    events.announce_overdue()
    settling.settle(engine.actor("approver"), in_time.pk, True, "The statement.")
    assert heard("operation.overdue", "should have") == ([], 0)
    engine.pass_time(601)
    events.announce_overdue()
    events.announce_overdue()
    (data,), notifications = heard("operation.overdue", "should have")
    assert (data["operation"], data["accepted_reference"], notifications) == (late.pk, "tr_1", 1)
    engine.pass_time(40 * 86400)
    deliveries.tidy([])
    events.announce_overdue()
    assert not Delivery.objects.filter(event="operation.overdue").exists()
