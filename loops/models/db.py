"""Transactions and connections."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from django.db import InterfaceError, InternalError, OperationalError, connection, transaction

# PostgreSQL reports a session that it ended for idling in a transaction as an InternalError.
CONNECTION_LOST = (OperationalError, InterfaceError, InternalError)
_sqlite_writer = threading.Lock()


@contextmanager
def writing() -> Iterator[None]:
    """A short write transaction. It must never span a call to a model, a tool or a hook."""
    with ExitStack() as turn:
        # SQLite's own wait for its one write lock sleeps up to 100 ms at a time, so threads queue here instead.
        if connection.vendor == "sqlite" and not connection.in_atomic_block:
            turn.enter_context(_sqlite_writer)
        with transaction.atomic():
            transaction.on_commit(turn.close)  # Before the other commit hooks, which may write too.
            yield


def advisory_lock(name: str) -> None:
    """Wait for other transactions that gave this name. On SQLite all writers take turns anyway."""
    if connection.vendor != "sqlite":
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [name])


def release_connection() -> None:
    """Give this thread's pooled connection back before a wait. SQLite's connections cost nothing to keep."""
    if connection.vendor != "sqlite" and not connection.in_atomic_block:
        connection.close()
