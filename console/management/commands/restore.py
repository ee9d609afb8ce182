from pathlib import Path
from typing import Any

from django.core.management import CommandError, CommandParser
from django.db import connection

from console.management import base, sqlite_files
from loops.actions import restore


class Command(base.Command):
    help = "Make a restored backup safe to start from. Stop every server and worker first."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path, nargs="?", help="SQLite: the backup. PostgreSQL: none; run pg_restore")
        parser.add_argument(
            "--keep-pending", action="store_true", help="only if you know that nobody decided anything after the backup"
        )

    def handle(self, *, file: Path | None, keep_pending: bool, **_: Any) -> None:
        if connection.vendor == "sqlite":
            if not file:
                raise CommandError("Name the file that 'countersign backup' wrote.")
            doubted = _restore_file(file, keep_pending)
        else:
            if file:
                raise CommandError("This is PostgreSQL. Load the backup with pg_restore, then run this with no file.")
            base.require_installation()
            doubted = _recover(keep_pending)
        self.stdout.write(
            f"Restored, with writes paused. Operations that may have run since the backup, now unknown: {doubted:,}.\n"
            "Start the server, settle them, then run 'countersign resume'."
        )


def _restore_file(file: Path, keep_pending: bool) -> int:
    """The copy takes its place only once it is safe, so an interrupted restore leaves nothing to start from."""
    target = Path(connection.settings_dict["NAME"])
    with sqlite_files.copying(file, target) as copy:
        connection.close()
        connection.settings_dict["NAME"] = copy
        try:
            return _recover(keep_pending)
        finally:
            connection.close()
            connection.settings_dict["NAME"] = target


def _recover(keep_pending: bool) -> int:
    base.migrate()
    return restore.recover(keep_pending=keep_pending)
