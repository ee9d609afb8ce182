"""A task that waits asks the database nothing, and is woken all the same."""

import threading
import time
from unittest import mock

import pytest
from django.db.backends.utils import CursorWrapper

from loops.actions import switch
from loops.models import SYSTEM, Task
from loops.runner.writes import moves
from tests.gate.support import Desk, Shop
from tests.support.bank import raises, refund_call
from tests.support.product import eventually
from tests.support.provider import answer, propose


def threads_that_query(seconds):
    names, execute = set(), CursorWrapper.execute

    def noted(*arguments):
        names.add(threading.current_thread().name)
        return execute(*arguments)

    with mock.patch.object(CursorWrapper, "execute", noted):
        time.sleep(seconds)
    return names


@pytest.mark.parametrize("slow", ["before_paying", "on_read"])
def test_only_the_heartbeat_queries_while_a_session_waits_for_its_tool(engine, slow):
    shop, entered, go_on = Shop().serve(), threading.Event(), threading.Event()
    shop.approvals = lambda amount: 0
    setattr(shop, slow, lambda: entered.set() or (go_on.wait(15) and None))
    with Desk(engine).with_worker() as desk:
        call = desk.ask("a", "get_order", {"order_id": "A1"}) if slow == "on_read" else desk.refund("a")
        try:
            assert entered.wait(60)
            assert eventually(lambda: threads_that_query(0.3) <= {"heartbeat"} and not go_on.is_set())
            assert desk.get(call)["outcome"] is None
        finally:
            go_on.set()
        assert eventually(lambda: desk.get(call)["outcome"]) == "succeeded"


def test_a_paused_write_has_no_timer_and_survives_a_lost_wake_up(engine, bank):
    task = engine.run(propose(refund_call()), answer("Done."))
    switch.set_paused(SYSTEM, True)
    engine.approve(task.operations.get())
    assert (engine.work(task).status, task.due_at) == ("queued", None)
    with mock.patch.object(moves, "wake_approved_writes"):  # As if its process died just after the commit.
        switch.set_paused(SYSTEM, False)
    assert (engine.work(task).status, len(bank.ledger)) == ("completed", 1)


def test_a_write_behind_its_subject_sleeps_until_that_is_free(engine, bank):
    first, second = engine.run(propose(refund_call(10))), engine.run(propose(refund_call(20)))
    bank.after_paying = raises(RuntimeError("The line went dead."))
    bank.on_reconcile = raises(RuntimeError("Still dead."))
    engine.approve(first.operations.get())
    engine.approve(second.operations.get())
    asleep = Task.objects.filter(pk=second.pk).values_list("status", "due_at", "updated_at")
    before = asleep.get()
    engine.pass_time(60)
    engine.work()
    assert (asleep.get(), before[:2]) == (before, ("queued", None))

    bank.on_reconcile = lambda: {"refunded": 10}
    with mock.patch.object(moves, "wake_approved_writes"):
        engine.hurry(first)
    assert second.operations.get().state == "approved"
    engine.work()
    assert second.operations.get().state == "pending"  # It is a repeat now, so people are asked again.
