"""The database goes away, the clock moves, tools hang, and workers differ."""

import threading
from contextlib import contextmanager
from unittest import mock

import pytest
from django.db import OperationalError, connection
from django.test import Client
from django.utils import timezone

from console.pages.system.status import SystemStatus
from loops import read_tool
from loops.actions import decisions, switch
from loops.core.shortening import shortened
from loops.models import SYSTEM, Operation, Task, ToolResult, WorkerHeartbeat, db
from loops.runner import hung, outages, tasks, worker
from loops.runner.loop import drive, rounds
from loops.runner.scheduling import leases, sweeper, versions
from loops.runner.scheduling.slots import Lane
from loops.runner.writes import outcomes
from loops.worker import clock
from tests.support.bank import Bank, order_call, raises, refund_call
from tests.support.product import eventually
from tests.support.provider import call, propose


def approve_only(engine, operation):
    decisions.approve(engine.actor("approver"), operation.pk, operation.digest)


def test_a_known_result_outlasts_any_number_of_failures(engine, bank, monkeypatch):
    monkeypatch.setattr(outages, "RETRY_SECONDS", 0)
    record, failures = outcomes.record_tool_result, iter(range(50))

    def failing(*args):
        if next(failures, None) is None:
            return record(*args)
        engine.pass_time(5)
        sweeper.recover_tasks()
        raise OperationalError

    monkeypatch.setattr(outcomes, "record_tool_result", failing)
    operation = engine.approve(engine.run(propose(refund_call())).operations.get())
    task = Task.objects.get()
    assert (operation.state, operation.unknown_at, task.status, len(bank.ledger)) == ("succeeded", None, "completed", 1)


def test_a_known_result_goes_ahead_of_the_workers_other_tasks(engine, bank, monkeypatch):
    record, was_low = outcomes.record_tool_result, []

    def recording(*args):
        was_low.append(db.has_low_priority())
        record(*args)

    monkeypatch.setattr(outcomes, "record_tool_result", recording)
    monkeypatch.setattr(worker, "_lane_for", lambda *_: Lane.LIVE)  # As for a write that policy has just approved.
    assert engine.approve(engine.run(propose(refund_call())).operations.get()).state == "succeeded"
    assert was_low == [False]


def test_a_child_that_loses_the_answer_to_its_lease_does_not_end_with_it(engine, bank, monkeypatch):
    task, take_lease = engine.start(), tasks.take_lease

    def unanswered(*args):
        assert take_lease(*args)
        raise OperationalError

    monkeypatch.setattr(tasks, "take_lease", unanswered)
    worker.work_alone(leases.Lease(task.pk))
    db.set_low_priority(False)
    task.refresh_from_db()
    assert (task.holder, task.status, task.crashes) == ("", "queued", 0)


def test_a_worker_that_wakes_to_its_successors_round_reports_no_internal_error(engine, bank, monkeypatch, caplog):
    load_history = drive.load_history

    def frozen_first(task):
        monkeypatch.setattr(drive, "load_history", load_history)
        with tasks.locked(task.pk) as stored:
            tasks.abandon(stored)
        successor = threading.Thread(target=lambda: (worker.work(task.pk), connection.close()))
        successor.start(), successor.join()
        return load_history(task)

    monkeypatch.setattr(drive, "load_history", frozen_first)
    assert engine.run(propose(refund_call())).status == "awaiting_approval"
    assert "no longer this worker's" in caplog.text and "internal error" not in caplog.text


def test_outages_are_no_crashes_and_an_endless_one_ends_with_the_budget(engine, bank):
    task = engine.start()
    with mock.patch.object(rounds, "insert", side_effect=OperationalError):
        for _ in range(10):
            assert (engine.hurry(task).status, task.crashes) == ("queued", 0)
        assert task.turn_seconds >= 20
        Task.objects.update(turn_seconds=task.setup.budget.seconds - 1)
        engine.hurry(task)
    assert engine.hurry(task).stop_reason == "deadline"


def test_after_an_outage_other_workers_get_a_lease_of_time_to_come_back(engine, bank, settings):
    task, sweeping = tasks.take_lease(engine.start().pk, "elsewhere", ["shop"]), sweeper.Sweeper()
    engine.pass_time(240)
    with mock.patch.object(sweeper, "time") as time:

        def holder_at(second):
            time.monotonic.return_value = second
            sweeping.send_heartbeat(), sweeping.sweep()
            return Task.objects.get(pk=task.pk).holder

        with mock.patch.object(WorkerHeartbeat, "save", side_effect=OperationalError), pytest.raises(OperationalError):
            sweeping.send_heartbeat()
        assert [holder_at(second) for second in (0, 2, settings.LEASE_SECONDS)] == ["elsewhere", "elsewhere", ""]


@contextmanager
def full_disk():
    """SQLite reports its own limit on pages just as it does a full disk. PostgreSQL is asked to raise that error."""
    if connection.vendor != "sqlite":
        with connection.execute_wrapper(
            lambda execute, sql, *rest: (
                execute("DO $$ BEGIN RAISE disk_full; END $$", None, *rest[1:])
                if sql.startswith("INSERT")
                else execute(sql, *rest)
            )
        ):
            yield
        return
    with connection.cursor() as cursor:
        cursor.execute("PRAGMA max_page_count = 1")
        try:
            yield
        finally:
            cursor.execute("PRAGMA max_page_count = 4294967294")


def test_a_full_disk_is_named(engine, bank, monkeypatch):
    api, task = engine.api("operator"), {"agent": "shop", "prompt": "x" * 30_000, "context": {"a": "x" * 30_000}}
    with full_disk():
        answers = (api.post("/api/v1/tasks", task, "application/json") for _ in range(50))
        refused = next(answer for answer in answers if answer.status_code != 201)
    assert (refused.status_code, "disk is full" in refused.json()["detail"]) == (503, True)
    assert Client().get("/healthz").status_code == 200
    monkeypatch.setattr(outages, "_LEAST_FREE_BYTES", 2**70)
    is_local = connection.vendor == "sqlite"  # Only then can the free space be measured from here.
    assert ("disk is full" in Client().get("/healthz").text) == is_local


def test_a_huge_exception_is_stored_short(engine, bank):
    bank.on_read = bank.before_paying = raises(ValueError("start " + "word " * 1_000_000 + "end"))
    operation = engine.approve(engine.run(propose(order_call()), propose(refund_call())).operations.get())
    for trace in (operation.trace, ToolResult.objects.get().trace):
        assert len(trace) < 21_000 and "ValueError: start" in trace and "characters left out" in trace
        assert trace.endswith("word end\n")


def test_shortening_leaves_no_half_of_a_word():
    assert shortened("one ann@example.com two bob@example.com three", 20) == "one [37 characters left out] three"


def test_a_tool_whose_calls_hang_gets_no_more_threads_until_they_end(engine, provider, monkeypatch):
    monkeypatch.setattr(hung, "MAX_HUNG", 2)
    entered, ends = [], threading.Event()

    @read_tool(timeout=0.02, retries=0)
    def stuck() -> str:
        """Never answers."""
        entered.append(1)
        return str(ends.wait(60))

    engine.serve(stuck)
    engine.run(*[propose(call("stuck", {})) for _ in range(4)])
    eventually(lambda: len(entered) == 2)
    assert ["still running" in told["error"]["message"] for told in provider.told()] == [False, False, True, True]
    ends.set()
    eventually(lambda: not hung.problem("stuck"))


def test_a_write_waits_unsent_while_its_tool_hangs(engine, bank, monkeypatch):
    task = engine.run(propose(refund_call()))
    with mock.patch.object(hung, "MAX_HUNG", 0):
        assert (engine.approve(task.operations.get()).state, bank.ledger) == ("approved", [])
    assert (engine.hurry(task).status, len(bank.ledger)) == ("completed", 1)


def test_a_write_is_left_to_a_living_worker_with_its_version(engine, bank, settings):
    operation, old = engine.run(propose(refund_call())).operations.get(), versions.fingerprints()
    WorkerHeartbeat("old:1", ["shop"], timezone.now() + versions.heartbeat_lasts(), old).save()
    engine.serve(*Bank(version="2").tools)
    sweeper.Sweeper().send_heartbeat()
    approve_only(engine, operation)
    worker.work(operation.task_id)
    assert Operation.objects.get().state == "approved"
    [warning] = SystemStatus().warnings
    assert "different versions of the tool refund" in warning
    engine.pass_time(settings.LEASE_SECONDS + 1)
    engine.work()
    assert (Operation.objects.get().state, SystemStatus().warnings) == ("cancelled", [])


def test_a_resumed_write_is_sent_though_the_clock_moved_back(engine, bank):
    operation = engine.run(propose(refund_call())).operations.get()
    switch.set_paused(SYSTEM, True)
    engine.approve(operation)
    engine.pass_time(-3600)
    switch.set_paused(SYSTEM, False)
    engine.work()
    assert len(bank.ledger) == 1


def test_retries_and_lost_workers_do_not_wait_for_the_old_clock(engine, bank, settings):
    retried = engine.run(propose(refund_call()))
    bank.on_preview = raises(OSError())
    assert engine.approve(retried.operations.get()).retry_at
    lost, bank.on_preview = tasks.take_lease(engine.start().pk, "lost", ["shop"]), lambda: None
    engine.pass_time(-3600)
    clock.catch_up()
    assert engine.work(retried).status == "completed"
    engine.pass_time(settings.LEASE_SECONDS + 1)
    assert engine.work(lost).status == "completed"
