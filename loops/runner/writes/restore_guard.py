"""Send nothing from a database that has gone back in time, until `countersign restore` has made it safe.

An earlier copy of the database does not know of the writes that were sent after it was made, and would send them again.
`countersign backup` marks its copies. Dumps and snapshots carry no mark, so each dispatch also leaves a note in the
data folder, which names its entry in the audit log. A database that lacks that entry has gone back.
"""

import json
import logging
import os
from pathlib import Path
from typing import NamedTuple

from django.conf import settings
from django.db import transaction
from django.db.models import Subquery
from django.utils import timezone
from filelock import FileLock

from loops.audit import log as audit
from loops.audit.chain import stamp
from loops.audit.models import Entry, Head
from loops.models import SYSTEM, Operation, WriteSwitch, file_marks
from loops.models.db import writing
from loops.models.prepared import Prepared, given

log = logging.getLogger(__name__)
_RESTORED_AT = Subquery(WriteSwitch.objects.values("restored_at")[:1])
_HEAD = Prepared(lambda: Head.objects.annotate(restored_at=_RESTORED_AT).values_list("log_id", "restored_at"))
_DIGEST = Prepared(lambda: Entry.objects.filter(number=given(Entry, "number")).values_list("digest", flat=True))
_DISPATCH = Prepared(
    lambda: (
        Entry.objects.filter(task=given(Entry, "task"), operation=given(Entry, "operation"), kind="operation.dispatch")
        .annotate(log_id=Subquery(Head.objects.values("log_id")[:1]), restored_at=_RESTORED_AT)
        .values_list("log_id", "restored_at", "number", "digest")
    )
)


class Note(NamedTuple):
    """The last dispatch that this data folder has seen. Of two notes, the greater is the later."""

    last_restore: str  # When the database had last been restored, if ever. A restore begins a new line of history.
    entry: int
    digest: str


def check_at_start() -> None:
    """Pause all writes if this database is a backup, or has gone back in time."""
    if file_marks.read() == file_marks.Mark.BACKUP:
        with writing():
            pause_until_restored("This database is a backup, which was put in place without a restore.")
            file_marks.write(file_marks.Mark.NONE)
    check()


def check() -> None:
    """Pause all writes if the database lacks the last dispatch that this data folder has seen."""
    head = _HEAD.first()
    if head is None:
        return
    log_id, restored_at = head
    note = _read_note(log_id)
    if note is None or note.last_restore < (stamp(restored_at) or ""):
        return
    if _DIGEST.first(number=note.entry) != note.digest:
        pause_until_restored(
            f"The database has gone back in time: it lacks a write that was sent (audit entry {note.entry:,})."
        )


def pause_until_restored(reason: str) -> None:
    """No resume ends this pause. If it stands already, the first reason is kept."""
    with writing():
        switch = WriteSwitch.locked()
        if switch.needs_restore:
            return
        if not switch.paused:
            switch.paused, switch.changed_at = True, timezone.now()
        switch.needs_restore = reason
        switch.save()
        audit.record("writes.pause", SYSTEM, until_restored=True)


def note_dispatch(operation: Operation) -> None:
    """Write the note once the dispatching transaction has committed, and so before the tool can be entered."""
    [(log_id, restored_at, number, digest)] = _DISPATCH.all(task=operation.task_id, operation=operation.pk)
    note = Note(stamp(restored_at) or "", number, digest)
    transaction.on_commit(lambda: _write_note(log_id, note))


def _path(log_id: str) -> Path:
    """Each audit log has a note of its own, so databases that share a data folder do not disturb each other."""
    return settings.HOME / f"last-dispatch-{log_id[:16]}.json"


def _read_note(log_id: str) -> Note | None:
    try:
        said = json.loads(_path(log_id).read_bytes())
        return Note(str(said["last_restore"]), int(said["entry"]), str(said["digest"]))
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError) as error:
        log.error("%s cannot be read, so it guards nothing: %s", _path(log_id), type(error).__name__)
        return None


def _write_note(log_id: str, note: Note) -> None:
    """The dispatch has been committed by now, so a folder that cannot be written must not hold the write back."""
    path = _path(log_id)
    draft = path.with_suffix(".draft")
    try:
        with FileLock(path.with_suffix(".lock"), poll_interval=0.002):
            earlier = _read_note(log_id)
            if earlier is not None and earlier >= note:
                return
            with draft.open("w") as file:
                json.dump({"log": log_id, **note._asdict()}, file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
    except OSError as error:
        log.error("%s cannot be written, so a return to a backup may go unnoticed: %s", path, error.strerror)
