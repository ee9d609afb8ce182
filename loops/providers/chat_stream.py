"""Puts a Chat Completions stream together into the reply that it would have been unstreamed."""

from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from loops.core.completion import Draft, ProposedCall
from loops.providers.chat_reply import first_choice, listed_calls, read_call, said
from loops.providers.shapes import Json, as_count, as_dict, as_list, as_text, check_size, joined, stored, without_none


@dataclass
class _Call:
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
    ended = False  # Only [DONE] or the end of the connection ends it: usage and errors may follow the finish reason.

    def __init__(self) -> None:
        self._reply: Json = {}
        self._finish: str | None = None
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._reasoning_field = "reasoning_content"
        self._details: list[Json] = []
        self._extra_content: Any = None
        self._calls: list[_Call] = []
        self._latest: dict[tuple[int | None, str | None], _Call] = {}  # By index and id; None stands for any.
        self._held = 0

    @property
    def finished(self) -> bool:
        return self._finish is not None

    def take(self, chunk: Json) -> None:
        self._reply |= {name: chunk[name] for name in ("id", "model", "usage") if chunk.get(name)}
        choice = first_choice(chunk)
        delta = as_dict(choice.get("delta"))
        self._held += len(repr(delta))
        check_size(self._held)
        text, reasoning = said(delta)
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
        if (finish := as_text(choice.get("finish_reason"))) and self._finish in (None, "stop", "tool_calls"):
            self._finish = finish  # A later chunk cannot make a cut reply whole.

    def _take_call(self, fragment: Json) -> None:
        index, part = as_count(fragment.get("index")), read_call(fragment)
        call = self._latest.get((index, part.call_id or None)) or self._latest.get((index, None))
        if call is None or not call.is_continued_by(part):
            call = _Call(index)
            self._calls.append(call)
            self._held += 500  # About what an empty call takes in memory.
            check_size(self._held)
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
        by_index = {call.index: call for call in self._calls if call.index is not None}
        ordered = [by_index[i] for i in sorted(by_index)] if len(by_index) == len(self._calls) else self._calls
        return [call.whole() for call in ordered]


def _whole_details(fragments: list[Json]) -> list[Json]:
    """OpenRouter streams each block of reasoning in pieces, and its signature holds only for the whole."""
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
