"""Erasure removes every word, and leaves the facts and a log that verifies."""

import io
import json
import sqlite3
import subprocess
from contextlib import closing
from datetime import timedelta
from unittest import mock

import pytest
from django.apps import apps
from django.contrib.sessions.backends.db import SessionStore
from django.db import connection
from django.utils import timezone

from loops.actions import decisions, forks, imports, privacy, settling, tasks
from loops.actions.errors import Conflict, Forbidden
from loops.audit import erasure, extracts
from loops.audit.models import Entry
from loops.audit.verify import verify
from loops.core import results
from loops.erasure import files
from loops.models import SYSTEM, Message, Operation, Task
from loops.models.fields import ContentField
from loops.runner.tasks import locked
from loops.runner.writes import moves, outcomes
from loops.worker.periodic import apply_retention
from tests.support.bank import raises, refund_call
from tests.support.provider import answer, call, http_error, propose

WORD = "zebulon"
STAYS = None if connection.vendor == "sqlite" else files.ON_POSTGRESQL


def stored(word=WORD):
    """The tables that hold the word, and on SQLite the files."""
    places = []
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            cursor.execute(f'SELECT * FROM "{table}"')
            places += [table] * (word in repr(cursor.fetchall()).lower())
    if connection.vendor == "sqlite":
        name = connection.settings_dict["NAME"]  # Read by another process: closing it here would drop SQLite's locks.
        found = subprocess.run(["grep", "-lais", word, name, f"{name}-wal"], capture_output=True, text=True)
        places += found.stdout.split()
    return places


def erase(engine, **which):
    admin = engine.actor("admin")
    return privacy.erase(admin, [task.pk for task in privacy.find(admin, **which)])


def wordy_task(engine, bank):
    """The word is in every column that a task's life can fill."""
    approver = engine.actor("approver")
    bank.after_paying = raises(RuntimeError(WORD))
    calls = call(WORD, {WORD: 1}, call_id=WORD), refund_call(1, WORD), refund_call(2, f"{WORD}2")
    about = {"prompt": WORD, "context": {"name": WORD}, "reference": WORD, "url": f"https://example.com/{WORD}"}
    task = engine.run(propose(*calls), answer(WORD), http_error(400, WORD), **about)
    first, second = task.operations.order_by("id")
    decisions.reject(approver, second.pk, second.digest, WORD)
    edited = decisions.edit(approver, first.pk, first.digest, json.dumps({"order_id": WORD, "amount": 3}))
    engine.approve(edited, by="second")
    settling.settle(approver, first.pk, True, WORD)
    engine.work()
    return engine.work(tasks.follow_up(engine.actor("operator"), task.pk, WORD))


def test_after_erasure_the_text_is_nowhere_and_the_facts_remain(engine, bank):
    kept = engine.run(answer("Unrelated words."))
    task, developer = wordy_task(engine, bank), engine.actor("developer")
    fork = engine.work(forks.fork(developer, task.pk, 2, "shop", forks.Changes()))
    engine.work(forks.fork(developer, fork.pk, 1, "shop", forks.Changes()))
    session = SessionStore()
    session.update({"_messages": WORD, "other": 1})
    session.create()
    assert len(stored()) >= 9
    assert erase(engine, reference=WORD) == (3, STAYS)
    assert (stored(), SessionStore(session.session_key).load()) == ([], {"other": 1})
    assert (verify().problems, Task.objects.get(erased_at=None), bool(stored("unrelated"))) == ([], kept, True)
    facts = task.operations.order_by("id").values_list("tool", "state", "subject_key", "repeat_key")
    assert list(facts) == [("refund", "succeeded", "", ""), ("refund", "rejected", "", "")]
    assert list(Entry.objects.filter(kind="task.erase").values_list("actor", flat=True)) == ["admin"] * 3
    assert '"shown"' not in "".join(extracts.bundle(None, None))
    assert erase(engine, task_id=task.pk) == (0, STAYS)


def test_an_import_is_erased_and_can_be_imported_again(engine):
    def load():
        file = io.BytesIO(json.dumps([{"role": "user", "content": WORD}]).encode())
        return next(iter(imports.import_file(SYSTEM, file, f"{WORD}.json")))

    erase(engine, task_id=load().task_id)
    assert (stored(), verify().problems, load().is_new) == ([], [], True)


def test_erasure_knows_every_column_of_content():
    erased = {(model, column) for model, _, columns in erasure.CONTENT for column in columns}
    columns = {(m, f) for m in apps.get_app_config("loops").get_models() for f in m._meta.fields}
    kept = {f"{m.__name__}.{f.name}" for m, f in columns if isinstance(f, ContentField) and (m, f.name) not in erased}
    assert kept == {
        "AgentSnapshot.text",
        "Round.finish_reason",
        "Attempt.resolved_model",
        "Operation.reference_field",
        "Operation.service_reference",
        "Proposal.tool",
        "ToolResult.code",
    }


def test_an_erased_task_is_still_checked(engine, refund):
    erase(engine, task_id=refund.task_id)
    Message.objects.update(text="I never asked for this.")
    assert "content was put back" in verify().problems[0]
    Message.objects.update(text="", author=engine.actor("sam").account)
    assert "in: outline" in verify().problems[0]


def test_a_late_result_puts_nothing_back(engine, refund):
    erase(engine, task_id=refund.task_id)
    with locked(refund.task_id) as task:
        outcomes.record_tool_result(moves.read_operation(task, refund.pk), results.failure("LATE", WORD))
    assert (stored(), verify().problems, Operation.objects.get().contradicted) == ([], [], True)


def test_nothing_is_erased_while_one_task_is_under_way_or_by_anyone_but_an_admin(engine, refund):
    engine.run(propose(refund_call()), reference="TICKET-1")
    with pytest.raises(Conflict, match="awaiting approval"):
        erase(engine, reference="TICKET-1")
    with pytest.raises(Forbidden):
        privacy.erase(engine.actor("auditor"), [refund.task_id])
    assert not Task.objects.exclude(erased_at=None).exists()


def test_retention_erases_only_what_ended_long_ago(engine, bank, settings):
    with mock.patch("django.utils.timezone.now", return_value=timezone.now() - timedelta(days=32)):
        old, forked = engine.run(answer(WORD)), engine.run(answer("Forked."))
        waiting = engine.run(propose(refund_call()))
    recent = tasks.cancel(engine.actor("operator"), engine.start().pk)
    forks.fork(engine.actor("developer"), forked.pk, 1, "shop", forks.Changes())
    apply_retention()
    assert stored()
    settings.RETENTION_DAYS = 30
    apply_retention()
    assert (list(Task.objects.exclude(erased_at=None)), stored(), verify().problems) == ([old], [], [])
    assert (waiting.operations.get().state, recent.has_ended) == ("pending", True)


if connection.vendor == "sqlite":

    def test_what_a_reader_keeps_in_the_file_goes_once_it_has_left(engine, bank, monkeypatch):
        monkeypatch.setattr(files, "PAUSES", [0])
        task = engine.run(answer(WORD))
        with closing(sqlite3.connect(connection.settings_dict["NAME"], isolation_level=None)) as reader:
            reader.executescript("BEGIN; SELECT * FROM loops_task;")
            assert (erase(engine, task_id=task.pk), bool(stored())) == ((1, files.NOT_YET), True)
        files.clear()
        assert (stored(), files.what_stays()) == ([], None)


def test_the_page_asks_for_an_unknown_write_to_be_settled_and_not_cancelled(engine, bank):
    bank.after_paying = raises(RuntimeError("Lost."))
    task = engine.run(propose(refund_call()))
    engine.approve(task.operations.get())
    page = engine.client("admin").get("/accounts/privacy/", {"task": task.pk}).text
    assert ("Have an approver settle it" in page, "have it cancelled" in page) == (True, False)
