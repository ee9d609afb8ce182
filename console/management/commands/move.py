"""Move an installation from SQLite to PostgreSQL.

The two databases hold the same waiting writes, so at no moment may both be fit to serve. The copy is one transaction,
tables and all, and so a move that is cut off leaves the target empty. The SQLite file is marked as being moved just
before that transaction commits, and as moved just after. If the move is cut off between those marks, running it again
looks at the target to learn whether the commit happened.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.core.management import CommandError, CommandParser, call_command
from django.db import DEFAULT_DB_ALIAS, OperationalError, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.utils import ConnectionHandler

from console.management import base, table_copy
from console.settings.deployment import database_settings
from loops.audit import checkpoints
from loops.audit import log as audit
from loops.audit.models import Head
from loops.models import SYSTEM, file_marks
from loops.models.db import advisory_lock
from loops.models.file_marks import Mark
from loops.runner.writes import restore_guard


class Command(base.Command):
    help = "Move the SQLite installation into an empty PostgreSQL database. Stop every server and worker first."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("url", metavar="DATABASE_URL", help="such as postgresql://USER:PASSWORD@HOST:5432/NAME")

    def handle(self, *, url: str, **_: Any) -> None:
        source, target = connections[DEFAULT_DB_ALIAS], _connection_to(url)
        if source.vendor != "sqlite":
            raise CommandError("DATABASE_URL names PostgreSQL already. Unset it, so that the SQLite file is read.")
        base.require_data()
        _shut_others_out(source)
        if _has_arrived(target):
            self._say(f"{_name(target)} holds this installation already, so nothing is copied.")
        else:
            self._copy(source, target)
        file_marks.write(Mark.MOVED)
        self._say("Moved. The SQLite file is kept, but will not serve again. Verifying the new database:")
        with _working_in(target):
            call_command("verify", stdout=self.stdout)
        self._say("Set DATABASE_URL to this address and start again. Keep the data folder, which holds the keys.")

    def _copy(self, source: BaseDatabaseWrapper, target: BaseDatabaseWrapper) -> None:
        base.apply_migrations()
        restore_guard.check_at_start()  # A backup that was never restored must arrive paused.
        checkpoints.present_head()  # The log's id is how a second run knows its own copy, so there must be one.
        with _working_in(target), transaction.atomic():
            with target.cursor() as cursor:
                cursor.execute("SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL statement_timeout = 0")
            advisory_lock("migrate")  # A server that is started on the target too early waits for this.
            _require_empty(target)
            self._say(f"Making the tables in {_name(target)}.")
            call_command("migrate", verbosity=0, skip_checks=True)
            table_copy.copy_all(source, target, self._say)
            audit.record("database.move", SYSTEM)
            with _working_in(source), transaction.atomic():
                file_marks.write_destination(_name(target))
                file_marks.write(Mark.MOVING)

    def _say(self, text: str) -> None:
        self.stdout.write(text)
        self.stdout.flush()


def _connection_to(url: str) -> BaseDatabaseWrapper:
    if not url.startswith(("postgres://", "postgresql://")):
        raise CommandError("The address must look like postgresql://USER:PASSWORD@HOST:5432/NAME.")
    given = database_settings(url)
    del given["OPTIONS"]["pool"]  # A pool would answer a wrong password with a timeout.
    return ConnectionHandler({DEFAULT_DB_ALIAS: given})[DEFAULT_DB_ALIAS]


def _name(target: BaseDatabaseWrapper) -> str:
    """Its address without the account, so that it can be shown and stored."""
    given = target.settings_dict
    return f"{given['HOST'] or 'localhost'}:{given['PORT'] or 5432}/{given['NAME']}"


@contextmanager
def _working_in(database: BaseDatabaseWrapper) -> Iterator[None]:
    """Make this the default connection for a while, since migrations, models and `verify` all use that one."""
    before = connections[DEFAULT_DB_ALIAS]
    connections[DEFAULT_DB_ALIAS] = database
    try:
        yield
    finally:
        connections[DEFAULT_DB_ALIAS] = before


def _shut_others_out(source: BaseDatabaseWrapper) -> None:
    """Take SQLite's exclusive lock.

    It is granted only if no other process has the file open, and is kept until this process ends.
    """
    with source.cursor() as cursor:
        cursor.execute("PRAGMA busy_timeout = 2000")
        cursor.execute("PRAGMA locking_mode = EXCLUSIVE")
        try:
            cursor.execute("BEGIN EXCLUSIVE")
        except OperationalError as error:
            if getattr(error.__cause__, "sqlite_errorcode", None) != sqlite3.SQLITE_BUSY:
                raise
            raise CommandError("The SQLite database is in use. Stop every server and worker first.") from None
        cursor.execute("COMMIT")


def _has_arrived(target: BaseDatabaseWrapper) -> bool:
    """Whether an earlier run committed its copy. If not, this refuses unless the copy may be made now."""
    mark = file_marks.read()
    if mark in (Mark.MOVING, Mark.MOVED):
        log_id = Head.objects.get().log_id
        with _working_in(target):
            if Head._meta.db_table in target.introspection.table_names() and Head.objects.filter(log_id=log_id):
                return True
        # A second copy elsewhere could pay what the first has paid.
        if mark == Mark.MOVED or file_marks.read_destination() != _name(target):
            base.refuse_if_moved()
    _require_empty(target)
    return False


def _require_empty(target: BaseDatabaseWrapper) -> None:
    if tables := target.introspection.table_names(include_views=True):
        raise CommandError(f"{_name(target)} is not empty: it has the table {tables[0]}. Nothing was changed.")
