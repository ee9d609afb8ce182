"""Mark a SQLite file that must not be worked from as it is.

The mark stands in the file's header and not in a table, so it can be set and read before the file is migrated.
"""

from enum import IntEnum

from django.db import connection


class Mark(IntEnum):
    NONE = 0
    BACKUP = 1  # `countersign backup` wrote it.
    MOVED = 2  # `countersign move` has copied it to PostgreSQL.

    @property
    def statement(self) -> str:
        """The SQL that sets it."""
        return f"PRAGMA user_version = {self.value}"


def read() -> int:
    if connection.vendor != "sqlite":
        return Mark.NONE
    with connection.cursor() as cursor:
        return cursor.execute("PRAGMA user_version").fetchone()[0]


def write(mark: Mark) -> None:
    with connection.cursor() as cursor:
        cursor.execute(mark.statement)
