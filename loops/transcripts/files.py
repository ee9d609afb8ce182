"""From a file to its transcripts."""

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
_Depth = Literal["whole", "lint", "check"]  # How much of each transcript is wanted.
Placed = Iterable[tuple[str, Any]]  # Values, each with words for where it stands.


def read(file: IO[bytes], *, keep_raw: bool = True) -> Iterator[Transcript]:
    """Each transcript of a file, as it is reached.

    `keep_raw=False` lets go of each entry and its extras once it is read, which is enough for lint.
    """
    return _read(file, "whole" if keep_raw else "lint")


def check(file: IO[bytes]) -> None:
    """Raises what `read` would, in a fraction of its time."""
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
    """A request's parsed body, with the body of its response: JSON or an event stream, whole or cut, or an error.

    The reply's messages follow the request's, and are `in_reply`. None if the request holds no conversation.
    `path`, such as "/v1/messages", names the API where the messages alone would not.
    """
    text = response.decode(errors="replace") if isinstance(response, bytes) else response
    record = containers.exchange(request, text, path)
    return from_record(record) if record and record.list_key else None


def _transcripts(file: IO[bytes], depth: _Depth) -> Iterator[Transcript]:
    if inspect_logs.is_archive(file):
        yield from _series(inspect_logs.archive_records(file), "", depth)
        return
    start, has_yielded = file.tell(), False
    try:
        for transcript in _json(file, depth):
            has_yielded = True
            yield transcript
    except NotJSONError as error:
        if has_yielded:
            raise
        yield from _pasted(file, start, error, depth)


def _json(file: IO[bytes], depth: _Depth) -> Iterator[Transcript]:
    found = values(file)
    first = list(islice(found, 2))
    if isinstance(first[0][1], str) and (len(first) == 1 or decoded(first[0][1]) is first[0][1]):
        raise NotJSONError(_UNKNOWN)
    if _is_a_paste([value for _, value in first]):
        raise NotJSONError(_UNKNOWN)
    if len(first) == 1:
        yield from _values([("", first[0][1])], depth)
    else:
        lines = ((f"line {line}", value) for line, value in chain(first, found))
        is_quoted = isinstance(first[0][1], str)  # Each line was dumped twice.
        yield from _values(((place, decoded(value)) for place, value in lines) if is_quoted else lines, depth)


def _is_a_paste(start: list[Any]) -> bool:
    """Whether valid JSON starts as only a paste does: with a logger's line, or a request and then what came back."""
    first, last = start[0], start[-1]
    if is_log_line(first) and unwrap(first) is None:
        return True
    answer = mapping(last[0] if isinstance(last, list) and len(last) == 1 else last)
    is_error = refusal_of(answer) and ("error" not in answer or answer.keys() <= _ERROR_KEYS)
    came_back = streams.api_of(last) or is_error
    return (
        bool(came_back)
        and len(start) > 1
        and not streams.api_of(first)
        and (is_request(first) or isinstance(first, list))
    )


def _events(placed: Placed) -> Iterator[Any]:
    for place, value in placed:
        for event in value if isinstance(value, list) else [value]:
            if not streams.api_of(event) and (is_request(event) or "role" in mapping(event)):
                raise NotJSONError("a request or a message stands among the events of a stream", place)
            yield event


def _pasted(file: IO[bytes], start: int, as_json: NotJSONError, depth: _Depth) -> Iterator[Transcript]:
    from loops.transcripts import pastes  # Most files are JSON, and need not wait for its parsers to load.

    if file.seek(0, SEEK_END) - start > pastes.MAX_BYTES:
        raise UnreadableError(f"{as_json}; past {pastes.MAX_BYTES // 1_000_000} MB, only JSON is read")
    file.seek(start)
    text = whole_text(file)
    try:
        paste = pastes.read(text)
    except UnreadableError:
        if as_json.is_cut:  # Its own error has the better place: a cut line of JSON Lines swallows those after it.
            raise as_json from None
        raise
    if not paste.values:
        raise as_json
    for transcript in _values(paste.values, depth):
        transcript.taken_as, transcript.unread = paste.taken_as, transcript.unread + paste.unread
        yield transcript


def _values(placed: Placed, depth: _Depth) -> Iterator[Transcript]:
    """The first value says whether they are all spans, all events of a stream, or neither."""
    rest = iter(placed)
    start = list(islice(rest, 2))
    value = start[0][1]
    sample = value[0] if isinstance(value, list) and value else value
    if traces.is_trace(sample):
        yield from traces.read_documents(chain(start, rest))
    elif streams.api_of(sample) or ((len(start) > 1 or sample is not value) and streams.may_open_a_stream(sample)):
        for reply, is_cut in streams.replies(_events(chain(start, rest))):
            if (record := unwrap({"response": reply})) and (transcript := _from_record(record, "", depth)):
                transcript.taken_as, transcript.is_cut = "the events of a stream", is_cut
                yield transcript
    elif len(start) == 1:
        yield from _holder(value, "", depth)
    else:
        yield from _series(chain(start, rest), "", depth)


def _holder(value: Any, place: str, depth: _Depth) -> Iterator[Transcript]:
    """The transcripts in one value: a record, a list of records, a list of messages, or a lone message."""
    members = containers.members(value)
    if members is None:
        return _series([(place, value)], place, depth)
    prefix = f"{place}, " if place else ""
    return _series(((f"{prefix}record {n}", member) for n, member in enumerate(members, 1)), place, depth)


def _series(members: Placed, place: str, depth: _Depth) -> Iterator[Transcript]:
    """Values in a row are either each a transcript, or together the entries of one."""
    loose = Entries(keep_raw=depth == "whole")
    first_loose, holds_records = "", False
    for member_place, value in members:
        transcripts = _whole(value, member_place, depth, among_messages=loose.understood)
        if transcripts is None:
            if holds_records:
                raise UnreadableError("not a whole transcript, as those before it are", member_place)
            first_loose = first_loose or member_place
            loose.add(value.entries if isinstance(value, Record) else value)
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
        yield loose.transcript(Record([]), place)


def _whole(value: Any, place: str, depth: _Depth, among_messages: bool) -> Iterable[Transcript] | None:
    """The transcripts of a value that holds its own, or None for a single entry."""
    members = containers.members(value)
    if members is not None:
        # Among messages, a list that holds none is only an entry that we do not understand.
        if among_messages and all(read_entry(member)[1].role == "other" for member in members):
            return None
        return _holder(value, place, depth)
    record = containers.record_of(value)
    if record is None:
        return None
    transcript = _from_record(record, place, depth)
    if transcript is None or (among_messages and not transcript.messages):
        return None
    return [transcript]


def _from_record(record: Record, place: str, depth: _Depth) -> Transcript | None:
    if depth == "check" and record.entries and (first := read_entry(record.entries[0])[1]).role != "other":
        return Transcript("", [first])  # One message is enough to make a record readable.
    return from_record(record, place, keep_raw=depth == "whole")
