"""Import other programs' transcripts."""

from collections.abc import Iterator
from os import SEEK_END
from typing import IO

from loops import transcripts
from loops.actions import access, limits
from loops.actions.errors import Invalid, TooLarge
from loops.actions.tasks import title_of
from loops.core.digests import digest
from loops.core.masking import Mask
from loops.core.vocabulary import Status
from loops.ingest import importing
from loops.models import AnyActor, Origin, Right, Task
from loops.models.db import writing
from loops.runner import agent_registry
from loops.tools.agent import NAME
from loops.transcripts.source import MAX_BYTES

AGENT = "import"


def import_file(actor: AnyActor, file: IO[bytes], name: str, *, team: str = "") -> Iterator[importing.Stored]:
    """Each transcript as it is stored. `file` is read twice, so that nothing is stored of one that is unreadable."""
    access.require(actor, Right.DEBUG, team)
    if team and not NAME.fullmatch(team):
        raise Invalid("A team's name is 1 to 64 letters, digits, '_', '.' or '-'.")
    size = file.seek(0, SEEK_END)
    _check(file, name, size)
    with writing():
        limits.admit_bytes(team, size)
    file.seek(0)
    return importing.store(
        (_task(actor, transcript, team), transcript, f"{name}, {transcript.place}" if transcript.place else name)
        for transcript in transcripts.read(file)
    )


def _check(file: IO[bytes], name: str, size: int) -> None:
    file.seek(0)
    try:
        for _ in transcripts.read(file, keep_raw=False):
            pass
    except transcripts.UnreadableError as error:
        raise (TooLarge if size > MAX_BYTES else Invalid)(f"{name}: {error}") from None


def _task(actor: AnyActor, transcript: transcripts.Transcript, team: str) -> Task:
    prompt = next((m.text for m in transcript.messages if m.role == "user" and m.text.strip()), "")
    return Task(
        agent=AGENT,
        team=team,
        requester=actor.account,
        title=title_of(prompt) or "Imported transcript",
        sensitive=_mask(transcript).dump(),
        origin=Origin.IMPORT,
        status=Status.IMPORTED,
        identity=digest([Origin.IMPORT.value, team, transcript.digest()]),
    )


def _mask(transcript: transcripts.Transcript) -> Mask:
    """A transcript that calls a tool that is served here hides what that tool's agent would."""
    calls = transcript.calls
    called = {call.tool for call in calls}
    agents = [agent for agent in agent_registry.agents().values() if not called.isdisjoint(agent.tools)]
    if not (names := {name for agent in agents for name in agent.sensitive}):
        return Mask()
    results = (result.text for message in transcript.messages for result in message.results)
    return Mask().learn(names, "\n".join([*(call.arguments for call in calls), *results]))
