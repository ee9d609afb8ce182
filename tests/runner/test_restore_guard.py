"""A database that has gone back in time. tests/deployment/test_backup.py puts real copies back."""

from contextlib import contextmanager

import pytest
from django.db import connection

from loops.actions import decisions, restore, switch, tasks
from loops.actions.errors import Conflict
from loops.models import SYSTEM, Operation, WriteSwitch
from loops.runner.writes import restore_guard
from tests.flushing import triggers
from tests.gate.support import Desk, Shop
from tests.support.bank import raises, refund_call
from tests.support.provider import propose


@pytest.fixture(autouse=True)
def data_folder(settings, tmp_path):
    settings.HOME = tmp_path
    return tmp_path


@contextmanager
def undone():
    """Whatever happens in the block, the tables are afterwards as they were before it."""
    tables = connection.introspection.django_table_names(only_existing=True)
    tables.remove("insight_document")  # PostgreSQL computes one of its columns, and nothing is indexed here anyway.
    with connection.cursor() as cursor:
        for table in tables:
            cursor.execute(f"CREATE TABLE before_{table} AS SELECT * FROM {table}")
    yield
    with triggers.lifted(), connection.cursor() as cursor:
        for table in tables:
            cursor.execute(f"DELETE FROM {table}")
            cursor.execute(f"INSERT INTO {table} SELECT * FROM before_{table}")
        for table in tables:
            cursor.execute(f"DROP TABLE before_{table}")


def pending(engine, order_id="A1"):
    return engine.run(propose(refund_call(order_id=order_id))).operations.get()


def test_nothing_is_sent_again_and_only_a_restore_ends_the_pause(engine, bank):
    operation = pending(engine)
    with undone():
        engine.approve(operation)
    assert (engine.approve(Operation.objects.get()).state, len(bank.ledger)) == ("approved", 1)
    assert "gone back in time" in Operation.objects.get().why
    with pytest.raises(Conflict, match="countersign restore"):
        switch.set_paused(SYSTEM, False)
    admin = engine.client("admin")
    assert "gone back in time" in admin.get("/accounts/").text
    assert ("gone back in time" in (page := admin.get("/system/").text), "Resume writes" in page) == (True, False)

    engine.pass_time(30 * 86400)
    engine.work()
    assert restore.recover() == 1  # It has not expired, which would have told the model that it never ran.
    switch.set_paused(SYSTEM, False)
    assert engine.approve(pending(engine, "B2")).state == "succeeded"
    assert [order for _, order, _ in bank.ledger] == ["A1", "B2"]


def test_a_log_that_has_grown_past_the_note_again_is_still_caught(engine, bank):
    operation = pending(engine)
    with undone():
        engine.approve(operation)
    for number in range(10):
        engine.actor(f"new{number}", "operator")
    restore_guard.check_at_start()
    assert WriteSwitch.is_paused()
    for turn_down in (decisions.reject, decisions.send_back):
        with pytest.raises(Conflict, match="may have run already"):
            turn_down(engine.actor("approver"), operation.pk, operation.digest, "No.")


def test_a_cancel_does_not_say_that_a_forgotten_write_never_ran(engine, bank):
    operation = pending(engine)
    with undone():
        engine.approve(operation)
    restore_guard.check_at_start()
    tasks.cancel(engine.actor("operator"), operation.task_id)
    engine.work()
    operation = Operation.objects.get()
    assert (operation.state, operation.task.status) == ("unknown", "needs_reconciliation")


def test_a_callers_withdrawal_does_not_say_so_either(engine):
    Shop().serve()
    desk = Desk(engine)
    call = desk.approved_shipment()
    with undone():
        desk.claim(call)
    restore_guard.check_at_start()
    desk.post(f"calls/{call}/cancel", "{}")
    assert Operation.objects.get().state == "unknown"


def test_a_copy_from_before_the_last_restore_is_caught(engine, bank):
    pending(engine)
    with undone():
        restore.recover(keep_pending=True)
        switch.set_paused(SYSTEM, False)
        engine.approve(Operation.objects.get())
    assert (engine.approve(Operation.objects.get()).state, len(bank.ledger)) == ("approved", 1)


def test_the_note_is_written_before_the_tool_is_entered(engine, bank, data_folder):
    bank.after_paying = lambda: {"notes": len(list(data_folder.glob("*.json")))}
    assert engine.calls(engine.approve(pending(engine)).task)[0]["result"]["data"] == {"notes": 1}


def test_a_write_that_its_caller_ran_is_not_granted_again(engine):
    Shop().serve()
    desk = Desk(engine)
    call = desk.approved_shipment()
    with undone():
        desk.claim(call)
    with pytest.raises(Conflict, match="gone back in time"):
        desk.claim(call)


@pytest.mark.parametrize("spoil", [lambda note: note.unlink(), lambda note: note.write_text("[")])
def test_a_note_that_is_missing_or_unreadable_stops_nothing(engine, bank, data_folder, spoil):
    engine.approve(pending(engine))
    spoil(*data_folder.glob("*.json"))
    assert engine.approve(pending(engine, "B2")).state == "succeeded"


def test_a_folder_that_cannot_be_written_stops_nothing(engine, bank, settings, data_folder, caplog):
    settings.HOME = data_folder / "a file"
    settings.HOME.touch()
    assert (engine.approve(pending(engine)).state, "cannot be written" in caplog.text) == ("succeeded", True)


def test_another_logs_note_stops_nothing(engine, bank):
    with undone():
        engine.approve(pending(engine))
    assert engine.approve(pending(engine)).state == "succeeded"


def test_a_restore_that_was_cut_off_cannot_be_resumed(engine, bank, monkeypatch):
    pending(engine)
    monkeypatch.setattr(restore, "_recover_task", raises(KeyboardInterrupt()))
    with pytest.raises(KeyboardInterrupt):
        restore.recover()
    with pytest.raises(Conflict, match="has not finished"):
        switch.set_paused(SYSTEM, False)
