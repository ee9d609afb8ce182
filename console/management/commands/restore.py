from pathlib import Path
from typing import Any

from django.core.management import CommandError, CommandParser
from django.db import connection

from console.management import base, sqlite_files
from loops.actions import restore
from loops.models import WriteSwitch


class Command(base.Command):
    help = "Make a restored backup safe to start from. Stop every server and worker first."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path, nargs="?", help="a SQLite backup; leave it out if the copy is in place")
        parser.add_argument(
            "--keep-pending", action="store_true", help="only if you know that nobody decided anything after the backup"
        )

    def handle(self, *, file: Path | None, keep_pending: bool, **_: Any) -> None:
        if file and connection.vendor != "sqlite":
            raise CommandError("This is PostgreSQL. Load the backup with pg_restore, then run this with no file.")
        doubted = _restore_file(file, keep_pending) if file else _restore_in_place(keep_pending)
        self.stdout.write(
            f"Restored, with writes paused. Operations that may have run since the backup, now unknown: {doubted:,}.\n"
            "Start the server, settle them, then run 'countersign resume'."
        )


def _restore_file(file: Path, keep_pending: bool) -> int:
    """Restore a SQLite backup.

    The copy takes the database's place only once it is safe, so an interrupted restore leaves nothing to start from.
    """
    target = Path(connection.settings_dict["NAME"])
    with sqlite_files.copying(file, target) as copy:
        connection.close()
        connection.settings_dict["NAME"] = copy
        try:
            base.migrate()
            return restore.recover(keep_pending=keep_pending)
        finally:
            connection.close()
            connection.settings_dict["NAME"] = target


def _restore_in_place(keep_pending: bool) -> int:
    """Make safe a backup that is already in place.

    On SQLite it must show signs of being one. The file's name may just have been forgotten, and a restore would put a
    sound database's requests in doubt.
    """
    base.require_installation()
    base.migrate()
    if connection.vendor == "sqlite" and not WriteSwitch.is_restore_needed():
        raise CommandError("This database shows no sign of having gone back in time. Name the backup to restore.")
    return restore.recover(keep_pending=keep_pending)
