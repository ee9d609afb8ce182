"""A recorded stream, as the reply that it would have been unstreamed. The providers' own assemblers do the joining."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from loops.providers.formats import FORMATS
from loops.providers.shapes import Unreadable
from loops.providers.sse import Events
from loops.transcripts.readers.parts import decoded, listed, mapping, string
from loops.transcripts.source import UnreadableError, decode

Json = dict[str, Any]
_ANTHROPIC_EVENTS = ("message_start", "message_delta", "message_stop", "content_block_start", "content_block_delta")


def api_of(event: Any) -> str:
    """The API whose stream this is an event of, or nothing."""
    fields = mapping(event)
    kind, choices = string(fields.get("type")), listed(fields.get("choices"))
    if fields.get("object") == "chat.completion.chunk" or ("prompt_filter_results" in fields and not choices):
        return "chat"
    if choices and "delta" in mapping(choices[0]) and not choices[0].get("message"):
        return "chat"
    if kind.startswith("response."):
        return "responses"
    if kind in _ANTHROPIC_EVENTS:
        return "messages"
    return "ollama" if fields.get("done") is False and "message" in fields else ""


def events_in(text: str) -> Iterator[Any]:
    """The data of each server-sent event. Only the last may be cut short: one in the middle could hold a digit."""
    splitter, damaged = Events(), ""
    # A terminal's copy loses the empty lines between events.
    spaced = (
        text.replace("\ndata: {", "\n\ndata: {").replace("\ndata:{", "\n\ndata:{").replace("\ndata: [", "\n\ndata: [")
    )
    try:
        pieces = [*splitter.feed(spaced.encode(errors="replace")), splitter.rest()]
    except Unreadable as fault:
        raise UnreadableError(f"the stream {fault}") from None
    for number, piece in enumerate(filter(None, pieces), 1):
        if damaged:
            raise UnreadableError(damaged)
        try:
            yield None if piece == b"[DONE]" else decode(piece.decode())
        except UnreadableError as error:
            damaged = f"event {number} of the stream is damaged: {str(error).partition(': ')[2] or error}"


def read_body(text: str) -> tuple[Any, bool]:
    """A response's body, streamed or not, and whether it was cut short. None if it is neither JSON nor a stream."""
    if (whole := decoded(text)) is not text:
        return whole[0] if isinstance(whole, list) and len(whole) == 1 else whole, False
    events: list[Any] = []
    try:
        events.extend(events_in(text))
    except UnreadableError:
        return next(replies(events), (None, True))[0], True
    return next(replies(events), (None, False))


def replies(events: Iterable[Any]) -> Iterator[tuple[Json, bool]]:
    """Each reply that these events make, and whether it was cut short. None stands for `[DONE]`."""
    for stream in _streams(events):
        api = next(filter(None, map(api_of, stream)), "gemini" if "candidates" in stream[0] else "")
        if api:
            reply, finished = _joined(api, stream)
            error = next((event.get("error") or event for event in stream if _is_error(event)), None)
            yield (reply | {"error": error} if error else reply), not finished


def _is_error(event: Json) -> bool:
    return bool(event.get("error")) or event.get("type") == "error"


def _streams(events: Iterable[Any]) -> Iterator[list[Json]]:
    stream: list[Json] = []
    finished = False
    for event in events:
        fields = mapping(event)
        opens = fields.get("type") in ("message_start", "response.created")
        is_next = finished and fields.get("choices") and fields.get("id") != stream[-1].get("id")
        if stream and (event is None or opens or is_next or stream[-1].get("done") is True):
            yield stream
            stream, finished = [], False
        if fields:
            stream.append(fields)
            finished = finished or any(mapping(each).get("finish_reason") for each in listed(fields.get("choices")))
    if stream:
        yield stream


def _joined(api: str, events: list[Json]) -> tuple[Json, bool]:
    if api == "gemini":
        return _gemini(events)
    if api == "ollama":
        return _ollama(events)
    assembler = FORMATS[api].stream()
    try:
        for event in events:
            assembler.take(event)
    except Unreadable as fault:
        raise UnreadableError(f"the stream {fault}") from None
    reply = assembler.reply()
    if api == "responses" and not reply.get("output"):  # The last event holds the output, and it did not come.
        draft, done = assembler.draft(), [e.get("item") for e in events if e.get("type") == "response.output_item.done"]
        said = [{"type": "message", "role": "assistant", "content": draft.text}] if draft.text else []
        calls = [
            {"type": "function_call", "call_id": c.call_id, "name": c.name, "arguments": c.arguments}
            for c in draft.calls
        ]
        reply = reply | {"output": done if assembler.finished and done else said + calls}
    return {"role": "assistant", **reply} if api == "messages" else reply, assembler.finished


def _gemini(events: list[Json]) -> tuple[Json, bool]:
    """No provider here speaks this format or Ollama's. Both send each call whole, and only text in pieces."""
    candidates = [mapping(next(iter(listed(event.get("candidates"))), None)) for event in events]
    pieces = [mapping(part) for each in candidates for part in listed(mapping(each.get("content")).get("parts"))]
    parts: list[Json] = []
    for (is_text, _), group in groupby(pieces, lambda part: (isinstance(part.get("text"), str), part.get("thought"))):
        run = list(group)
        parts += [run[-1] | {"text": "".join(part["text"] for part in run)}] if is_text else run
    candidate = candidates[-1] | {"content": {"role": "model", "parts": parts}}
    return events[-1] | {"candidates": [candidate]}, any(each.get("finishReason") for each in candidates)


def _ollama(events: list[Json]) -> tuple[Json, bool]:
    pieces = [mapping(event.get("message")) for event in events]
    message: Json = {key: "".join(string(piece.get(key)) for piece in pieces) for key in ("content", "thinking")}
    message |= {
        "role": "assistant",
        "tool_calls": [call for piece in pieces for call in listed(piece.get("tool_calls"))],
    }
    return events[-1] | {"message": message}, events[-1].get("done") is True
