"""What every check is given."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from loops.transcripts.readers.parts import first, mapping
from loops.transcripts.transcript import Call, Message, Request, Transcript


@dataclass
class Sent:
    """The part of a transcript that went to the provider, which leaves out a recorded reply."""

    transcript: Transcript
    since: int = 0  # The provider has already taken the entries before this one, and the tools.

    @property
    def request(self) -> Request:
        return self.transcript.request

    @cached_property
    def messages(self) -> list[Message]:
        return [message for message in self.transcript.messages if not message.in_reply]

    @cached_property
    def calls(self) -> list[tuple[Message, Call]]:
        return [(message, call) for message in self.messages for call in message.calls]

    @cached_property
    def present_turn(self) -> list[Message]:
        """The messages from the last one that a person wrote."""
        for position in reversed(range(len(self.messages))):
            if self.messages[position].role == "user" and not self.messages[position].results:
                return self.messages[position:]
        return self.messages

    @cached_property
    def entries(self) -> list[tuple[int, dict[str, Any]]]:
        """The entries from `since` on, as they were written, each with its index."""
        numbered = enumerate(self.request.entries[self.since :], self.since)
        return [(index, entry) for index, entry in numbered if isinstance(entry, dict)]

    def parts(self) -> Iterator[tuple[int, dict[str, Any], int, dict[str, Any]]]:
        """Each part of each entry: the entry's index, the entry, the part's position and the part."""
        for index, entry in self.entries:
            content = first(entry, "content", "parts")
            if isinstance(content, list):
                for position, part in enumerate(content):
                    if isinstance(part, dict):
                        yield index, entry, position, part

    def entry_of(self, message: Message) -> dict[str, Any]:
        entries = self.request.entries
        return mapping(entries[message.index]) if message.index < len(entries) else {}
