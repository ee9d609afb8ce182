"""From a file to its transcripts.

A file has no label that says what it holds, so its first two values decide. It is one of these:

- an Inspect archive, which is a zip file;
- the spans of a trace, or the events of a stream;
- *records*, each of which is a whole transcript, such as a request with its list of messages;
- loose *entries*, which together make one transcript, as the lines of a coding agent's log do.

If the file is not JSON, or is JSON that only a paste would start with, `pastes` finds the values in its text, and they
are then read in the same way.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from os import SEEK_END
from typing import IO, Any, Literal

from loops.transcripts import containers, inspect_logs, streams, traces
from loops.transcripts.assembly import Entries, from_record
from loops.transcripts.readers import read_entry
from loops.transcripts.readers.parts import decoded, mapping
from loops.transcripts.records import Record, is_log_line, is_request, refusal_of, unwrap
from loops.transcripts.source import NotJSONError, UnreadableError, rereadable, values, whole_text
from loops.transcripts.transcript import Transcript

_UNKNOWN = (
    "not a transcript in a known format (a request or a list of messages for a provider or an agent framework, "
    "a coding agent's log, an evaluation log or a trace)"
)
_ERROR_KEYS = frozenset({"error", "type", "request_id"})
# How much of each transcript is wanted: all of it, all but the raw entries and extras, or only that it can be read.
_Depth = Literal["whole", "lint", "check"]
Placed = Iterable[tuple[str, Any]]  # Values, each with words for where it stands.


def read(file: IO[bytes], *, keep_raw: bool = True) -> Iterator[Transcript]:
    """Yield each transcript of a file as it is reached.

    `keep_raw=False` lets go of each entry and its extras once it is read, which is enough for lint.
    """
    return _read(file, "whole" if keep_raw else "lint")


def check(file: IO[bytes]) -> None:
    """Raise what `read` would raise, in a fraction of its time."""
    for _ in _read(file, "check"):
        pass


def _read(file: IO[bytes], depth: _Depth) -> Iterator[Transcript]:
    any_messages = False
    with rereadable(file) as source:
        for transcript in _transcripts(source, depth):
            # A run that failed before its first message leaves an empty record.
            if transcript.messages or transcript.unread:
                any_messages = True
                yield transcript
    if not any_messages:
        raise UnreadableError("holds no messages")


def read_exchange(request: Any, response: bytes | str = b"", path: str = "") -> Transcript | None:
    """Read a request's parsed body with the body of its response: JSON, an event stream (whole or cut), or an error.

    The reply's messages follow the request's, and are `in_reply`. None if the request holds no conversation.
    `path`, such as "/v1/messages", names the API where the messages alone would not.
    """
    text = response.decode(errors="replace") if isinstance(response, bytes) else response
    record = containers.exchange(request, text, path)
    return from_record(record) if record and record.list_key else None


def _transcripts(file: IO[bytes], depth: _Depth) -> Iterator[Transcript]:
    if inspect_logs.is_archive(file):
        yield from _from_series(inspect_logs.archive_records(file), "", depth)
        return
    start = file.tell()
    has_yielded = False
    try:
        for transcript in _from_json(file, depth):
            has_yielded = True
            yield transcript
    except NotJSONError as error:
        if has_yielded:
            raise
        yield from _from_paste(file, start, error, depth)


def _from_json(file: IO[bytes], depth: _Depth) -> Iterator[Transcript]:
    """Raises NotJSONError if the file should be tried as a paste."""
    found = values(file)
    opening = list(islice(found, 2))
    _, first = opening[0]
    is_quoted = isinstance(first, str)
    if is_quoted and (len(opening) == 1 or decoded(first) is first):
        raise NotJSONError(_UNKNOWN)
    if _is_a_paste([value for _, value in opening]):
        raise NotJSONError(_UNKNOWN)
    if len(opening) == 1:
        yield from _from_values([("", first)], depth)
        return
    lines = ((f"line {line}", value) for line, value in chain(opening, found))
    if is_quoted:  # Each line was dumped twice.
        lines = ((place, decoded(value)) for place, value in lines)
    yield from _from_values(lines, depth)


def _is_a_paste(start: list[Any]) -> bool:
    """Whether valid JSON starts as only a paste does: with a logger's line, or a request and then what came back."""
    first, last = start[0], start[-1]
    if is_log_line(first) and unwrap(first) is None:
        return True
    if len(start) == 1 or streams.api_of(first):
        return False
    answer = mapping(last[0] if isinstance(last, list) and len(last) == 1 else last)
    is_error = bool(refusal_of(answer)) and ("error" not in answer or answer.keys() <= _ERROR_KEYS)
    if not (is_error or streams.api_of(last)):
        return False
    return is_request(first) or isinstance(first, list)


def _events(placed: Placed) -> Iterator[Any]:
    """The events of a stream, whether they stand one to a line or in lists."""
    for place, value in placed:
        for event in value if isinstance(value, list) else [value]:
            if not streams.api_of(event) and (is_request(event) or "role" in mapping(event)):
                raise NotJSONError("a request or a message stands among the events of a stream", place)
            yield event


def _from_paste(file: IO[bytes], start: int, as_json: NotJSONError, depth: _Depth) -> Iterator[Transcript]:
    """Read the file again as a paste. `as_json` says why it was not read as JSON, and is raised if this fails too."""
    from loops.transcripts import pastes  # Most files are JSON, and need not wait for its parsers to load.

    if file.seek(0, SEEK_END) - start > pastes.MAX_BYTES:
        raise UnreadableError(f"{as_json}; past {pastes.MAX_BYTES // 1_000_000} MB, only JSON is read")
    file.seek(start)
    text = whole_text(file)
    try:
        paste = pastes.read(text)
    except UnreadableError:
        if as_json.is_cut:  # That error has the better place: in a paste, a cut line swallows the lines after it.
            raise as_json from None
        raise
    if not paste.values:
        raise as_json
    for transcript in _from_values(paste.values, depth):
        transcript.taken_as = paste.taken_as
        transcript.unread += paste.unread
        yield transcript


def _from_values(placed: Placed, depth: _Depth) -> Iterator[Transcript]:
    """Read a file's values. The first says whether they are all spans, all events of a stream, or neither."""
    rest = iter(placed)
    start = list(islice(rest, 2))
    _, value = start[0]
    sample = value[0] if isinstance(value, list) and value else value
    more_may_follow = len(start) > 1 or sample is not value
    if traces.is_trace(sample):
        yield from traces.read_documents(chain(start, rest))
    elif streams.api_of(sample) or (more_may_follow and streams.may_open_a_stream(sample)):
        yield from _from_stream(chain(start, rest), depth)
    elif len(start) == 1:
        yield from _from_one_value(value, "", depth)
    else:
        yield from _from_series(chain(start, rest), "", depth)


def _from_stream(placed: Placed, depth: _Depth) -> Iterator[Transcript]:
    for reply, is_cut in streams.replies(_events(placed)):
        record = unwrap({"response": reply})
        transcript = _from_record(record, "", depth) if record else None
        if transcript:
            transcript.taken_as = streams.EVENTS
            transcript.is_cut = is_cut
            yield transcript


def _from_one_value(value: Any, place: str, depth: _Depth) -> Iterator[Transcript]:
    """The transcripts in one value: a record, a list of records, a list of messages, or a lone message."""
    members = containers.members(value)
    if members is None:
        return _from_series([(place, value)], place, depth)
    prefix = f"{place}, " if place else ""
    placed = ((f"{prefix}record {number}", member) for number, member in enumerate(members, 1))
    return _from_series(placed, place, depth)


def _from_series(members: Placed, place: str, depth: _Depth) -> Iterator[Transcript]:
    """Read values in a row. Either each is a transcript, or together they are the entries of one. A mix is refused."""
    loose = Entries(keep_raw=depth == "whole")
    first_loose_place = ""
    holds_records = False
    for member_place, value in members:
        transcripts = _own_transcripts(value, member_place, depth, among_messages=loose.understood)
        if transcripts is None:
            if holds_records:
                raise UnreadableError("not a whole transcript, as those before it are", member_place)
            first_loose_place = first_loose_place or member_place
            loose.add(value.entries if isinstance(value, Record) else value)
        elif loose.understood:
            raise UnreadableError("a whole transcript stands among single messages", member_place)
        elif loose.messages:
            raise UnreadableError(_UNKNOWN, first_loose_place)
        else:
            holds_records = True
            yield from transcripts
    if loose.messages and not loose.understood:
        raise UnreadableError(_UNKNOWN, place or first_loose_place)
    if loose.messages:
        yield loose.transcript(Record([]), place)


def _own_transcripts(value: Any, place: str, depth: _Depth, among_messages: bool) -> Iterable[Transcript] | None:
    """The whole transcripts that a value holds, or None if the value is a single entry."""
    members = containers.members(value)
    if members is not None:
        # Among messages, a list that holds no message is only an entry that we do not understand.
        if among_messages and all(read_entry(member)[1].role == "other" for member in members):
            return None
        return _from_one_value(value, place, depth)
    record = containers.record_of(value)
    if record is None:
        return None
    transcript = _from_record(record, place, depth)
    if transcript is None or (among_messages and not transcript.messages):
        return None
    return [transcript]


def _from_record(record: Record, place: str, depth: _Depth) -> Transcript | None:
    if depth == "check" and record.entries:
        _, first = read_entry(record.entries[0])
        if first.role != "other":  # One message is enough to make a record readable.
            return Transcript("", [first])
    return from_record(record, place, keep_raw=depth == "whole")
