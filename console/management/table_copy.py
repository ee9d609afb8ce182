"""Copy every table from SQLite to PostgreSQL, when both have had the same migrations.

It goes by the tables and not by the models, so a new table needs no change here. PostgreSQL reads each value as SQLite
stores it: times and JSON as text, and truth values as 0 and 1. Each database builds its own search index.
"""

import time
from collections.abc import Callable

import psycopg
from django.core.management import CommandError
from django.db.backends.base.base import BaseDatabaseWrapper

_SECONDS_BETWEEN_REPORTS = 5
_STORED_COLUMNS = """
    SELECT table_name::text, array_agg(column_name::text ORDER BY ordinal_position) FROM information_schema.columns
    WHERE table_schema = current_schema() AND is_generated = 'NEVER' AND table_name != 'django_migrations'
    GROUP BY table_name ORDER BY table_name
"""


def copy_all(source: BaseDatabaseWrapper, target: BaseDatabaseWrapper, say: Callable[[str], None]) -> None:
    """Call it in a transaction of the target. Foreign keys are checked last, so the tables may come in any order."""
    with target.cursor() as cursor:
        cursor.execute("SET LOCAL TIME ZONE 'UTC'; SET CONSTRAINTS ALL DEFERRED")
        tables = cursor.execute(_STORED_COLUMNS).fetchall()
    for table, columns in tables:
        try:
            _copy_table(source, target, table, columns, say)
        except psycopg.Error as error:  # The rest of its message would quote the row.
            cause = error.diag.message_primary or str(error)
            raise CommandError(f"The table {table} cannot be copied: {cause}. Nothing was moved.") from error
        _continue_numbering(source, target, table)
    say("Checking the references between the tables.")
    with target.cursor() as cursor:
        cursor.execute("SET CONSTRAINTS ALL IMMEDIATE")
        for table, _ in tables:
            cursor.execute(f"ANALYZE {target.ops.quote_name(table)}")


def _copy_table(
    source: BaseDatabaseWrapper, target: BaseDatabaseWrapper, table: str, columns: list[str], say: Callable[[str], None]
) -> None:
    quoted = target.ops.quote_name(table)
    listed = ", ".join(map(target.ops.quote_name, columns))
    (total,) = source.connection.execute(f"SELECT count(*) FROM {quoted}").fetchone()
    with target.connection.cursor() as cursor:
        # Migrations fill a few tables. The audit log is not one of them, and refuses even a DELETE of nothing.
        if cursor.execute(f"SELECT 1 FROM {quoted} LIMIT 1").fetchone():
            cursor.execute(f"DELETE FROM {quoted}")
        reported = time.monotonic()
        with cursor.copy(f"COPY {quoted} ({listed}) FROM STDIN") as copy:
            for number, row in enumerate(source.connection.execute(f"SELECT {listed} FROM {quoted}"), 1):
                copy.write_row(row)
                if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
                    say(f"  {table}: {number:,} of {total:,}")
                    reported = time.monotonic()
    if total:
        say(f"  {table}: {total:,} copied")


def _continue_numbering(source: BaseDatabaseWrapper, target: BaseDatabaseWrapper, table: str) -> None:
    """New rows get ids that were never used, not even by a row that has been deleted: the audit log may name it."""
    last = source.connection.execute("SELECT seq FROM sqlite_sequence WHERE name = ? AND seq > 0", [table]).fetchone()
    if last is None:
        return
    with target.cursor() as cursor:
        for sequence in target.introspection.get_sequences(cursor, table):
            cursor.execute("SELECT setval(%s, %s)", [target.ops.quote_name(sequence["name"]), last[0]])
