import pytest
from django.urls import reverse

from loops import ToolError
from loops.actions import restore, settling, switch
from loops.actions.errors import Conflict
from loops.models import SYSTEM, Operation, WriteSwitch
from tests.support.bank import raises, refund_call
from tests.support.provider import propose


def states():
    return list(Operation.objects.order_by("id").values_list("state", flat=True))


def test_every_open_write_of_a_batch_or_subject_becomes_unknown_however_old(engine, bank):
    switch.set_paused(SYSTEM, True)
    batch = engine.run(propose(refund_call(1), refund_call(2), refund_call(3)))
    other = engine.run(propose(refund_call(4)))
    for operation in Operation.objects.exclude(pk=batch.operations.order_by("id")[1].pk):
        engine.approve(operation)
    switch.set_paused(SYSTEM, False)
    engine.pass_time(3 * 86400)

    assert (restore.recover(), restore.recover(), WriteSwitch.is_paused()) == (4, 0, True)
    assert engine.work(other).status == "needs_reconciliation"
    assert states() == ["unknown"] * 4
    with pytest.raises(Conflict, match="on its way"):
        settling.settle(engine.actor("approver"), other.operations.get().pk, False, "Not there.")

    switch.set_paused(SYSTEM, False)
    later = engine.approve(engine.run(propose(refund_call(5))).operations.get())
    assert later.state == "approved"  # Its subject is still in doubt.
    engine.pass_time(61)
    bank.on_reconcile = raises(ToolError("NOT_FOUND", "No such refund."))
    assert (engine.hurry(batch).status, engine.hurry(other).status) == ("completed", "completed")
    engine.hurry(later.task)
    assert states() == [*["failed"] * 4, "succeeded"]
    assert [amount for *_, amount in bank.ledger] == [5]


def test_pending_writes_can_be_kept(engine, bank):
    task = engine.run(propose(refund_call()))
    assert restore.recover(keep_pending=True) == 0
    switch.set_paused(SYSTEM, False)
    assert engine.approve(task.operations.get()).state == "succeeded"


def test_policy_approves_nothing_for_a_day_after_a_restore(engine, bank):
    bank.approvals = lambda amount: 0
    old = engine.start(propose(refund_call()))
    restore.recover()
    switch.set_paused(SYSTEM, False)
    assert engine.work(old).status == "awaiting_approval"
    assert engine.run(propose(refund_call(order_id="B2"))).status == "awaiting_approval"
    engine.pass_time(86401)
    assert engine.run(propose(refund_call(order_id="C3"))).status == "completed"


def test_the_pages_say_why_a_write_that_nobody_approved_is_in_doubt(engine, bank):
    task = engine.run(propose(refund_call()))
    restore.recover()
    client, operation = engine.client("demo", "approver", "auditor"), task.operations.get()
    for name, key in {"task": task.pk, "operation": operation.pk, "receipt": operation.pk}.items():
        assert "backup" in client.get(reverse(name, args=[key])).text, name
