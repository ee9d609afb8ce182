"""From a write's dispatch to what the model is told."""

import threading
from concurrent.futures import Future
from unittest import mock

import httpx
import pytest

from loops import Budget, ToolError
from loops.actions import settling, tasks
from loops.actions.errors import Conflict
from loops.models import Operation
from loops.runner import invoke
from loops.runner.tasks import abandon, locked
from loops.runner.writes import dispatch
from tests.promise.mishaps import no_waiting_for
from tests.support.bank import Bank, raises, refund_call
from tests.support.product import eventually
from tests.support.provider import propose


@pytest.fixture
def slow_bank(engine):
    """Its refund outlasts its timeout, and ends when `release` is set."""
    bank = Bank()
    bank.has_stalled, bank.release = Future(), threading.Event()

    def stall():
        bank.has_stalled.set_result(None)
        bank.release.wait()

    bank.before_paying = stall
    engine.serve(*bank.tools)
    with no_waiting_for(bank, engine):
        yield bank
    bank.release.set()
    eventually(lambda: not Operation.objects.filter(dispatched_at__isnull=False, tool_ended=False).exists())


def approved(engine, *calls):
    return engine.approve(engine.run(propose(*calls or [refund_call()])).operations.order_by("id").first())


def fresh(operation):
    return Operation.objects.get(pk=operation.pk)


@pytest.mark.parametrize("value", [object(), "x" * 200])
def test_a_write_that_returned_has_succeeded_whatever_it_returned(engine, provider, bank, value):
    engine.serve(*bank.tools, budget=Budget(result_bytes=150))
    bank.after_paying = lambda: value
    assert (approved(engine).state, provider.told()[0]["ok"]) == ("succeeded", True)


def test_an_unknown_outcome_holds_up_the_model_the_batch_and_the_subject(engine, provider, bank):
    bank.after_paying = raises(ConnectionResetError())
    unknown = approved(engine, refund_call(1, "A1"), refund_call(2, "A2"))
    bank.after_paying = lambda: None
    next_in_batch, same_subject = engine.approve(unknown.task.operations.get(state="pending")), approved(engine)
    assert [o.state for o in (unknown, next_in_batch, same_subject)] == ["unknown", "approved", "approved"]
    assert (fresh(unknown).task.status, fresh(same_subject).task.status) == ("needs_reconciliation", "queued")
    assert "same order_id" in fresh(same_subject).why
    assert (len(provider.requests), len(bank.ledger)) == (2, 1)
    settling.settle(engine.actor("approver"), unknown.pk, True, "Line 7")
    engine.work()
    assert [fresh(o).state for o in (unknown, next_in_batch, same_subject)] == ["succeeded"] * 3


def test_the_hook_is_tried_with_back_off_and_on_request(engine, provider, bank):
    looks = []
    bank.after_paying, bank.on_reconcile = raises(OSError()), lambda: looks.append(1)
    operation = approved(engine)
    first_wait = operation.retry_at - operation.checked_at
    for _ in range(3):
        engine.pass_time(10)
        engine.work()
    assert fresh(operation).retry_at - fresh(operation).checked_at > 4 * first_wait
    bank.on_reconcile = lambda: {"receipt": "re_1"}
    settling.check(engine.actor("approver"), operation.pk)
    assert (engine.work(operation.task).status, provider.told()) == (
        "completed",
        [{"ok": True, "data": {"receipt": "re_1"}}],
    )
    assert len(bank.ledger) == 1


def test_the_hook_of_another_version_is_not_believed(engine, bank):
    bank.after_paying = raises(OSError())
    operation, newer = approved(engine), Bank(version="2")
    newer.on_reconcile = raises(ToolError("NO", "I keep other books."))
    engine.serve(*newer.tools)
    assert engine.hurry(operation.task).status == "needs_reconciliation"


def test_did_not_happen_is_believed_only_once_the_write_cannot_arrive(engine):
    def lose_the_worker():
        with locked(Operation.objects.get().task_id) as task:
            abandon(task)

    engine.serve(*(bank := Bank(timeout=1000)).tools)
    bank.on_reconcile = raises(ToolError("NOT_THERE", "No such refund."))
    with mock.patch.object(dispatch, "_enter", lambda *_: lose_the_worker()):
        operation = approved(engine)
    with pytest.raises(Conflict, match="on its way"):
        settling.settle(engine.actor("approver"), operation.pk, False, "Not there.")
    engine.pass_time(1900)
    assert engine.hurry(operation.task).status == "needs_reconciliation"
    engine.pass_time(100)
    assert (engine.hurry(operation.task).status, fresh(operation).state) == ("completed", "failed")


def test_a_late_result_settles_the_operation(engine, provider, slow_bank):
    operation = approved(engine)
    assert operation.state == "unknown"
    slow_bank.release.set()
    eventually(lambda: engine.work(operation.task).status == "completed")
    assert provider.told() == [{"ok": True, "data": {"refunded": "10"}}]


@pytest.mark.parametrize("happened", [True, False])
def test_a_late_result_that_contradicts_a_settlement_is_flagged(engine, slow_bank, happened):
    operation = approved(engine)
    engine.pass_time(61)  # As if its worker had stalled, nobody says any longer that the tool is still running.
    settled = settling.settle(engine.actor("approver"), operation.pk, happened, "I looked.")
    assert engine.work(operation.task).status == "completed"
    slow_bank.release.set()
    eventually(lambda: fresh(operation).late_result)
    assert (fresh(operation).state, fresh(operation).contradicted) == (settled.state, not happened)


def test_a_cancel_waits_for_the_unknown_outcome(engine, provider, bank):
    bank.after_paying, operator = raises(OSError()), engine.actor("operator")
    operation = approved(engine, refund_call(1, "A1"), refund_call(2, "A2"))
    task = tasks.cancel(operator, operation.task_id)
    assert [o.state for o in task.operations.order_by("id")] == ["unknown", "cancelled"]
    with pytest.raises(Conflict):
        tasks.follow_up(operator, task.pk, "Hello?", if_busy="reject")
    bank.on_reconcile = lambda: {"found": True}
    assert (engine.hurry(task).stop_reason, task.detail) == ("cancelled", "Cancelled by operator.")
    assert ([c["outcome"] for c in engine.calls(task)], len(provider.requests)) == (["succeeded", "refused"], 1)


def test_a_cancel_during_the_last_check_wins(engine, bank):
    task = engine.run(propose(refund_call()))
    bank.on_preview = lambda: tasks.cancel(engine.actor("operator"), task.pk)
    assert (engine.approve(task.operations.get()).state, bank.ledger) == ("cancelled", [])


def test_a_worker_frozen_past_the_deadline_does_not_enter_the_tool(engine, provider, bank, monkeypatch):
    start = invoke.start

    def frozen(function):
        if Operation.objects.filter(state="dispatched").exists():
            engine.pass_time(31)
        return start(function)

    monkeypatch.setattr(invoke, "start", frozen)
    operation = approved(engine)
    eventually(lambda: engine.work(operation.task).status == "completed")
    assert (fresh(operation).state, provider.told()[0]["error"]["code"], bank.ledger) == ("failed", "TIMEOUT", [])


def test_false_from_the_hook_is_no_success(engine, bank):
    bank.before_paying, bank.on_reconcile = raises(OSError()), lambda: False
    assert approved(engine).state == "unknown"


def test_a_request_that_timed_out_may_still_arrive(engine, bank):
    bank.after_paying, bank.on_reconcile = raises(httpx.ReadTimeout("")), raises(ToolError("NOT_FOUND", "Not yet."))
    operation = engine.approve(engine.run(propose(refund_call())).operations.get())
    with pytest.raises(Conflict, match="on its way"):
        settling.settle(engine.actor("approver"), operation.pk, False, "Not there yet.")
    assert (operation.state, bool(operation.claim)) == ("unknown", True)
    engine.pass_time(61)
    assert engine.work(operation.task).operations.get().state == "failed"
