"""The installed program, with its real worker."""

import json
import sqlite3
from contextlib import closing

from loops.audit import facts, signing
from tests.support.product import eventually


def test_a_worker_logs_its_settings_and_makes_checkpoints_with_the_key_given(product):
    key, kept = product.folder / "key.pem", product.folder / "kept"
    key.write_text(signing.new_private_pem())
    product.env.update(
        COUNTERSIGN_SIGNING_KEY_FILE=str(key),
        COUNTERSIGN_CHECKPOINT_FOLDER=str(kept),
        COUNTERSIGN_CHECKPOINT_SECONDS="0.1",
        COUNTERSIGN_RETENTION_DAYS="30",
    )
    product.serve()
    with closing(sqlite3.connect(product.folder / "data" / "countersign.sqlite3")) as database:
        logged = "SELECT number, facts FROM audit_entry WHERE kind = 'settings.change'"
        [(number, said)] = eventually(lambda: database.execute(logged).fetchall())
    # A start logs its settings last, so this is the one length at which a checkpoint is sure to be made.
    (checkpoint,) = eventually(lambda: list(kept.glob(f"checkpoint-{number:012}-*")))
    product.kill()
    public = signing.read_private_key(key).public_key()
    assert product.command("checkpoint", "--public-key").stdout == signing.public_pem(public)
    assert not (product.folder / "data" / "signing.key").exists()
    done = product.command("verify", "--checkpoint", checkpoint)
    assert (done.returncode, f"up to entry {number}." in done.stdout) == (0, True)
    settings = {"signing_key": signing.key_id(public), "retention_days": 30, "checkpoint_seconds": 0.1}
    assert json.loads(said) == {"version": facts.VERSION, **settings}


def test_no_wreck_of_a_database_gives_a_traceback(product):
    path = product.folder / "data" / "countersign.sqlite3"

    def failure():
        done = product.command("verify")
        assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
        return done.stdout

    assert ("There is no database" in failure(), path.exists()) == (True, False)
    product.add_user("ada", "auditor")
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("DROP TRIGGER audit_no_update")
        database.execute("UPDATE audit_entry SET actor = x'ff00'")
        assert "Entry 1 cannot be read" in failure()
        database.execute("DROP TABLE audit_entry")
        assert "no such table" in failure()
    path.write_bytes(b"This is no database." * 500)
    assert "not a database" in failure()
