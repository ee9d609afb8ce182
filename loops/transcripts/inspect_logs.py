"""Inspect's logs. A sample's messages are the conversation, and its events add times, usage and sub-agents."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

from loops.transcripts import source
from loops.transcripts.readers.facts import moment, note_reply
from loops.transcripts.readers.parts import ROLES, Parts, first_item, listed, mapping, object_text, string
from loops.transcripts.records import Record
from loops.transcripts.source import TooLargeError, UnreadableError
from loops.transcripts.transcript import Call, Message, Result

Json = dict[str, Any]
_ATTACHMENT = "attachment://"
_SAFE_COMPRESSIONS = (0, 8, 93)  # None, Deflate and Zstandard. Python expands the others without a bound.


def is_archive(file: IO[bytes]) -> bool:
    start = file.tell()
    magic = file.read(4)
    file.seek(start)
    return magic == b"PK\x03\x04"


def expanded_size(file: IO[bytes]) -> int:
    """The unpacked size that the archive's directory gives. No member is ever read past the size given there."""
    with _zipfile().ZipFile(file) as archive:
        return sum(member.file_size for member in archive.infolist())


def archive_records(file: IO[bytes]) -> Iterator[tuple[str, Record]]:
    """Each sample of an `.eval` file, with its name there."""
    try:
        if expanded_size(file) > source.MAX_BYTES:
            raise TooLargeError(f"expands past the limit of {source.MAX_BYTES // 1_000_000} MB")
        with _zipfile().ZipFile(file) as archive:
            names = dict.fromkeys(archive.namelist())  # A sample that was written again is listed twice.
            samples = [name for name in names if name.startswith("samples/") and name.endswith(".json")]
            if not samples:
                raise UnreadableError(
                    "a zip file that holds no samples of an Inspect log; unpack it and give the folder"
                )
            header = next((name for name in ("header.json", "_journal/start.json") if name in names), None)
            run = mapping(_member(archive, header).get("eval")) if header else {}
            for name in samples:
                yield name, record(_member(archive, name), run)
    except UnreadableError:
        raise
    except Exception as error:  # Each kind of compression has errors of its own.
        raise UnreadableError(f"a damaged zip file ({error})") from None


def _zipfile() -> Any:
    if sys.version_info >= (3, 14):
        import zipfile
    else:
        from backports.zstd import zipfile
    return zipfile


def _member(archive: Any, name: str) -> Json:
    member = archive.getinfo(name)
    if member.compress_type not in _SAFE_COMPRESSIONS:
        raise UnreadableError("compressed with neither Deflate nor Zstandard", name)
    with archive.open(member) as file:
        text = file.read(member.file_size).decode()
    try:
        return mapping(source.decode(text))
    except UnreadableError as error:
        raise UnreadableError(str(error), name) from None


def record(sample: Json, run: Json) -> Record:
    rest = {key: item for key, item in sample.items() if key != "messages"}
    attachments = mapping(sample.get("attachments"))
    found = Record(listed(sample.get("messages")), "inspect", {"model": run.get("model")}, envelope=rest)
    found.reader = lambda entry: _message(_resolved(entry, attachments))
    found.finish = partial(_add_events, sample, attachments)
    return found


def _resolved(value: Any, attachments: Json) -> Any:
    """Replace each name of an attachment by its text. Inspect stores a long text once, and names it elsewhere."""
    if not attachments:
        return value
    if isinstance(value, dict):
        return {key: _resolved(item, attachments) for key, item in value.items()}
    if isinstance(value, list):
        return [_resolved(item, attachments) for item in value]
    is_name = isinstance(value, str) and value.startswith(_ATTACHMENT)
    return attachments.get(value.removeprefix(_ATTACHMENT), value) if is_name else value


def _message(entry: Json) -> Message | None:
    role = ROLES.get(string(entry.get("role")))
    parts = Parts()
    if role is None:
        return None
    if role == "tool":
        parts.results.append(_result(entry.get("tool_call_id"), entry, entry.get("content"), parts))
        return parts.message(role)
    for part in listed(entry.get("content")):
        if mapping(part).get("type") == "tool_use":  # A tool that the provider ran.
            parts.extras.append(part)
        else:
            parts.add_content([part])
    for call in map(mapping, listed(entry.get("tool_calls"))):
        # Inspect keeps no text for arguments that it could not parse, and the error stands in for them.
        arguments = string(call.get("parse_error")) or object_text(call.get("arguments"))
        parts.calls.append(Call(string(call.get("id")) or None, string(call.get("function")), arguments))
    parts.note_others(entry, "content", "tool_calls", "metadata", "internal")
    message = parts.message(role)
    message.reply_id = string(entry.get("id")) or None
    message.model = string(entry.get("model"))
    return message


def _result(call_id: Any, fields: Json, content: Any, parts: Parts) -> Result:
    error = mapping(fields.get("error"))
    text = string(error.get("message")) or parts.result_text(content)
    return Result(string(call_id) or None, string(fields.get("function")) or None, text, bool(error))


def _add_events(sample: Json, attachments: Json, messages: list[Message]) -> list[Message]:
    """Add the times and usage that a sample's events give, and the replies of its sub-agents."""
    events = [mapping(event) for event in listed(sample.get("events"))]
    spans = {string(event.get("id")): event for event in events if event.get("event") == "span_begin"}
    runs: dict[str, list[Json]] = defaultdict(list)  # Each tool call's events, by its id.
    for event in reversed(events):
        if event.get("event") == "tool":
            runs[string(event.get("id"))].append(event)
    places = {message.reply_id: at for at, message in enumerate(messages) if message.reply_id}
    further: dict[int, list[Message]] = defaultdict(list)  # Sub-agents' replies, by the message that they follow.
    at = 0  # The position of the main agent's latest reply.
    unmatched = None  # The latest event of a reply that is not among the messages.
    for event in events:
        output = mapping(event.get("output")) if event.get("event") == "model" else {}
        said = mapping(mapping(first_item(output.get("choices"))).get("message"))
        if string(said.get("id")) in places:
            at = places[said["id"]]
            _note_model(messages[at], event)
            continue
        agent = _sub_agent(event, spans) if messages else None
        message = _message(_resolved(said, attachments)) if agent else None
        if agent and message:
            _note_model(message, event)
            message.thread = string(agent.get("id"))
            message.sub_agent = string(agent.get("name"))
            message.index = messages[at].index
            message.continues = True
            ran = [(call, runs[call.call_id].pop()) for call in message.calls if call.call_id and runs[call.call_id]]
            message.results = tuple(_result_of_run(call, run, attachments) for call, run in ran)
            further[at].append(message)
        elif said and not any(span.get("type") == "scorer" for span in _around(event, spans)):
            unmatched = event
    # An agent that ends with a `submit` tool rewrites its last reply, under a new id.
    if unmatched and messages and messages[-1].role == "assistant" and not messages[-1].at:
        _note_model(messages[-1], unmatched)
    for result in (result for message in messages for result in message.results):
        own_runs = runs[result.call_id or ""]
        if own_runs:
            _timed(result, own_runs.pop())
    return [each for at, message in enumerate(messages) for each in (message, *further.get(at, ()))]


def _result_of_run(call: Call, run: Json, attachments: Json) -> Result:
    return _timed(_result(call.call_id, run, _resolved(run.get("result"), attachments), Parts()), run)


def _note_model(message: Message, event: Json) -> None:
    note_reply(message, mapping(event.get("output")))
    message.started_at, message.at = moment(event.get("timestamp")), moment(event.get("completed"))


def _timed(result: Result, event: Json) -> Result:
    result.started_at, result.at = moment(event.get("timestamp")), moment(event.get("completed"))
    return result


def _sub_agent(event: Json, spans: dict[str, Json]) -> Json | None:
    """The nearest agent around an event that a tool started. A scorer's calls to a model are in none."""
    agent = None
    for span in _around(event, spans):
        if span.get("type") in ("tool", "handoff"):
            return agent or span
        if not agent and span.get("type") == "agent":
            agent = span
    return None


def _around(event: Json, spans: dict[str, Json]) -> Iterator[Json]:
    span = spans.get(string(event.get("span_id")))
    for _ in range(source.MAX_DEPTH):
        if span is None:
            return
        yield span
        span = spans.get(string(span.get("parent_id")))
