"""The part of a transcript that replays, forks, exports and evals work on."""

from collections.abc import Iterable

from loops.models import Task
from loops.models.transcript import Entry
from loops.runner.loop import copies


def main_conversation(task: Task) -> list[Entry]:
    """The task's whole history, with what an eval's fork inherits, and without the steps of sub-agents."""
    return copies.without_sub_agents(task)


def spoken(entries: Iterable[Entry]) -> list[Entry]:
    """What the model was sent, and its rounds."""
    return copies.spoken(entries)
