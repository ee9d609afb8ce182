"""Import other programs' transcripts."""

import copy
from collections.abc import Iterator
from os import SEEK_END
from typing import IO, Any, cast

from loops import masks, transcripts
from loops.actions import access, limits
from loops.actions.errors import Invalid, TooLarge, require_short
from loops.actions.tasks import MAX_REFERENCE
from loops.core import urgency
from loops.core.masking import DEFAULT
from loops.core.vocabulary import Status
from loops.ingest import recordings
from loops.ingest.files import growing, importing
from loops.models import AnyActor, Origin, Right, Task
from loops.models.db import writing
from loops.models.fields import new_salt, new_task_id
from loops.tools.agent import NAME
from loops.transcripts import inspect_logs
from loops.transcripts.source import TooLargeError

AGENT = "import"


def import_file(
    actor: AnyActor, file: IO[bytes], name: str, *, team: str = "", reference: str = ""
) -> Iterator[importing.Stored]:
    """Store the file's transcripts, and yield each as it is stored.

    The file is read twice, so that nothing is stored of one that is unreadable.
    """
    access.require(actor, Right.DEBUG, team)
    team = team or access.own_team(actor, "as `team`")
    if team and not NAME.fullmatch(team):
        raise Invalid("A team's name is 1 to 64 letters, digits, '_', '.' or '-'.")
    require_short("reference", reference, MAX_REFERENCE)
    file = cast(IO[bytes], _PausingFile(file))
    size = _checked_size(file, name)
    with writing():
        limits.admit_bytes(team, size)
    file.seek(0)
    shared = Task(
        agent=AGENT,
        team=team,
        reference=reference,
        requester=actor.account,
        origin=Origin.IMPORT,
        status=Status.IMPORTED,
    )
    return importing.store(
        (_task(shared, transcript), transcript, f"{name}, {transcript.place}" if transcript.place else name)
        for transcript in transcripts.read(file)
    )


class _PausingFile:
    """A file whose reading pauses for decisions. Parsing it is most of an import's work."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def read(self, size: int = -1) -> bytes:
        urgency.let_it_pass()
        return self._file.read(size)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


def _checked_size(file: IO[bytes], name: str) -> int:
    file.seek(0)
    try:
        transcripts.check(file)
    except transcripts.UnreadableError as error:
        refusal = TooLarge if isinstance(error, TooLargeError) else Invalid
        raise refusal(f"{name}: {error}") from None
    file.seek(0)
    return inspect_logs.expanded_size(file) if inspect_logs.is_archive(file) else file.seek(0, SEEK_END)


def _task(shared: Task, transcript: transcripts.Transcript) -> Task:
    """Make the transcript's task as a copy of what the file's tasks share, which is quicker than the constructor."""
    task = copy.copy(shared)
    task.id = new_task_id()
    task.salt = new_salt()
    task.title = recordings.title_for(transcript.messages) or "Imported transcript"
    task.sensitive = masks.widened(DEFAULT, "", transcript.messages, is_whole=True).dump()
    task.identity = growing.identity_of(task.team, transcript.digest())
    return task
