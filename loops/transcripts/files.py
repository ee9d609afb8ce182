"""From a file to its transcripts."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import IO, Any

from loops.transcripts.pairing import number_rounds, pair
from loops.transcripts.readers import read_entry
from loops.transcripts.records import Record, simulations, unwrap
from loops.transcripts.request import read_request
from loops.transcripts.source import UnreadableError, values
from loops.transcripts.transcript import Message, Transcript

_UNKNOWN = (
    "not a transcript in a known format "
    "(Chat Completions, Responses, Anthropic, Claude Code, Gemini, LangChain or Pydantic AI)"
)


def read(file: IO[bytes], *, keep_raw: bool = True) -> Iterator[Transcript]:
    """Each transcript of a JSON or JSON Lines file, as it is reached.

    `keep_raw=False` lets go of each entry and its extras once it is read, which is enough for lint.
    """
    found = values(file)
    first = list(islice(found, 2))
    if len(first) == 1:
        transcripts = _holder(first[0][1], "", keep_raw)
    else:
        transcripts = _series(((f"line {line}", value) for line, value in chain(first, found)), "", keep_raw)
    any_messages = False
    for transcript in transcripts:
        if transcript.messages:  # A run that failed before its first message leaves an empty record.
            any_messages = True
            yield transcript
    if not any_messages:
        raise UnreadableError("holds no messages")


def _holder(value: Any, place: str, keep_raw: bool) -> Iterator[Transcript]:
    """The transcripts in one value: a record, a list of records, a list of messages, or a lone message."""
    members = value if isinstance(value, list) else simulations(value)
    if members is None:
        return _series([(place, value)], place, keep_raw)
    prefix = f"{place}, " if place else ""
    return _series(((f"{prefix}record {n}", member) for n, member in enumerate(members, 1)), place, keep_raw)


def _series(members: Iterable[tuple[str, Any]], place: str, keep_raw: bool) -> Iterator[Transcript]:
    """Values in a row are either each a transcript, or together the entries of one."""
    loose = _Entries(keep_raw)
    first_loose, holds_records = "", False
    for member_place, value in members:
        transcripts = _whole(value, member_place, keep_raw, among_messages=loose.understood)
        if transcripts is None:
            if holds_records:
                raise UnreadableError("not a whole transcript, as those before it are", member_place)
            first_loose = first_loose or member_place
            loose.add(value)
        elif loose.understood:
            raise UnreadableError("a whole transcript stands among single messages", member_place)
        elif loose.messages:
            raise UnreadableError(_UNKNOWN, first_loose)
        else:
            holds_records = True
            yield from transcripts
    if loose.messages and not loose.understood:
        raise UnreadableError(_UNKNOWN, place or first_loose)
    if loose.messages:
        yield loose.transcript("chat", place)


def _whole(value: Any, place: str, keep_raw: bool, among_messages: bool) -> Iterable[Transcript] | None:
    """The transcripts of a value that holds its own, or None for a single entry."""
    members = value if isinstance(value, list) else simulations(value)
    if members is not None:
        # Among messages, a list that holds none is only an entry that we do not understand.
        if among_messages and all(read_entry(member)[1].role == "other" for member in members):
            return None
        return _holder(value, place, keep_raw)
    record = unwrap(value)
    if record is None:
        return None
    transcript = _from_record(record, place, keep_raw)
    if transcript is None or (among_messages and not transcript.messages):
        return None
    return [transcript]


def _from_record(record: Record, place: str, keep_raw: bool) -> Transcript | None:
    entries = _Entries(keep_raw)
    for entry in record.entries:
        entries.add(entry)
    for entry in record.reply:
        entries.add(entry).in_reply = True
    if entries.messages and not entries.understood:
        return None
    transcript = entries.transcript(record.likely_format, place)
    transcript.request = read_request(record.body, record.entries)
    transcript.envelope = record.envelope
    return transcript


class _Entries:
    """Gathers one transcript. Each entry is read by its own shape, so nothing has to be held back to look ahead."""

    def __init__(self, keep_raw: bool) -> None:
        self.keep_raw = keep_raw
        self.messages: list[Message] = []
        self.votes: dict[str, int] = {}
        self.understood = False

    def add(self, entry: Any) -> Message:
        format_name, message = read_entry(entry)
        message.index = len(self.messages)
        self.messages.append(message)
        if self.keep_raw:
            message.raw = entry
        else:
            message.extras = ()
        if message.role != "other":
            self.understood = True
        if format_name:
            self.votes[format_name] = self.votes.get(format_name, 0) + 1
        return message

    def transcript(self, likely_format: str, place: str) -> Transcript:
        format_name = max(self.votes, key=self.votes.__getitem__, default=likely_format)
        number_rounds(self.messages, merge_adjacent=format_name == "responses")
        pair(self.messages)
        return Transcript(format_name, self.messages, place=place)
