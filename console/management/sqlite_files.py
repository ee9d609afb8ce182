"""Copy a SQLite database, whole or not at all."""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from django.core.management import CommandError

from loops.models import Task
from loops.models.file_marks import Mark


@contextmanager
def copying(source: Path, target: Path) -> Iterator[Path]:
    """Yields a checked copy that is marked as a backup, which then becomes `target`. Nothing is ever overwritten."""
    if not source.is_file():
        raise CommandError(f"{source} is not a file.")
    # SQLite would apply an old write-ahead log to the new file.
    if taken := [path for path in (target, Path(f"{target}-wal"), Path(f"{target}-shm")) if path.exists()]:
        raise CommandError(f"Nothing is overwritten. Move away {' and '.join(map(str, taken))} first.")
    try:
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as folder:
            copy = Path(folder, "copy")
            copy.touch(mode=0o600)
            _copy(source, copy)
            yield copy
            with closing(sqlite3.connect(copy)) as database:
                database.execute("PRAGMA journal_mode=DELETE")  # All in the one file.
            copy.rename(target)
    except OSError as error:
        raise CommandError(f"{target} cannot be written: {error.strerror}.") from error
    except sqlite3.Error as error:
        raise CommandError(f"{source} cannot be copied: {error}.") from error


def _copy(source: Path, copy: Path) -> None:
    read_only = f"{source.absolute().as_uri()}?mode=ro"
    with closing(sqlite3.connect(read_only, uri=True, timeout=20)) as old, closing(sqlite3.connect(copy)) as new:
        old.backup(new)
        (verdict,) = new.execute("PRAGMA quick_check").fetchone()
        if verdict != "ok":
            raise CommandError(f"{source} is damaged: {verdict}")
        if not new.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [Task._meta.db_table]).fetchone():
            raise CommandError(f"{source} is not a Countersign database.")
        new.execute(Mark.BACKUP.statement)
