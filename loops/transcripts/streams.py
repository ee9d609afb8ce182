"""Turn a recorded stream into the reply that it would have been if it had not been streamed.

For the formats that `loops.providers` speaks, its assemblers do the joining, so a reply reads the same live and
recorded. The other formats are joined at the end of this file.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any

from loops.core.completion import Draft
from loops.providers.formats import FORMATS
from loops.providers.shapes import Unreadable
from loops.providers.sse import Events
from loops.transcripts.readers.parts import decoded, first_item, listed, mapping, string
from loops.transcripts.source import UnreadableError, decode
from loops.transcripts.unread import unread_keys

Json = dict[str, Any]
EVENTS = "the events of a stream"  # As a report names such input: "Read as the events of a stream."
_ANTHROPIC_EVENTS = ("message_start", "message_delta", "message_stop", "content_block_start", "content_block_delta")
_BEDROCK_EVENTS = frozenset(
    {"messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop"}
)
_VERCEL_EVENTS = ("start-step", "text-start", "text-delta", "tool-input-start", "tool-input-available")
_JOINED_KEYS = frozenset({"role", "content", "reasoning", "reasoning_content", "tool_calls", "function_call"})


def api_of(event: Any) -> str:
    """The API whose stream this is an event of. Empty if it is no event."""
    fields = mapping(event)
    kind = string(fields.get("type"))
    choices = listed(fields.get("choices"))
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
    """Whether the value is an event if more follow it: Vercel's first event, or a reply of Gemini's with no end."""
    candidates = [mapping(each) for each in listed(mapping(value).get("candidates"))]
    is_unfinished = bool(candidates) and not (candidates[0].get("finishReason") or candidates[0].get("finish_reason"))
    is_start = mapping(value).get("type") == "start" and value.keys() <= {"type", "messageId", "messageMetadata"}
    return is_start or (is_unfinished and "contents" not in value)


def events_in(text: str) -> Iterator[Any]:
    """Parse the data of each server-sent event, and give None for `[DONE]`.

    Only the last event may be damaged, as it is when a stream is cut. One in the middle could have held a digit of an
    amount, so it is an error.
    """
    splitter = Events()
    damaged = ""
    spaced = text
    for start in ("\ndata: {", "\ndata:{", "\ndata: ["):  # A terminal's copy loses the empty lines between events.
        spaced = spaced.replace(start, f"\n{start}")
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
    """Parse a response's body, streamed or not, and say whether it was cut. None if it is neither JSON nor a stream.

    A caller that knows the `api`, as the proxy does, names it. Otherwise it is told from the shape of the events.
    """
    whole = decoded(text)
    if whole is not text:
        return joined_if_events(whole)
    events: list[Any] = []
    try:
        if text.startswith("{"):  # One event to a line, as Ollama sends them.
            events.extend(decode(line) for line in text.split("\n") if line)
        else:
            events.extend(events_in(text))
    except UnreadableError:
        reply, _ = next(replies(events, api), (None, True))  # The events before the damage.
        return reply, True
    return next(replies(events, api), (None, False))


def joined_if_events(body: Any) -> tuple[Any, bool]:
    """Join a response that is a list of events, and say whether it was cut. Any other body is given back.

    Programs save a stream in that way, and it is also how Gemini streams when it is not asked for server-sent events.
    """
    if not isinstance(body, list):
        return body, False
    if len(body) == 1 and not api_of(body[0]):
        return body[0], False
    return next(replies(body), (body, False))


def replies(events: Iterable[Any], known_api: str = "") -> Iterator[tuple[Json, bool]]:
    """Each reply that these events make, and whether it was cut short. None stands for `[DONE]`."""
    for stream in _streams(events):
        api = known_api or _api_of_stream(stream)
        if not api:
            continue
        reply, finished = _joined(api, stream)
        error = next((event.get("error") or event for event in stream if _is_error(event)), None)
        if error:
            reply = reply | {"error": error}
        yield reply, not finished


def _api_of_stream(stream: list[Json]) -> str:
    for event in stream:
        if api := api_of(event):
            return api
    return "gemini" if "candidates" in stream[0] else ""  # Its events look like whole replies.


def _is_error(event: Json) -> bool:
    return bool(event.get("error")) or event.get("type") == "error"


def _streams(events: Iterable[Any]) -> Iterator[list[Json]]:
    """Split events into the streams of separate replies."""
    stream: list[Json] = []
    finished = False
    for event in events:
        fields = mapping(event)
        opens = fields.get("type") in ("message_start", "response.created") or "messageStart" in fields
        is_next = finished and fields.get("choices") and fields.get("id") != stream[-1].get("id")
        if stream and (event is None or opens or is_next or _is_last(stream[-1], fields)):
            yield stream
            stream = []
            finished = False
        if fields:
            stream.append(fields)
            finished = finished or any(mapping(each).get("finish_reason") for each in listed(fields.get("choices")))
    if stream:
        yield stream


def _is_last(event: Json, following: Json) -> bool:
    """Whether the event ends a reply of Ollama's or Gemini's, whose next one has no opening event."""
    has_ended = any(mapping(each).get("finishReason") for each in listed(event.get("candidates")))
    return event.get("done") is True or (has_ended and may_open_a_stream(following))


def _joined(api: str, events: list[Json]) -> tuple[Json, bool]:
    """The reply of one stream, and whether the stream came to its end."""
    if api in _JOINERS:
        return _JOINERS[api](events)
    assembler = FORMATS[api].stream()
    try:
        for event in events:
            assembler.take(event)
    except Unreadable as fault:
        raise UnreadableError(f"the stream {fault}") from None
    reply = assembler.reply()
    if api == "chat":
        reply = _with_other_calls(reply, events)
    elif api == "messages":
        reply = {"role": "assistant", **reply}
    elif api == "responses" and not reply.get("output"):  # The last event holds the output, and it did not come.
        done = [event.get("item") for event in events if event.get("type") == "response.output_item.done"]
        reply = reply | {"output": done if assembler.finished and done else _as_items(assembler.draft())}
    return reply, assembler.finished


def _as_items(draft: Draft) -> list[Json]:
    """What had arrived of a Responses stream, as the items that it would have ended with."""
    items: list[Json] = []
    if draft.text:
        items.append({"type": "message", "role": "assistant", "content": draft.text})
    for call in draft.calls:
        items.append({"type": "function_call", "call_id": call.call_id, "name": call.name, "arguments": call.arguments})
    return items


def _with_other_calls(reply: Json, events: list[Json]) -> Json:
    """Add what the assembler leaves out. A legacy call is joined, and a call in any other spelling is kept unread."""
    deltas = [mapping(mapping(choice).get("delta")) for event in events for choice in listed(event.get("choices"))]
    message = reply["choices"][0]["message"]
    if legacy := [mapping(delta["function_call"]) for delta in deltas if delta.get("function_call")]:
        message["function_call"] = {
            key: "".join(string(piece.get(key)) for piece in legacy) for key in ("name", "arguments")
        }
    if others := [delta for delta in deltas if unread_keys(delta, _JOINED_KEYS, ())]:
        message["deltas"] = others
    return reply


def _gemini(events: list[Json]) -> tuple[Json, bool]:
    """Gemini sends each call whole, and only text in pieces."""
    candidates = [mapping(first_item(event.get("candidates"))) for event in events]
    pieces = [mapping(part) for each in candidates for part in listed(mapping(each.get("content")).get("parts"))]
    parts: list[Json] = []
    for (is_text, _), group in groupby(pieces, lambda part: (isinstance(part.get("text"), str), part.get("thought"))):
        run = list(group)
        if is_text:
            parts.append(run[-1] | {"text": "".join(part["text"] for part in run)})
        else:
            parts += run
    candidate = candidates[-1] | {"content": {"role": "model", "parts": parts}}
    return events[-1] | {"candidates": [candidate]}, any(each.get("finishReason") for each in candidates)


def _ollama(events: list[Json]) -> tuple[Json, bool]:
    """Ollama too sends each call whole, and only text in pieces."""
    pieces = [mapping(event.get("message")) for event in events]
    message = {
        "content": "".join(string(piece.get("content")) for piece in pieces),
        "thinking": "".join(string(piece.get("thinking")) for piece in pieces),
        "role": "assistant",
        "tool_calls": [call for piece in pieces for call in listed(piece.get("tool_calls"))],
    }
    return events[-1] | {"message": message}, events[-1].get("done") is True


def _bedrock(events: list[Json]) -> tuple[Json, bool]:
    blocks: dict[str, list[Json]] = defaultdict(list)
    ends: Json = {}
    for event in events:
        if body := mapping(event.get("contentBlockStart") or event.get("contentBlockDelta")):
            blocks[str(body.get("contentBlockIndex"))].append(mapping(body.get("start") or body.get("delta")))
        ends |= mapping(event.get("messageStop") or event.get("metadata"))
    message = {"role": "assistant", "content": list(map(_bedrock_block, blocks.values()))}
    return ends | {"output": {"message": message}}, "stopReason" in ends


def _bedrock_block(pieces: list[Json]) -> Json:
    def joined(key: str, inner: str) -> str:
        return "".join(string(mapping(piece.get(key)).get(inner)) for piece in pieces)

    if "toolUse" in pieces[0]:
        return {"toolUse": mapping(pieces[0]["toolUse"]) | {"input": decoded(joined("toolUse", "input") or "{}")}}
    if "reasoningContent" in pieces[0]:
        return {"reasoningContent": {"reasoningText": {"text": joined("reasoningContent", "text")}}}
    if "text" in pieces[0]:
        return {"text": "".join(string(piece.get("text")) for piece in pieces)}
    return pieces[0]


def _vercel(events: list[Json]) -> tuple[Json, bool]:
    """The AI SDK's stream builds one UI message, which holds every step of a turn, each call with its result."""
    parts: dict[object, Json] = {}
    texts: dict[object, list[str]] = defaultdict(list)
    step = 0
    for number, event in enumerate(events):
        kind = string(event.get("type"))
        if kind in ("text-delta", "reasoning-delta"):
            key: object = step, kind, str(event.get("id"))
            parts.setdefault(key, {"type": kind.removesuffix("-delta")})
            texts[key].append(string(event.get("delta")))
        elif kind.startswith("tool-") and string(event.get("toolCallId")):
            key = event["toolCallId"]
            parts[key] = parts.get(key, {}) | event | {"type": "dynamic-tool", "state": kind.removeprefix("tool-")}
            texts[key].append(string(event.get("inputTextDelta")))
        elif kind == "start-step":
            parts[number] = {"type": "step-start"}
            step += 1
        elif not kind.endswith(("start", "-end", "finish", "-step", "metadata", "error", "abort")):
            parts[number] = event
    for key, pieces in texts.items():
        parts[key].setdefault("input" if "state" in parts[key] else "text", "".join(pieces))
    return {"role": "assistant", "parts": list(parts.values())}, any(event.get("type") == "finish" for event in events)


# Each gives the joined reply, and whether the stream came to its end.
_JOINERS: dict[str, Callable[[list[Json]], tuple[Json, bool]]] = {
    "gemini": _gemini,
    "ollama": _ollama,
    "bedrock": _bedrock,
    "vercel": _vercel,
}
