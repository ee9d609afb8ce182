"""Import other programs' transcripts."""

from collections.abc import Iterator
from os import SEEK_END
from typing import IO

from django.db.models.base import ModelState

from loops import transcripts
from loops.actions import access, limits
from loops.actions.errors import Invalid, TooLarge, require_short
from loops.actions.tasks import MAX_REFERENCE, title_of
from loops.core.digests import digest
from loops.core.masking import Mask
from loops.core.vocabulary import Status
from loops.ingest import importing
from loops.models import AnyActor, Origin, Right, Task
from loops.models.db import writing
from loops.models.fields import new_salt, new_task_id
from loops.runner import agent_registry
from loops.tools.agent import NAME, AnyAgent
from loops.transcripts import inspect_logs
from loops.transcripts.source import TooLargeError

AGENT = "import"


def import_file(
    actor: AnyActor, file: IO[bytes], name: str, *, team: str = "", reference: str = ""
) -> Iterator[importing.Stored]:
    """Each transcript as it is stored. `file` is read twice, so that nothing is stored of one that is unreadable."""
    access.require(actor, Right.DEBUG, team)
    if team and not NAME.fullmatch(team):
        raise Invalid("A team's name is 1 to 64 letters, digits, '_', '.' or '-'.")
    require_short("reference", reference, MAX_REFERENCE)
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
    hiding = [agent for agent in agent_registry.agents().values() if agent.sensitive]
    return importing.store(
        (_task(shared, transcript, hiding), transcript, f"{name}, {transcript.place}" if transcript.place else name)
        for transcript in transcripts.read(file)
    )


def _checked_size(file: IO[bytes], name: str) -> int:
    file.seek(0)
    try:
        transcripts.check(file)
    except transcripts.UnreadableError as error:
        raise (TooLarge if isinstance(error, TooLargeError) else Invalid)(f"{name}: {error}") from None
    file.seek(0)
    return inspect_logs.expanded_size(file) if inspect_logs.is_archive(file) else file.seek(0, SEEK_END)


def _task(shared: Task, transcript: transcripts.Transcript, hiding: list[AnyAgent]) -> Task:
    """A copy of what the file's tasks share, which is far quicker to make than a new instance."""
    task = Task.__new__(Task)
    vars(task).update(vars(shared), _state=ModelState())
    task.id, task.salt = new_task_id(), new_salt()
    prompt = next((m.text for m in transcript.messages if m.role == "user" and m.text.strip()), "")
    task.title = title_of(prompt) or "Imported transcript"
    task.sensitive = _mask(transcript, hiding).dump() if hiding else ""
    task.identity = digest([Origin.IMPORT.value, task.team, transcript.digest()])
    return task


def _mask(transcript: transcripts.Transcript, hiding: list[AnyAgent]) -> Mask:
    """A transcript that calls a tool that is served here hides what that tool's agent would."""
    calls = transcript.calls
    called = {call.tool for call in calls}
    agents = [agent for agent in hiding if not called.isdisjoint(agent.tools)]
    if not (names := {name for agent in agents for name in agent.sensitive}):
        return Mask()
    results = (result.text for message in transcript.messages for result in message.results)
    return Mask().learn(names, "\n".join([*(call.arguments for call in calls), *results]))
