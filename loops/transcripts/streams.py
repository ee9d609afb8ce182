"""A recorded stream, as the reply that it would have been unstreamed. The providers' own assemblers do the joining."""

from collections.abc import Iterable, Iterator
from typing import Any

from loops.providers.formats import FORMATS
from loops.providers.shapes import Unreadable
from loops.providers.sse import Events
from loops.transcripts.joining import JOINERS
from loops.transcripts.readers.parts import decoded, listed, mapping, string
from loops.transcripts.source import UnreadableError, decode
from loops.transcripts.unread import unread_keys

Json = dict[str, Any]
_ANTHROPIC_EVENTS = ("message_start", "message_delta", "message_stop", "content_block_start", "content_block_delta")
_BEDROCK_EVENTS = frozenset(
    {"messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop"}
)
_VERCEL_EVENTS = ("start-step", "text-start", "text-delta", "tool-input-start", "tool-input-available")
_JOINED_KEYS = frozenset({"role", "content", "reasoning", "reasoning_content", "tool_calls", "function_call"})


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
    if not _BEDROCK_EVENTS.isdisjoint(fields):
        return "bedrock"
    if kind in _VERCEL_EVENTS and "textDelta" not in fields:
        return "vercel"
    return "ollama" if fields.get("done") is False and "message" in fields else ""


def may_open_a_stream(value: Any) -> bool:
    """An event that is only known for one when more follow: Vercel's first, or a reply of Gemini's with no end."""
    candidates = [mapping(each) for each in listed(mapping(value).get("candidates"))]
    is_unfinished = bool(candidates) and not (candidates[0].get("finishReason") or candidates[0].get("finish_reason"))
    is_start = mapping(value).get("type") == "start" and value.keys() <= {"type", "messageId", "messageMetadata"}
    return is_start or (is_unfinished and "contents" not in value)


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


def read_body(text: str, api: str = "") -> tuple[Any, bool]:
    """A response's body, streamed or not, and whether it was cut short. None if it is neither JSON nor a stream.

    A caller that knows the `api`, as the proxy does, names it. Otherwise it is told from the shape of the events.
    """
    if (whole := decoded(text)) is not text:
        return joined_if_events(whole)
    events: list[Any] = []
    try:
        events.extend(map(decode, filter(None, text.split("\n"))) if text.startswith("{") else events_in(text))
    except UnreadableError:
        return next(replies(events, api), (None, True))[0], True
    return next(replies(events, api), (None, False))


def joined_if_events(body: Any) -> tuple[Any, bool]:
    """A response may be saved as the list of its events, which is also how Gemini streams when not asked for SSE."""
    if not isinstance(body, list):
        return body, False
    is_whole = len(body) == 1 and not api_of(body[0])
    return (body[0], False) if is_whole else next(replies(body), (body, False))


def replies(events: Iterable[Any], known_api: str = "") -> Iterator[tuple[Json, bool]]:
    """Each reply that these events make, and whether it was cut short. None stands for `[DONE]`."""
    for stream in _streams(events):
        api = known_api or next(filter(None, map(api_of, stream)), "gemini" if "candidates" in stream[0] else "")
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
        opens = fields.get("type") in ("message_start", "response.created") or "messageStart" in fields
        is_next = finished and fields.get("choices") and fields.get("id") != stream[-1].get("id")
        if stream and (event is None or opens or is_next or _is_last(stream[-1], fields)):
            yield stream
            stream, finished = [], False
        if fields:
            stream.append(fields)
            finished = finished or any(mapping(each).get("finish_reason") for each in listed(fields.get("choices")))
    if stream:
        yield stream


def _is_last(event: Json, following: Json) -> bool:
    has_ended = any(mapping(each).get("finishReason") for each in listed(event.get("candidates")))
    return event.get("done") is True or (has_ended and may_open_a_stream(following))


def _joined(api: str, events: list[Json]) -> tuple[Json, bool]:
    if api in JOINERS:
        return JOINERS[api](events)
    assembler = FORMATS[api].stream()
    try:
        for event in events:
            assembler.take(event)
    except Unreadable as fault:
        raise UnreadableError(f"the stream {fault}") from None
    reply = _with_other_calls(assembler.reply(), events) if api == "chat" else assembler.reply()
    if api == "responses" and not reply.get("output"):  # The last event holds the output, and it did not come.
        draft, done = assembler.draft(), [e.get("item") for e in events if e.get("type") == "response.output_item.done"]
        said = [{"type": "message", "role": "assistant", "content": draft.text}] if draft.text else []
        calls = [
            {"type": "function_call", "call_id": c.call_id, "name": c.name, "arguments": c.arguments}
            for c in draft.calls
        ]
        reply = reply | {"output": done if assembler.finished and done else said + calls}
    return {"role": "assistant", **reply} if api == "messages" else reply, assembler.finished


def _with_other_calls(reply: Json, events: list[Json]) -> Json:
    """The assembler knows only `tool_calls`. A legacy call is joined here, and other spellings are kept unread."""
    deltas = [mapping(mapping(choice).get("delta")) for event in events for choice in listed(event.get("choices"))]
    message = reply["choices"][0]["message"]
    if legacy := [mapping(delta["function_call"]) for delta in deltas if delta.get("function_call")]:
        message["function_call"] = {
            key: "".join(string(piece.get(key)) for piece in legacy) for key in ("name", "arguments")
        }
    if others := [delta for delta in deltas if unread_keys(delta, _JOINED_KEYS, ())]:
        message["deltas"] = others
    return reply
