"""Mark a SQLite file that must not be worked from as it is.

The mark stands in the file's header and not in a table, so it can be set and read before the file is migrated.
"""

from enum import IntEnum

from django.db import connection


class Mark(IntEnum):
    NONE = 0
    BACKUP = 1  # `countersign backup` wrote it.
    MOVING = 2  # `countersign move` was about to commit its copy in PostgreSQL, and may have done so.
    MOVED = 3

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


def write_destination(name: str) -> None:
    """Where the file is being moved to. That is too long for the header, so it has a table of its own."""
    with connection.cursor() as cursor:
        cursor.execute("DROP TABLE IF EXISTS moved_to")
        cursor.execute("CREATE TABLE moved_to (name TEXT)")
        cursor.execute("INSERT INTO moved_to VALUES (%s)", [name])


def read_destination() -> str:
    with connection.cursor() as cursor:
        return cursor.execute("SELECT name FROM moved_to").fetchone()[0]
