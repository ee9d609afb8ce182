"""The Chat Completions format: how a request is written, how a reply is read, and how a stream is assembled."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import TYPE_CHECKING, Any

from loops.core import jsontext
from loops.core.completion import AssistantTurn, Completion, Draft, Failure, Picture, ProposedCall, ToolSpec
from loops.providers.profiles import Profile
from loops.providers.shapes import (
    EMPTY_PART_BYTES,
    Json,
    as_arguments,
    as_count,
    as_dict,
    as_list,
    as_text,
    check_size,
    joined,
    parts_of,
    stored,
    text_of,
    without_none,
)
from loops.providers.wire import advertised, bearer, data_url, replayed_arguments, system_entries

if TYPE_CHECKING:
    from loops.providers.model import Model

_GAVE_UP = ("insufficient_system_resource", "aborted", "error")
# Gemini 3 refuses a round of calls without a thought signature. This one stands for "another model made this call".
UNSIGNED_CALL = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


class ChatFormat:
    path = "/chat/completions"
    history_field = "messages"
    roles_alternate = False

    def headers(self, model: "Model", key: str) -> dict[str, str]:
        return bearer(key)

    def own_fields(self, model: "Model") -> set[str]:
        return set()

    def opening(self, model: "Model", system: str, tools: Sequence[ToolSpec], user_key: str) -> Json:
        rules = model.rules
        thinking = None
        if rules.thinking_switch:
            thinking = {"type": "enabled" if model.thinking else "disabled"}
        fields = {
            "model": model.name,
            "thinking": thinking,
            "reasoning_effort": model.reasoning_effort,
            rules.max_tokens_field: model.max_tokens,
            "stream": model.stream or None,
            "stream_options": {"include_usage": True} if model.stream and rules.asks_stream_usage else None,
            "user_id": user_key if rules.names_user and user_key else None,
            "tools": [{"type": "function", "function": advertised(model, spec)} for spec in tools] or None,
            "messages": system_entries(system),
        }
        return without_none(fields)

    def tool_choice(self, choice: str) -> Json | str:
        return choice if choice in ("none", "required") else {"type": "function", "function": {"name": choice}}

    def user_entry(self, text: str, pictures: Sequence[Picture] = ()) -> Json:
        images = [{"type": "image_url", "image_url": {"url": data_url(picture)}} for picture in pictures]
        words = [{"type": "text", "text": text}] if text else []
        return {"role": "user", "content": [*words, *images] if images else text}

    def assistant_entries(self, model: "Model", turn: AssistantTurn) -> list[Json]:
        original = as_dict(stored(turn.message)) if model.rules.echoed else {}
        message = {"role": "assistant", "content": turn.text or "", **_echoed(model, original)}
        if model.rules.thinking_switch and (model.thinking or turn.reasoning is not None):
            message["reasoning_content"] = turn.reasoning or ""
        if turn.calls:
            originals = dict(enumerate(as_list(original.get("tool_calls"))))
            if not original and model.rules.signs_calls:
                originals = {0: UNSIGNED_CALL}
            message["tool_calls"] = [
                {
                    "id": call.wire_id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": replayed_arguments(model, call)},
                    **_echoed(model, as_dict(originals.get(position))),
                }
                for position, call in enumerate(turn.calls)
            ]
        results = ({"role": "tool", "tool_call_id": call.wire_id, "content": call.result} for call in turn.calls)
        return [message, *results]

    def stream(self) -> "ChatStream":
        return ChatStream()

    def read(self, reply: Json, rules: Profile) -> Completion | Failure:
        choice = first_choice(reply)
        finish, message = as_text(choice.get("finish_reason")), choice.get("message")
        if not finish:
            return Failure("The reply ended without a finish reason.", possibly_billed=bool(choice))
        meant = _usual_finish_reason(finish, rules)
        if meant in _GAVE_UP:
            return Failure(f"The provider gave up on the reply ({finish}).")
        if not isinstance(message, dict) and meant != "content_filter":
            return Failure("The reply holds no message.")
        message = as_dict(message)
        text, reasoning = _text_and_reasoning(message)
        calls = tuple(map(read_call, listed_calls(message)))
        return Completion(meant, text, calls, reasoning, message=jsontext.dumps(message))


def _usual_finish_reason(finish: str, rules: Profile) -> str:
    """Translate a finish reason that is particular to this server into the usual word for it."""
    for pattern, word in rules.finish_reasons:
        if re.fullmatch(pattern, finish):
            return word
    return finish


def _echoed(model: "Model", original: Json) -> Json:
    """Return the fields of a stored message or call that this server wants back as it sent them."""
    return {name: original[name] for name in model.rules.echoed if original.get(name)}


def first_choice(reply: Json) -> Json:
    choices = as_list(reply.get("choices"))
    return as_dict(choices[0]) if choices else {}


def _text_and_reasoning(message: Json) -> tuple[str | None, str | None]:
    """Read the text and the reasoning of a message, or of a stream's fragment. Each is None only if it is absent."""
    content = message.get("content")
    text = as_text(content)
    reasoning = as_text(message.get("reasoning_content"))
    if isinstance(content, list):
        text = text_of(parts_of(content, "text"))
        thoughts = (text_of(parts_of(part.get("thinking"), "text")) for part in parts_of(content, "thinking"))
        reasoning = "".join(thoughts) or reasoning
    refusal = as_text(message.get("refusal"))
    if refusal and not text:
        text = refusal
    other_reasoning = as_text(message.get("reasoning"))
    if other_reasoning and not reasoning:
        reasoning = other_reasoning
    return text, reasoning


def listed_calls(message: Json) -> list[Any]:
    """Return a message's calls, unread.

    Anything but a list counts as one malformed call. Otherwise the text beside it would pass for a final answer.
    """
    calls = message.get("tool_calls") or []
    return calls if isinstance(calls, list) else [None]


def read_call(call: Any) -> ProposedCall:
    call = as_dict(call)
    function = as_dict(call.get("function"))
    return ProposedCall(
        call_id=as_text(call.get("id")),
        name=as_text(function.get("name")),
        arguments=as_arguments(function.get("arguments")),
        kind=as_text(call.get("type")),
        sent_as_object=isinstance(function.get("arguments"), dict),
    )


@dataclass
class _StreamedCall:
    """A call whose fragments are still arriving."""

    index: int | None
    call_id: str | None = None
    kind: str | None = None
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra_content: Any = None

    def is_continued_by(self, part: ProposedCall) -> bool:
        if part.call_id and self.call_id and part.call_id != self.call_id:
            return False
        if not part.name or not self.name or not any(self.arguments):
            return True
        # Some servers repeat the name on every fragment; others send whole calls with neither id nor index to tell by.
        starts_over = (part.arguments or "").startswith("{") and stored("".join(self.arguments)) is not None
        return part.name == self.name and not starts_over

    def take(self, part: ProposedCall) -> None:
        self.call_id = self.call_id or part.call_id
        if part.kind and self.kind in (None, "function"):
            self.kind = part.kind
        if part.name and part.name != self.name:
            self.name += part.name
        if part.arguments is not None:
            self.arguments.append(part.arguments)

    def whole(self) -> Json:
        function = {"name": self.name or None, "arguments": joined(self.arguments) if self.arguments else None}
        call = {"id": self.call_id, "type": self.kind, "function": without_none(function)}
        return without_none(call | {"extra_content": self.extra_content})


class ChatStream:
    """Assembles a stream's chunks into the reply that it would have been unstreamed."""

    ended = False  # Only [DONE] or the end of the connection ends it: usage and errors may follow the finish reason.

    def __init__(self) -> None:
        self._reply: Json = {}
        self._finish: str | None = None
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._reasoning_field = "reasoning_content"
        self._details: list[Json] = []
        self._extra_content: Any = None
        self._calls: list[_StreamedCall] = []
        # The call that was last added to, by its index and id. In a key, None stands for any index or any id.
        self._latest: dict[tuple[int | None, str | None], _StreamedCall] = {}
        self._size = 0

    @property
    def finished(self) -> bool:
        return self._finish is not None

    def take(self, chunk: Json) -> None:
        self._reply |= {name: chunk[name] for name in ("id", "model", "usage") if chunk.get(name)}
        choice = first_choice(chunk)
        delta = as_dict(choice.get("delta"))
        self._size += len(repr(delta))
        check_size(self._size)
        text, reasoning = _text_and_reasoning(delta)
        if text is not None:
            self._text.append(text)
        if reasoning is not None:
            self._reasoning.append(reasoning)
        if delta.get("reasoning") and not delta.get("reasoning_content"):
            self._reasoning_field = "reasoning"
        self._details += map(as_dict, as_list(delta.get("reasoning_details")))
        self._extra_content = delta.get("extra_content") or self._extra_content
        for fragment in listed_calls(delta):
            self._take_call(as_dict(fragment))
        finish = as_text(choice.get("finish_reason"))
        was_cut_short = self._finish not in (None, "stop", "tool_calls")
        if finish and not was_cut_short:  # A later chunk cannot make a cut reply whole.
            self._finish = finish

    def _take_call(self, fragment: Json) -> None:
        index = as_count(fragment.get("index"))
        part = read_call(fragment)
        call = self._latest.get((index, part.call_id or None)) or self._latest.get((index, None))
        if call is None or not call.is_continued_by(part):
            call = _StreamedCall(index)
            self._calls.append(call)
            self._size += EMPTY_PART_BYTES
            check_size(self._size)
        call.take(part)
        call.extra_content = fragment.get("extra_content") or call.extra_content
        for key in ((index, call.call_id), (index, None), (None, call.call_id), (None, None)):
            self._latest[key] = call

    def draft(self) -> Draft:
        return Draft(joined(self._text), tuple(map(read_call, self._whole_calls())), any(self._reasoning))

    def reply(self) -> Json:
        optional = {
            self._reasoning_field: joined(self._reasoning) if self._reasoning else None,
            "reasoning_details": _whole_details(self._details) or None,
            "extra_content": self._extra_content,
            "tool_calls": self._whole_calls() or None,
        }
        message = {"role": "assistant", "content": joined(self._text) if self._text else None, **without_none(optional)}
        return self._reply | {"choices": [{"finish_reason": self._finish, "message": message}]}

    def _whole_calls(self) -> list[Json]:
        """Return the calls in the order of their indexes, or as they came if the indexes do not tell them apart."""
        by_index = {call.index: call for call in self._calls if call.index is not None}
        ordered = [by_index[i] for i in sorted(by_index)] if len(by_index) == len(self._calls) else self._calls
        return [call.whole() for call in ordered]


def _whole_details(fragments: list[Json]) -> list[Json]:
    """Join the pieces in which OpenRouter streams each block of reasoning, since its signature holds only for the
    whole.
    """
    details = []
    for (kind, _), group in groupby(fragments, lambda piece: (piece.get("type"), piece.get("index"))):
        pieces = list(group)
        if kind not in ("reasoning.text", "reasoning.summary"):
            details += pieces
            continue
        name = kind.removeprefix("reasoning.")
        block = pieces[0] | {key: value for piece in pieces for key, value in piece.items() if value}
        details.append(block | {name: joined([as_text(piece.get(name)) or "" for piece in pieces])})
    return details
