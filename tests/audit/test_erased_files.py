"""Erased text leaves SQLite's files in short transactions, while others write."""

import random
import re
import sqlite3
import subprocess
import sys
import zlib
from contextlib import closing

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from loops.actions import privacy
from loops.audit.models import Entry
from loops.erasure import files, pacing, page_gaps, search_index
from loops.insight import indexer
from loops.insight.models import Document
from loops.models import SYSTEM, Message, Task
from loops.models.db import writing
from tests.support.provider import answer

# Another process, which moves rows about until its input closes. It then says what its table should add up to.
WRITER = """
import random, select, sqlite3, sys, zlib
database, chance, rows = sqlite3.connect(sys.argv[1], timeout=60, isolation_level=None), random.Random(1), {}
database.executescript("PRAGMA synchronous=OFF; PRAGMA secure_delete=ON; PRAGMA wal_autocheckpoint=5")
print(flush=True)
while not select.select([sys.stdin], [], [], 0.001)[0]:
    key = chance.randrange(500)
    rows[key] = chance.randbytes(chance.randrange(600))
    database.execute("REPLACE INTO busy VALUES (?, ?)", [key, rows[key]])
print(sum(map(zlib.crc32, rows.values())))
"""


def marks_in_the_files():
    """Another process reads them: closing one here would drop SQLite's locks."""
    name = connection.settings_dict["NAME"]
    found = subprocess.run(["grep", "-Eohas", "zu[0-9]+uz", name, f"{name}-wal"], capture_output=True, text=True)
    return {int(number) for number in re.findall("[0-9]+", found.stdout)}


def crowd(count):
    """Ended tasks, each with a mark of its own. Their rows grow in no order, so SQLite moves them between pages.

    No id has a "u", so chance cannot spell a mark.
    """
    chance = random.Random(0)
    ended = {"agent": "shop", "status": "completed", "stop_reason": "final_answer"}
    made = [Task(reference=f"{chance.random()} zu{number}uz", **ended) for number in range(count)]
    with writing():
        Task.objects.bulk_create(made)
        Message.objects.bulk_create(Message(task=t, after_round=0, text=t.reference) for t in made)
        Document.objects.bulk_create(Document(task=t, terms=f"common {t.reference.split()[1]}") for t in made)
        for task in chance.sample(made, count):
            Task.objects.filter(pk=task.pk).update(title="x" * chance.randrange(900))
    return [task.pk for task in made]


def found_by(word):
    with connection.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM insight_search WHERE insight_search MATCH %s", [word])
        return cursor.fetchone()[0]


def test_a_large_erasure_on_a_slow_machine_takes_many_small_transactions(transactional_db, monkeypatch):
    monkeypatch.setattr(pacing, "BATCH_SECONDS", 0)
    monkeypatch.setattr(pacing, "_REST", 0)
    monkeypatch.setattr(privacy, "_LEAST_ROUNDS", 20)
    ids = crowd(60)
    Task.objects.filter(pk=ids[0]).update(requests=500)
    with CaptureQueriesContext(connection) as queries:
        assert privacy.erase(SYSTEM, ids)[0] == 60
    sizes = [sum(pk in each["sql"] for pk in ids) for each in queries if 'SET "erased_at"' in each["sql"]]
    assert (sum(sizes), max(sizes)) == (60, 20)


if connection.vendor == "sqlite":

    @pytest.fixture
    def quickly(transactional_db, monkeypatch):
        """No rests, and the index is rebuilt as a large one is."""
        monkeypatch.setattr(pacing, "_REST", 0)
        monkeypatch.setattr(search_index, "SMALL_INDEX_PAGES", 0)
        monkeypatch.setattr(files, "WAIT_SECONDS", 120)

    def test_no_copy_stays_and_another_process_loses_nothing(quickly):
        ids, name = crowd(600), connection.settings_dict["NAME"]
        connection.cursor().execute("CREATE TABLE busy (key INTEGER PRIMARY KEY, data BLOB)")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", WRITER, name], **pipes) as writer:
            writer.stdout.readline()
            for start in (0, 1):
                assert privacy.erase(SYSTEM, ids[start::3]) == (200, None)
            expected = int(writer.communicate()[0])
        assert marks_in_the_files() == set(range(2, 600, 3))
        with closing(sqlite3.connect(name)) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            assert sum(zlib.crc32(data) for (data,) in database.execute("SELECT data FROM busy")) == expected
        assert found_by("common") == 200

    def test_secure_delete_alone_would_leave_copies(quickly, monkeypatch):
        monkeypatch.setattr(page_gaps.DatabaseFile, "zero_gaps", lambda *_: None)
        privacy.erase(SYSTEM, crowd(600)[::2])
        assert marks_in_the_files() & set(range(0, 600, 2))

    def test_a_file_of_another_layout_is_vacuumed_instead(quickly, monkeypatch):
        monkeypatch.setattr(page_gaps, "_MOST_PAGES", 10)
        monkeypatch.delattr(page_gaps.DatabaseFile, "zero_gaps")
        privacy.erase(SYSTEM, crowd(300)[::2])
        assert marks_in_the_files() == set(range(1, 300, 2))

    @pytest.mark.parametrize("statement", ["INSERT INTO insight_search_next", "DELETE FROM insight_discarded"])
    def test_clearing_that_is_cut_off_is_finished_later_and_then_not_done_again(engine, bank, quickly, statement):
        first, second = crowd(2)
        tables = connection.introspection.table_names()

        def fail(execute, sql, *rest):
            if sql.startswith(statement):
                raise OSError("The power is cut.")
            return execute(sql, *rest)

        with pytest.MonkeyPatch.context() as patch, connection.execute_wrapper(fail):
            patch.setattr(files, "clear_soon", files.clear)
            assert privacy.erase(SYSTEM, [first]) == (1, files.NOT_YET)
        assert "still being cleared" in engine.client("admin").get("/accounts/privacy/").text
        assert found_by("common") == 1
        files.clear()
        assert (marks_in_the_files(), connection.introspection.table_names()) == ({1}, tables)
        with CaptureQueriesContext(connection) as queries:
            files.clear()
        assert all(each["sql"].startswith("SELECT") for each in queries)

        later = engine.run(answer("Marmalade."))
        indexer.catch_up()
        assert later.pk in engine.client("developer").get("/search/", {"q": "marma"}).text
        privacy.erase(SYSTEM, [second])
        assert (marks_in_the_files(), Entry.objects.filter(kind="task.erase").count()) == (set(), 2)

else:

    def test_the_answer_says_what_postgresql_keeps(engine, bank):
        task = engine.run(answer("Hi."))
        assert "VACUUM FULL" in engine.api("admin").post(f"/api/v1/tasks/{task.pk}/erase").json()["on_disk"]
