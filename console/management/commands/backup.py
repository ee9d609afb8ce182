from pathlib import Path
from typing import Any

from django.core.management import CommandError, CommandParser
from django.db import connection

from console.management import base, sqlite_files


class Command(base.Command):
    help = "Copy the SQLite database to a new file, while the server runs."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path, help="it must not exist yet")

    def handle(self, *, file: Path, **_: Any) -> None:
        if connection.vendor != "sqlite":
            raise CommandError("This is PostgreSQL. Back it up with pg_dump --format=custom.")
        base.require_installation()
        with sqlite_files.copying(Path(connection.settings_dict["NAME"]), file):
            pass
        self.stdout.write(f"Wrote {file} ({file.stat().st_size:,} bytes). The data folder's keys are not in it.")
