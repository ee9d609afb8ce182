"""Anthropic's Messages format: how a request is written, how a reply is read, and how a stream is assembled."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from simplejson import RawJSON

from loops.core import jsontext
from loops.core.completion import (
    AnsweredCall,
    AssistantTurn,
    Completion,
    Draft,
    Failure,
    Picture,
    ProposedCall,
    ToolSpec,
)
from loops.providers.profiles import Profile
from loops.providers.shapes import (
    EMPTY_PART_BYTES,
    Json,
    Unreadable,
    as_count,
    as_dict,
    as_list,
    as_text,
    check_size,
    decode,
    joined,
    parts_of,
    stored,
    text_of,
    without_none,
)
from loops.providers.wire import advertised, bearer, object_text

if TYPE_CHECKING:
    from loops.providers.model import Model

DEFAULT_MAX_TOKENS = 16_000  # This API has no default of its own.
_VERSION = "2023-06-01"
_CACHED = {"type": "ephemeral"}
_NOTHING_SAID = "(Nothing was said.)"  # This API refuses a message that has no content.
_GROWING = ("text", "thinking", "signature", "partial_json")  # The fields of a block that a stream sends in pieces.
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}


class MessagesFormat:
    path = "/messages"
    history_field = "messages"
    roles_alternate = True

    def headers(self, model: "Model", key: str) -> dict[str, str]:
        headers = {"anthropic-version": _VERSION}
        if key:
            headers["x-api-key"] = key
            if model.rules.api != "messages":  # Servers that imitate this API read the key from either header.
                headers |= bearer(key)
        return headers

    def own_fields(self, model: "Model") -> set[str]:
        return {"system", "output_config"} if model.reasoning_effort else {"system"}

    def opening(self, model: "Model", system: str, tools: Sequence[ToolSpec], user_key: str) -> Json:
        rules = model.rules
        thinking: Json | None = None
        if rules.thinking_switch:
            thinking = {"type": "enabled" if model.thinking else "disabled"}
        elif model.thinking:  # Unless they are asked for it, current models leave out the text of their thinking.
            thinking = {"type": "adaptive", "display": "summarized"}
        offered = [advertised(model, spec, "input_schema") for spec in tools]
        if model.web_search:
            offered.append({"type": "web_search_20250305", "name": "web_search"})
        # One mark keeps the tools and instructions for all tasks. The other moves along with this conversation.
        cached = {"cache_control": _CACHED} if rules.caches_on_request else {}
        fields = {
            "model": model.name,
            "max_tokens": model.max_tokens or DEFAULT_MAX_TOKENS,
            "thinking": thinking,
            "output_config": {"effort": model.reasoning_effort} if model.reasoning_effort else None,
            "stream": model.stream or None,
            "metadata": {"user_id": user_key} if rules.names_user and user_key else None,
            "tools": offered or None,
            "system": [block | cached for block in _text_blocks(system)] or None,
        }
        return without_none(fields) | cached

    def tool_choice(self, choice: str) -> Json:
        kind = {"required": "any", "none": "none"}.get(choice)
        return {"type": kind} if kind else {"type": "tool", "name": choice}

    def user_entry(self, text: str, pictures: Sequence[Picture] = ()) -> Json:
        sources = ({"type": "base64", "media_type": picture.media_type, "data": picture.data} for picture in pictures)
        blocks = [*({"type": "image", "source": source} for source in sources), *_text_blocks(text)]
        return {"role": "user", "content": blocks or _text_blocks(_NOTHING_SAID)}

    def assistant_entries(self, model: "Model", turn: AssistantTurn) -> list[Json]:
        """All results of a round go in one user message, or the model learns to stop calling in parallel."""
        blocks = _replayed(turn) or _text_blocks(_NOTHING_SAID)
        if model.rules.thinking_switch and model.thinking and turn.calls and not parts_of(blocks, "thinking"):
            blocks.insert(0, {"type": "thinking", "thinking": turn.reasoning or "", "signature": ""})
        entries = [{"role": "assistant", "content": blocks}]
        if turn.calls:
            entries.append({"role": "user", "content": [_result(call) for call in turn.calls]})
        return entries

    def stream(self) -> "MessagesStream":
        return MessagesStream()

    def read(self, reply: Json, rules: Profile) -> Completion | Failure:
        stop = as_text(reply.get("stop_reason"))
        blocks = reply.get("content")
        if not stop:
            return Failure("The reply ended without a stop reason.", possibly_billed=bool(reply.get("id")))
        if not isinstance(blocks, list) and stop != "refusal":
            return Failure("The reply holds no content.")
        return Completion(
            finish_reason=_FINISH_REASONS.get(stop, stop),
            text=text_of(parts_of(blocks, "text")) or None,
            # A block without a type counts as a malformed call, or the text beside it would pass for a final answer.
            calls=tuple(map(_read_call, parts_of(blocks, "tool_use", None))),
            reasoning=text_of(parts_of(blocks, "thinking"), "thinking") or None,
            provider_calls=tuple(stored(jsontext.dumps(block)) for block in parts_of(blocks, "server_tool_use")),
            message=jsontext.dumps({"role": "assistant", "content": as_list(blocks)}),
            refusal=_refusal(as_dict(reply.get("stop_details"))),
        )


def _refusal(details: Json) -> str:
    sentences = []
    if explanation := as_text(details.get("explanation")):
        sentences.append(explanation)
    if category := as_text(details.get("category")):
        sentences.append(f"(Category: {category})")
    return " ".join(sentences)


def _replayed(turn: AssistantTurn) -> list[Json]:
    """Rebuild a round's blocks in their original order, since a thought's signature holds only in its place."""
    original = list(map(as_dict, as_list(as_dict(stored(turn.message)).get("content"))))
    uses = [_tool_use(call) for call in turn.calls]
    same_text = text_of(parts_of(original, "text")) == (turn.text or "")
    if not same_text or len(parts_of(original, "tool_use")) != len(uses):  # It came in another format, or was edited.
        return [*filter(_is_signed_thought, original), *_text_blocks(turn.text), *uses]
    blocks = []
    unplaced = iter(uses)
    for block in original:
        if block.get("type") == "tool_use":
            blocks.append(next(unplaced))
        elif block.get("type") == "text":
            blocks += _text_blocks(as_text(block.get("text")))
        elif _is_signed_thought(block) or str(block.get("type")).endswith(("_tool_use", "_tool_result")):
            blocks.append(block)
    return blocks


def _is_signed_thought(block: Json) -> bool:
    signed = isinstance(block.get("thinking"), str) and isinstance(block.get("signature"), str)
    return block.get("type") == "redacted_thinking" or (block.get("type") == "thinking" and signed)


def _text_blocks(text: str | None) -> list[Json]:
    """Return a block for the text, or no block if it is blank, since the API refuses a blank one."""
    return [{"type": "text", "text": text}] if text and not text.isspace() else []


def _tool_use(call: AnsweredCall) -> Json:
    arguments = RawJSON(object_text(call.arguments or ""))
    return {"type": "tool_use", "id": call.wire_id, "name": call.name, "input": arguments}


def _result(call: AnsweredCall) -> Json:
    block: Json = {"type": "tool_result", "tool_use_id": call.wire_id, "content": call.result}
    return block | {"is_error": True} if call.failed else block


class _StreamedInput(dict[str, object]):
    """A call's input, with the text that it came as: that text is what is judged, shown and approved."""

    text: str


def _read_call(block: Json) -> ProposedCall:
    given = block.get("input")
    arguments: str | None
    if isinstance(given, _StreamedInput):
        arguments = given.text
    elif given is None:
        arguments = None
    else:
        arguments = as_text(given) or jsontext.dumps(given)
    kind = "function" if block.get("type") == "tool_use" else "unknown"
    return ProposedCall(as_text(block.get("id")), as_text(block.get("name")), arguments, kind)


class _StreamedBlock:
    """A block of content whose pieces are still arriving."""

    def __init__(self, start: Json) -> None:
        self.start = start
        self.pieces: defaultdict[str, list[str]] = defaultdict(list)

    def whole(self) -> Json:
        grown = {name: joined([as_text(self.start.get(name)) or "", *more]) for name, more in self.pieces.items()}
        # A call without arguments streams no text, and keeps the empty input that it started with.
        if text := grown.pop("partial_json", ""):
            return self.start | grown | {"input": _input(text)}
        return self.start | grown


def _input(text: str) -> _StreamedInput | str:
    """Decode a call's streamed input. Text that is not a JSON object, as when it was cut short, stays text."""
    try:
        value = decode(text.encode(errors="surrogatepass"))
    except Unreadable:
        return text
    if not isinstance(value, dict):
        return text
    streamed = _StreamedInput(value)
    streamed.text = text
    return streamed


class MessagesStream:
    """Assembles a stream's events into the reply that it would have been unstreamed."""

    def __init__(self) -> None:
        self.ended = False
        self._reply: Json = {}
        self._blocks: list[_StreamedBlock] = []
        self._by_index: dict[int | None, _StreamedBlock] = {}
        self._size = 0

    @property
    def finished(self) -> bool:
        return bool(self._reply.get("stop_reason"))

    def take(self, event: Json) -> None:
        index = as_count(event.get("index"))
        delta = as_dict(event.get("delta"))
        match event.get("type"):
            case "message_start":
                self._reply = as_dict(event.get("message")) | {"stop_reason": None}
            case "content_block_start":
                block = _StreamedBlock(as_dict(event.get("content_block")))
                self._by_index[index] = block
                self._blocks.append(block)
                self._size += len(repr(block.start)) + EMPTY_PART_BYTES
            case "content_block_delta":
                self._grow(index, delta)
            case "message_delta":
                usage = as_dict(self._reply.get("usage")) | without_none(as_dict(event.get("usage")))
                if self._reply.get("stop_reason") in (None, "end_turn", "tool_use"):  # A cut reply stays cut.
                    self._reply |= without_none(delta)
                self._reply["usage"] = usage
                self._size += len(repr(event))
            case "message_stop":
                self.ended = True
        check_size(self._size)

    def _grow(self, index: int | None, delta: Json) -> None:
        if index not in self._by_index:
            raise Unreadable("continues a block that it never began.")
        for name in _GROWING:
            if piece := as_text(delta.get(name)):
                self._by_index[index].pieces[name].append(piece)
                self._size += len(piece)

    def draft(self) -> Draft:
        blocks = [block.whole() for block in self._blocks]
        calls = tuple(map(_read_call, parts_of(blocks, "tool_use")))
        return Draft(text_of(parts_of(blocks, "text")), calls, bool(parts_of(blocks, "thinking", "redacted_thinking")))

    def reply(self) -> Json:
        return self._reply | {"content": [block.whole() for block in self._blocks]}
