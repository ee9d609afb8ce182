"""Tell whether the database can be written, and keep trying while it cannot."""

import logging
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from django.db import Error as DatabaseError
from django.db import connection
from django.utils import timezone

from loops.models import WorkerHeartbeat, WriteSwitch, db

log = logging.getLogger(__name__)
RETRY_SECONDS = 0.5
_LEAST_FREE_BYTES = 1_000_000


def problem(*, try_a_write: bool = False) -> str | None:
    """Say why the database cannot be used, or return None if it can.

    It tries a write only if it is asked to, or if a write of this process has failed.
    """
    if _disk_is_full():
        return db.DISK_FULL
    try:
        if try_a_write or db.write_failed.is_set():
            _write_and_undo()
            db.write_failed.clear()
        else:
            WriteSwitch.is_paused()
    except DatabaseError as error:
        return db.cause_of(error)
    return None


def retry_until_stored(store: Callable[[], object], what: str) -> float:
    """Call `store` until the database has taken it, and return the seconds for which the database was away.

    It keeps trying for as long as this process lives. `store` must be safe to repeat, because a commit can succeed and
    its answer be lost.
    """
    began = time.monotonic()
    last_cause = None
    while True:
        try:
            store()
            return time.monotonic() - began if last_cause else 0
        except db.CONNECTION_LOST as error:
            cause = db.cause_of(error)
            if cause != last_cause:
                log.warning("%s waits until it can be stored. %s", what, cause)
            last_cause = cause
            connection.close()
            time.sleep(RETRY_SECONDS)


def _disk_is_full() -> bool:
    if connection.vendor != "sqlite":
        return False
    folder = Path(connection.settings_dict["NAME"]).parent
    return folder.is_dir() and shutil.disk_usage(folder).free < _LEAST_FREE_BYTES


def _write_and_undo() -> None:
    """Add a row and delete it in one commit. A rollback would prove nothing, as it never reaches the disk."""
    with db.writing():
        WorkerHeartbeat.objects.create(name="", alive_until=timezone.now()).delete()
