"""The part of a transcript that replays, forks, exports and evals work on."""

import re
from collections.abc import Iterable

from loops.models import Message, Task
from loops.models.transcript import Entry
from loops.runner.loop import copies

_MEDIA = re.compile(r'"(\w*_)?(image|audio|video|document|file|inline|media)(_?(url|data|id))?"', re.IGNORECASE)


def main_conversation(task: Task) -> list[Entry]:
    """The task's whole history, with what an eval's fork inherits, and without the steps of sub-agents."""
    return copies.without_sub_agents(task)


def spoken(entries: Iterable[Entry]) -> list[Entry]:
    """What the model was sent, and its rounds."""
    return copies.spoken(entries)


def is_imported_media(entry: Entry) -> bool:
    """Whether this is a picture or a file of an import or a recording, which keep each as a message of its own."""
    return isinstance(entry, Message) and entry.role == "other" and bool(_MEDIA.search(entry.text[:200]))


def has_media(entry: Entry) -> bool:
    """Whether the entry is, or has attached, a picture or a file. Exports leave those out, since no mask fits them."""
    return is_imported_media(entry) or (isinstance(entry, Message) and bool(entry.attachments))
