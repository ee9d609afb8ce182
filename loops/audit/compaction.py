"""Rid SQLite's file and its WAL of erased text."""

import logging

from django.db import OperationalError, connection

from loops.audit.models import Entry, Head
from loops.models.db import writing

log = logging.getLogger(__name__)
_READERS_MS = 2000  # Writers wait while this waits for readers to finish.


def compact() -> bool:
    """False if it must be tried again: a reader was in the way, or the disk is full."""
    if connection.vendor != "sqlite":
        return True
    last = Entry.objects.filter(kind="task.erase").values_list("number", flat=True).last() or 0
    if not Head.objects.filter(compacted_to__lt=last).exists():
        return True
    try:
        if not _empty_wal():  # Behind a long reader, a rewrite would be in vain.
            return False
        with connection.cursor() as cursor:
            cursor.execute("VACUUM")  # secure_delete misses the copies that rows leave when they move between pages.
        if not _empty_wal():
            return False
    except OperationalError as error:
        log.error("erased text may still be in the database's file: %s", error)
        return False
    with writing():
        Head.objects.filter(compacted_to__lt=last).update(compacted_to=last)
    return True


def _empty_wal() -> bool:
    with connection.cursor() as cursor:
        (patience,) = cursor.execute("PRAGMA busy_timeout").fetchone()
        cursor.execute(f"PRAGMA busy_timeout = {_READERS_MS}")
        try:
            return not cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        finally:
            cursor.execute(f"PRAGMA busy_timeout = {patience}")
