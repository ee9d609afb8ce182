"""`countersign move`, from SQLite to a real PostgreSQL."""

import signal
import sqlite3
from contextlib import closing

from tests.support.product import eventually

COUNT_TABLES = "SELECT count(*) FROM pg_tables WHERE schemaname = current_schema()"
# Runs the move, and dies just before or just after the SQLite file is given a mark.
CUT_OFF = """
import os, signal
from django.core.management import call_command
from loops.models import file_marks

def write(mark, write=file_marks.write):
    if mark.name == {mark!r}:
        if {after}:
            write(mark)
            file_marks.connection.connection.commit()
        os.kill(os.getpid(), signal.SIGKILL)
    write(mark)

file_marks.write = write
call_command("move", {url!r})
"""


def refusal(done):
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stdout + done.stderr
    return done.stderr


def open_old_file(product):
    return closing(sqlite3.connect(product.folder / "data" / "countersign.sqlite3"))


def test_everything_arrives_and_goes_on_and_the_old_file_does_not(product, shop, postgres):
    url = postgres.new_database()
    shop.open()
    paid = shop.wait(shop.approve(shop.start("A1")))
    odd = shop.wait(shop.start("Where is my zeppelin? Grüße \0 😀 \\N \t\r\n\\."))
    waiting = shop.wait(shop.start("A2"), "awaiting_approval")
    before = [shop.api.get(f"/tasks/{task}").json() for task in (paid, odd, waiting)]
    with open_old_file(product) as old:
        eventually(lambda: old.execute("SELECT count(*) FROM insight_document").fetchone() == (3,))
    assert "in use" in refusal(product.command("move", url))
    product.kill()

    done = product.command("move", url)
    assert (done.returncode, "loops_task: 3 copied" in done.stdout, "Intact" in done.stdout) == (0, True, True), done
    with open_old_file(product) as old:
        tables = {
            name for (name,) in postgres.query("SELECT tablename FROM pg_tables WHERE schemaname = 'public'", url)
        }
        left = {name for (name,) in old.execute("SELECT name FROM sqlite_master WHERE type = 'table'")} - tables
        assert {name for name in left if not name.startswith(("insight_search", "insight_words"))} == {
            "moved_to",
            "sqlite_sequence",
        }
        for table in tables - {"audit_entry", "audit_verification"}:
            count = f"SELECT count(*) FROM {table}"
            assert postgres.query(count, url) == old.execute(count).fetchall(), table
    assert postgres.query("SELECT task_id FROM insight_document WHERE vector @@ 'zeppelin'", url) == [(odd,)]
    assert "was moved to PostgreSQL" in refusal(product.command("serve", "--port", product.port))
    assert "was moved to PostgreSQL" in refusal(product.command("move", postgres.new_database()))

    product.env["DATABASE_URL"] = url
    product.serve()
    assert [shop.api.get(f"/tasks/{task}").json() for task in (paid, odd, waiting)] == before
    shop.wait(shop.approve(waiting))
    assert (len(shop.ledger), product.command("verify").returncode) == (2, 0)


def test_a_move_that_is_cut_off_can_be_run_again_but_not_to_another_place(product, postgres):
    url = postgres.new_database()
    product.add_user("demo", "admin")

    def cut_off(mark, after):
        assert product.spawn_python(CUT_OFF.format(mark=mark, after=after, url=url)).wait() == -signal.SIGKILL

    cut_off("MOVING", after=True)
    assert postgres.query(COUNT_TABLES, url) == [(0,)]
    assert "was cut off" in refusal(product.command("move", postgres.new_database()))
    cut_off("MOVED", after=False)
    assert "was cut off" in refusal(product.command("pause"))
    assert "nothing is copied" in product.command("move", url).stdout
    assert postgres.query("SELECT username FROM loops_account", url) == [("demo",)]


def test_what_cannot_be_moved_is_refused_with_neither_side_changed(product, postgres):
    url = postgres.new_database()
    product.add_user("demo", "admin")
    with open_old_file(product) as old, old:
        old.execute("INSERT INTO loops_teamusage VALUES (?, 0, NULL)", ["x" * 65])
    assert "The table loops_teamusage cannot be copied" in refusal(product.command("move", url))
    assert postgres.query(COUNT_TABLES, url) == [(0,)]
    postgres.query("CREATE TABLE theirs (id int)", url)
    assert "is not empty" in refusal(product.command("move", url))
    wrong = refusal(product.command("move", url.replace(postgres.password, "hunter2")))
    assert ("password" in wrong, "hunter2" in wrong) == (True, False)
    assert (postgres.query(COUNT_TABLES, url), product.command("pause").returncode) == ([(1,)], 0)
