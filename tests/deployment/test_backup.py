"""The procedures of docs/operations.md, on both databases."""

import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.support.product import eventually
from tests.support.servers import program


def succeeds(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class OnSqlite:
    def __init__(self, product, request):
        self.product = product

    def back_up(self):
        succeeds(self.product.command("backup", "copy #1?.sqlite3"))
        assert (self.product.folder / "copy #1?.sqlite3").stat().st_mode & 0o077 == 0

    def restore(self):
        assert "Nothing is overwritten" in self.product.command("restore", "copy #1?.sqlite3").stderr
        for file in (self.product.folder / "data").glob("countersign.sqlite3*"):
            file.unlink()
        return succeeds(self.product.command("restore", "copy #1?.sqlite3"))


class OnPostgresql:
    def __init__(self, product, request):
        self.product, self.postgres = request.getfixturevalue("deployed"), request.getfixturevalue("postgres")

    def back_up(self):
        assert "pg_dump" in self.product.command("backup", "copy").stderr
        self._run("pg_dump", "--format=custom", "--file=copy.dump")

    def restore(self):
        self.product.env["DATABASE_URL"] = self.postgres.new_database()
        assert "no Countersign data" in self.product.command("restore").stderr
        self._run("pg_restore", "--single-transaction", "--no-owner", "copy.dump")
        return succeeds(self.product.command("restore"))

    def _run(self, name, *flags):
        url = self.product.env["DATABASE_URL"]
        subprocess.run([program(name), f"--dbname={url}", *flags], cwd=self.product.folder, check=True)


@pytest.mark.parametrize("database", [OnSqlite, OnPostgresql])
def test_nothing_that_ran_after_the_backup_runs_again(database, request, product, shop):
    database = database(product, request)
    shop.open()
    shop.hold.touch()
    dispatched = shop.approve(shop.start("A1"))
    eventually(lambda: shop.ledger)
    succeeds(product.command("pause"))
    approved = shop.approve(shop.start("A2"))
    pending, never_ran = (shop.wait(shop.start(order), "awaiting_approval") for order in ("A3", "A4"))
    database.back_up()
    shop.hold.unlink()
    succeeds(product.command("resume"))
    for task in (dispatched, approved, shop.approve(pending)):
        shop.wait(task)
    product.kill()

    assert "now unknown: 4" in database.restore()
    product.serve()
    assert "Writes: paused" in product.command("status").stdout
    for task in (dispatched, approved, pending):
        assert shop.operation(shop.wait(task))["state"] == "succeeded"
    succeeds(product.command("resume"))
    assert shop.operation(shop.wait(never_ran, "needs_reconciliation"))["state"] == "unknown"
    assert len(shop.ledger) == 3
    succeeds(product.command("verify"))


@pytest.mark.parametrize("kind", ["backup", "snapshot"])
def test_a_copy_that_is_put_back_by_hand_sends_nothing_until_it_is_restored(kind, product, shop):
    data, copy = product.folder / "data", product.folder / "copy"
    shop.open()
    task = shop.wait(shop.start("A1"), "awaiting_approval")
    assert "no sign of having gone back" in product.command("restore").stderr
    if kind == "backup":
        succeeds(product.command("backup", copy))
    else:
        with closing(sqlite3.connect(data / "countersign.sqlite3")) as live, closing(sqlite3.connect(copy)) as snapshot:
            live.backup(snapshot)
    shop.wait(shop.approve(task))
    product.kill()
    # A backup carries its own mark, so it is known even in a new data folder.
    for file in [*data.glob("countersign.sqlite3*"), *data.glob("last-dispatch-*" if kind == "backup" else "none")]:
        file.unlink()
    copy.rename(data / "countersign.sqlite3")

    product.serve()
    shop.approve(task)
    eventually(lambda: "countersign restore" in (shop.operation(task)["reason"] or ""))
    assert "countersign restore" in product.command("resume").stderr
    product.kill()
    assert "now unknown: 1" in succeeds(product.command("restore"))
    succeeds(product.command("resume"))
    product.serve()
    shop.wait(task)
    shop.wait(shop.approve(shop.start("A2")))
    assert len(shop.ledger) == 2
    succeeds(product.command("verify"))


def test_bad_files_are_refused_and_leave_nothing_behind(product):
    assert "no Countersign data" in product.command("backup", "copy").stderr
    assert "no Countersign data" in product.command("pause").stderr
    (product.folder / "notes").write_text("These are not a database. " * 100)
    (product.folder / "empty").touch()
    for name, cause in {"notes": "not a database", "empty": "not a Countersign", "absent": "not a file"}.items():
        assert cause in product.command("restore", name).stderr
    assert not [file for file in (product.folder / "data").iterdir() if "sqlite" in file.name or file.is_dir()]
    product.add_user("demo", "admin")
    assert "Nothing is overwritten" in product.command("backup", "notes").stderr
    assert "cannot be written" in product.command("backup", "absent/copy").stderr
