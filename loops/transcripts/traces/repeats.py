"""Skip the part of a history that earlier requests have already brought.

Each request to a model repeats the one before. Reading them all in full would take time that grows with the square of
the conversation's length.
"""

import operator
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from loops.transcripts.transcript import Call, Message

_LONGEST_OPENING = 16
Reader = Callable[[list[Any]], list[Message]]


@dataclass
class Seen:
    """What a history has held up to some point. The same words, or the same call, may occur twice in one."""

    texts: Counter[tuple[str, str]] = field(default_factory=Counter)  # By role and words.
    calls: set[Call] = field(default_factory=set)  # The thread's own.

    def copy(self) -> "Seen":
        return Seen(self.texts.copy(), self.calls.copy())


@dataclass
class Stretch:
    """The part of a thread's history that its requests go on repeating, and that is therefore not read again.

    It runs from the first reply to a later one. The opening before it is always read, since that often holds the time.
    """

    seen: Seen = field(default_factory=Seen)
    _length: int = 0
    _previous: list[Any] = field(default_factory=list)  # The last request's entries, from its first reply on.

    def extend(self, entries: list[Any], read: Reader) -> list[Message]:
        """Take in a request's entries from its first reply on. Returns the messages that join the stretch now."""
        if entries[: self._length] != self._previous[: self._length]:
            self.seen = Seen()
            self._length = 0
        are_equal = map(operator.eq, entries[self._length :], self._previous[self._length :])
        shared = sum(takewhile(bool, are_equal))  # How many more entries this request has in common with the last.
        joining = [read([entry]) for entry in entries[self._length : self._length + shared]]
        joining = joining[: _last_reply_in(joining)]
        self._length += len(joining)
        self._previous = entries
        return [message for entry in joining for message in entry]

    @property
    def rest(self) -> list[Any]:
        """The entries of the last request that follow the stretch."""
        return self._previous[self._length :]


def first_reply_in(entries: list[Any], read: Reader) -> int | None:
    """The position of a history's first reply. None if there is none near its start."""
    return next((at for at, entry in enumerate(entries[:_LONGEST_OPENING]) if _is_reply(read([entry]))), None)


def _is_reply(entry: list[Message]) -> bool:
    return entry[0].role == "assistant"


def _last_reply_in(entries: list[list[Message]]) -> int:
    """Where the last reply that says anything begins. It stays out of the stretch, since what is new follows it."""
    saying = (at for at, entry in enumerate(entries) if _is_reply(entry) and (entry[0].text or entry[0].calls))
    start = max(saying, default=0)
    while start and _is_reply(entries[start - 1]):
        start -= 1
    return start
