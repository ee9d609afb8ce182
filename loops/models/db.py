"""Transactions and connections."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from django.db import InterfaceError, InternalError, OperationalError, connection, transaction

from loops.core import urgency

# PostgreSQL reports a session that it ended for idling in a transaction as an InternalError.
CONNECTION_LOST = (OperationalError, InterfaceError, InternalError)
DISK_FULL = "The database's disk is full, so nothing can be saved."
write_failed = threading.Event()  # Since `outages.problem` last found that one succeeds.
_sqlite_writer = threading.Lock()
_sqlite_line = threading.Lock()
_thread = threading.local()


@contextmanager
def writing(*, durable: bool = True, savepoint: bool = True) -> Iterator[None]:
    """A short write transaction. It must never span a call to a model, a tool or a hook.

    If not `durable`, a commit to SQLite does not wait for the disk. Only a power cut can undo it, and that ends this
    process too. PostgreSQL always waits, since it can crash alone, and we would then build on a commit that is gone.

    With no `savepoint`, an error undoes the whole of an enclosing transaction, even if it is caught.
    """
    with ExitStack() as turn:
        is_outermost, is_sqlite = not connection.in_atomic_block, connection.vendor == "sqlite"
        if is_outermost and has_low_priority():
            if is_sqlite:
                turn.enter_context(_sqlite_line)
            urgency.let_it_pass()
        # SQLite's own wait for its one write lock sleeps up to 100 ms at a time, so threads queue here instead.
        if is_outermost and is_sqlite:
            turn.enter_context(_sqlite_writer)
            if not durable:
                _execute("PRAGMA synchronous=NORMAL")
                turn.callback(_execute, "PRAGMA synchronous=FULL")
        try:
            with transaction.atomic(savepoint=savepoint):
                transaction.on_commit(turn.close)  # Before the other commit hooks, which may write too.
                yield
        except CONNECTION_LOST:
            write_failed.set()
            raise


@contextmanager
def writers_turn() -> Iterator[None]:
    """Keep this process's writers in line, for a statement that takes SQLite's write lock outside a transaction."""
    with _sqlite_writer:
        yield


def _execute(sql: str) -> None:
    with connection.cursor() as cursor:
        cursor.execute(sql)


def set_low_priority(on: bool) -> None:
    """Say whether this thread queues for the database behind other threads of low priority first.

    That way a page, a lease or an approved write waits behind a few of them, and never behind hundreds.
    """
    _thread.has_low_priority = on


def has_low_priority() -> bool:
    return getattr(_thread, "has_low_priority", False)


@contextmanager
def high_priority() -> Iterator[None]:
    """Let this thread go ahead of those of low priority, for the length of this block."""
    was_low = has_low_priority()
    set_low_priority(False)
    try:
        yield
    finally:
        set_low_priority(was_low)
        if was_low:  # Otherwise it would keep a connection that is meant for the others.
            release_connection()


def cause_of(error: BaseException) -> str:
    """In our own words, since the database's may quote an address or a value."""
    code = getattr(error.__cause__, "sqlite_errorname", None) or getattr(error.__cause__, "sqlstate", None) or ""
    if code in ("SQLITE_FULL", "53100"):
        return DISK_FULL
    if code.startswith(("SQLITE_IOERR", "58")):
        return "The database cannot write its files. Its disk may be full, over its quota, or failing."
    if code.startswith(("SQLITE_READONLY", "25006")):
        return "The database is read-only, so nothing can be saved."
    return "The database does not answer."


def advisory_lock(name: str) -> None:
    """Wait for other transactions that gave this name. On SQLite all writers take turns anyway."""
    if connection.vendor != "sqlite":
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [name])


def commit_mark() -> object:
    """A value that differs after any other connection's commit. Asking for it costs almost nothing."""
    with connection.cursor() as cursor:
        cursor.execute("PRAGMA data_version" if connection.vendor == "sqlite" else "SELECT pg_current_snapshot()::text")
        return cursor.fetchone()


def release_connection() -> None:
    """Give this thread's pooled connection back before a wait. SQLite's connections cost nothing to keep."""
    if connection.vendor != "sqlite" and not connection.in_atomic_block:
        connection.close()
