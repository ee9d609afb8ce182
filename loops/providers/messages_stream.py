"""Puts a Messages stream together into the reply that it would have been unstreamed."""

from collections import defaultdict

from loops.core import jsontext
from loops.core.completion import Draft, ProposedCall
from loops.providers.shapes import (
    Json,
    Unreadable,
    as_count,
    as_dict,
    as_text,
    check_size,
    decode,
    joined,
    parts_of,
    text_of,
    without_none,
)

_GROWING = ("text", "thinking", "signature", "partial_json")


class _StreamedInput(dict[str, object]):
    """A call's input, with the text that it came as: that text is what is judged, shown and approved."""

    text: str


def read_call(block: Json) -> ProposedCall:
    given = block.get("input")
    if isinstance(given, _StreamedInput):
        arguments: str | None = given.text
    else:
        arguments = None if given is None else as_text(given) or jsontext.dumps(given)
    kind = "function" if block.get("type") == "tool_use" else "unknown"
    return ProposedCall(as_text(block.get("id")), as_text(block.get("name")), arguments, kind)


class _Block:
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
    """Text that is no object, such as one that was cut short, stays text."""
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
    def __init__(self) -> None:
        self.ended = False
        self._reply: Json = {}
        self._blocks: list[_Block] = []
        self._by_index: dict[int | None, _Block] = {}
        self._held = 0

    @property
    def finished(self) -> bool:
        return bool(self._reply.get("stop_reason"))

    def take(self, event: Json) -> None:
        index, delta = as_count(event.get("index")), as_dict(event.get("delta"))
        match event.get("type"):
            case "message_start":
                self._reply = as_dict(event.get("message")) | {"stop_reason": None}
            case "content_block_start":
                self._by_index[index] = block = _Block(as_dict(event.get("content_block")))
                self._blocks.append(block)
                self._held += len(repr(block.start)) + 500  # About what an empty block takes in memory.
            case "content_block_delta":
                self._grow(index, delta)
            case "message_delta":
                usage = as_dict(self._reply.get("usage")) | without_none(as_dict(event.get("usage")))
                if self._reply.get("stop_reason") in (None, "end_turn", "tool_use"):  # A cut reply stays cut.
                    self._reply |= without_none(delta)
                self._reply["usage"] = usage
                self._held += len(repr(event))
            case "message_stop":
                self.ended = True
        check_size(self._held)

    def _grow(self, index: int | None, delta: Json) -> None:
        if index not in self._by_index:
            raise Unreadable("continues a block that it never began.")
        for name in _GROWING:
            if piece := as_text(delta.get(name)):
                self._by_index[index].pieces[name].append(piece)
                self._held += len(piece)

    def draft(self) -> Draft:
        blocks = [block.whole() for block in self._blocks]
        calls = tuple(map(read_call, parts_of(blocks, "tool_use")))
        return Draft(text_of(parts_of(blocks, "text")), calls, bool(parts_of(blocks, "thinking", "redacted_thinking")))

    def reply(self) -> Json:
        return self._reply | {"content": [block.whole() for block in self._blocks]}
