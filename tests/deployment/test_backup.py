"""The procedures of docs/operations.md, on both databases."""

import subprocess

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
