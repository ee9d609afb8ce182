"""While a write's tool is known to be running, nobody may conclude that the write did not happen."""

import threading
from concurrent.futures import Future

import pytest
from django.db import OperationalError

from loops import ToolError
from loops.actions import settling
from loops.actions.errors import Conflict
from loops.runner import tasks
from loops.runner.scheduling import versions
from loops.runner.writes import dispatch, outcomes
from tests.promise.mishaps import no_waiting_for
from tests.support.bank import Bank, raises
from tests.support.office import ask, now, words
from tests.support.product import eventually


@pytest.fixture(params=["it passes its timeout", "its worker stalls and loses the task"])
def running(request, engine):
    """An operation whose tool has not returned, long after its timeout, and the event that lets it return."""
    bank, release = Bank(), threading.Event()
    bank.has_stalled = Future()
    engine.serve(*bank.tools)
    operation = ask(engine)

    def hang():
        if "stalls" in request.param:
            with tasks.locked(operation.task_id) as task:
                tasks.abandon(task)
        bank.has_stalled.set_result(None)
        release.wait(60)

    bank.before_paying, bank.on_reconcile = hang, raises(ToolError("NOT_FOUND", "No such refund."))
    with no_waiting_for(bank, engine):
        engine.approve(operation)
    engine.pass_time(600)
    dispatch.renew_overruns()
    yield operation, release
    release.set()
    eventually(lambda: now(operation).tool_ended)


def test_neither_a_person_nor_a_hook_is_believed(engine, running):
    operation, release = running
    with pytest.raises(Conflict, match=f"still running on the worker {versions.worker_name()}"):
        settling.settle(engine.actor("approver"), operation.pk, False, "Not in the bank's list.")
    assert versions.worker_name() in words(engine.client("approver").get(f"/approvals/{operation.pk}/"))
    engine.hurry(operation.task)
    assert now(operation).state == "unknown"
    release.set()
    eventually(lambda: now(operation).state == "succeeded")


def test_it_counts_as_running_until_its_late_result_is_stored(engine, running, monkeypatch):
    """A child that runs the task alone stays for just as long, or the result would end with it."""
    (operation, release), record, was_tried = running, outcomes.record_tool_result, threading.Event()

    def failing(*_):
        was_tried.set()
        raise OperationalError

    monkeypatch.setattr(outcomes, "record_tool_result", failing)
    release.set()
    assert was_tried.wait(60)
    engine.pass_time(13)
    dispatch.renew_overruns()
    assert now(operation).is_still_running and dispatch.has_unrecorded_writes()
    monkeypatch.setattr(outcomes, "record_tool_result", record)
    eventually(lambda: now(operation).state == "succeeded")


def test_it_can_be_settled_once_that_worker_is_gone(engine, running):
    operation, _ = running
    engine.pass_time(13)
    assert settling.settle(engine.actor("approver"), operation.pk, False, "Not in the bank's list.").state == "failed"
