"""Rid SQLite's file and its write-ahead log of erased text, while the installation goes on working.

`secure_delete` overwrites a row's text as it is erased. Three kinds of copy outlive that: words in the search index,
bytes in the unused middle of pages, and old pages in the log. `VACUUM` would remove the last two, but it stops every
writer for as long as it takes to copy the database.
"""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial

from django.db import DatabaseError, connection, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from filelock import FileLock

from loops.audit.models import Entry, Head
from loops.erasure import page_gaps, search_index
from loops.erasure.pacing import Pace
from loops.models.db import writers_turn, writing

log = logging.getLogger(__name__)
WAIT_SECONDS = 10  # How long whoever asked for an erasure waits for the files.
# A reader keeps old pages in the log. These are the seconds between tries, after which a worker starts afresh later.
PAUSES = (0.01, 0.02, 0.05, 0.1, 0.1, 0.2, 0.2, 0.5, 0.5, 1, 1, 2, 2, 5, 5, 10, 10, 20)
_READERS_MS = 50  # Writers wait while a try waits for readers.

ON_POSTGRESQL = (
    "PostgreSQL keeps the erased text on its disk, in old versions of rows, until VACUUM FULL rewrites the tables. "
    "It also stays in WAL segments until they are overwritten, and in WAL archives and replicas."
)
NOT_YET = (
    "The erased text is still being cleared from SQLite's files. That goes on in the background, "
    "and the Privacy page says so until it is done."
)


class _ReaderInTheWay(Exception):
    pass


def what_stays() -> str | None:
    """What the database's files still hold of erased text, in words for an admin. None if they hold nothing."""
    if connection.vendor != "sqlite":
        return ON_POSTGRESQL
    return NOT_YET if _uncleared_erasure() else None


def clear_soon() -> None:
    """Start `clear`, and wait a while for it. A large database takes longer than anyone should wait for an answer."""
    if not _uncleared_erasure():
        return

    def work() -> None:
        with closing(connection):
            clear()

    thread = threading.Thread(target=work, name="erasure", daemon=True)
    thread.start()
    thread.join(WAIT_SECONDS)


def clear() -> None:
    """Clear the files of all erasures so far, and record that. If it is cut off, the next call starts again."""
    if not _uncleared_erasure():
        return
    try:
        with FileLock(f"{connection.settings_dict['NAME']}-erasure.lock"):
            # Whoever held the lock may have done the work meanwhile.
            if erasure := _uncleared_erasure():
                _clear_files()
                with writing():
                    Head.objects.update(compacted_to=erasure)
    except _ReaderInTheWay:
        log.warning("erased text is still in the database's files, because a long read is in the way")
    except (DatabaseError, OSError) as error:
        log.error("erased text may still be in the database's files: %s", error)


def _uncleared_erasure() -> int | None:
    """The number of the last erasure in the audit log, unless the files are rid of it."""
    if connection.vendor != "sqlite":
        return None
    numbers = Entry.objects.values_list("number", flat=True)
    last = max(numbers.filter(kind=kind).last() or 0 for kind in ("task.erase", "spans.erase"))
    return last if Head.objects.filter(compacted_to__lt=last).exists() else None


def _clear_files() -> None:
    # A connection that is in a transaction cannot make a checkpoint, so a second one makes them.
    with closing(connections.create_connection("default")) as checkpointer:
        with checkpointer.cursor() as cursor:
            cursor.execute(f"PRAGMA busy_timeout = {_READERS_MS}")
        empty_log = partial(_empty_log, checkpointer)
        _retry(empty_log)  # Behind a long reader, the rest would be in vain.
        search_index.rebuild()
        _retry(empty_log)
        _zero_gaps(checkpointer)
        _retry(empty_log)


def _retry(attempt: Callable[[], bool]) -> None:
    for pause in PAUSES:
        if attempt():
            return
        time.sleep(pause)
    raise _ReaderInTheWay


def _empty_log(checkpointer: BaseDatabaseWrapper) -> bool:
    with writers_turn():
        return _checkpoint(checkpointer, "TRUNCATE")


def _checkpoint(checkpointer: BaseDatabaseWrapper, mode: str) -> bool:
    """Copy the log into the database's file. Returns whether all of it is there now."""
    with checkpointer.cursor() as cursor:
        is_busy, logged, copied = cursor.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()
    return not is_busy and logged == copied


def _zero_gaps(checkpointer: BaseDatabaseWrapper) -> None:
    file = page_gaps.DatabaseFile(connection.settings_dict["NAME"])
    if not file.has_known_layout():
        with writers_turn(), connection.cursor() as cursor:
            cursor.execute("VACUUM")
        return
    pages, pace = file.pages_with_leftovers(), Pace(least=200)

    def zero_some() -> bool:
        some = pages[-pace.size :]
        with pace.batch():
            # With the write lock held and the whole log copied, nothing else can write to the file.
            if not _checkpoint_after_readers(checkpointer):
                return False
            file.zero_gaps(some)
            _drop_cached_pages()
        del pages[-len(some) :]
        return True

    while pages:
        _retry(zero_some)
    file.flush()


def _checkpoint_after_readers(checkpointer: BaseDatabaseWrapper) -> bool:
    """Copy the whole log into the file, waiting briefly for readers. Returns whether that was done.

    We wait here because SQLite does so only in the modes that take the write lock, which our own transaction holds.
    """
    until = time.monotonic() + _READERS_MS / 1000
    while not _checkpoint(checkpointer, "PASSIVE"):
        if time.monotonic() > until:
            return False
        time.sleep(0.002)
    return True


def _drop_cached_pages() -> None:
    """Make every connection forget its cached pages, or it would write one back with its leftovers.

    The other connections drop theirs after any commit.
    """
    with connection.cursor() as cursor:
        (version,) = cursor.execute("PRAGMA user_version").fetchone()
        cursor.execute(f"PRAGMA user_version = {version}")  # This is a write, though it changes nothing.
        cursor.execute("PRAGMA shrink_memory")
