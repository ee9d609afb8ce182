"""The Responses format: how a request is written, how a reply is read, and how a stream is followed.

It is used without state at the provider, so every request carries the whole conversation.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from loops.core import jsontext
from loops.core.completion import AssistantTurn, Completion, Draft, Failure, Picture, ProposedCall, ToolSpec
from loops.providers.profiles import Profile
from loops.providers.shapes import (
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

_NOT_PROPOSALS = ("message", "reasoning", "web_search_call")
_NO_REASONING = "(No reasoning was kept.)"  # DeepSeek refuses an empty one.
_ENDS = ("response.completed", "response.incomplete", "response.failed")


class ResponsesFormat:
    path = "/responses"
    history_field = "input"
    roles_alternate = False

    def headers(self, model: "Model", key: str) -> dict[str, str]:
        return bearer(key)

    def own_fields(self, model: "Model") -> set[str]:
        return {"reasoning"} if model.reasoning_effort else set()

    def opening(self, model: "Model", system: str, tools: Sequence[ToolSpec], user_key: str) -> Json:
        rules = model.rules
        effort = model.reasoning_effort
        if rules.thinking_switch and not model.thinking:
            effort = "none"
        elif rules.thinking_switch and not effort:
            effort = "high"
        # Some servers turn `strict` on unless they are told otherwise.
        offered = [{"type": "function", "strict": False, **advertised(model, spec)} for spec in tools]
        if model.web_search:
            offered.append({"type": "web_search"})
        fields: Json = {
            "model": model.name,
            "reasoning": {"effort": effort} if effort else None,
            "max_output_tokens": model.max_tokens,
            "stream": model.stream or None,
            "user": user_key if rules.names_user and user_key else None,
            "tools": offered or None,
            "input": system_entries(system),
        }
        if rules.seals_reasoning:
            fields |= {"store": False, "include": ["reasoning.encrypted_content"]}
        return without_none(fields)

    def tool_choice(self, choice: str) -> Json | str:
        return choice if choice in ("none", "required") else {"type": "function", "name": choice}

    def user_entry(self, text: str, pictures: Sequence[Picture] = ()) -> Json:
        images = [{"type": "input_image", "image_url": data_url(picture), "detail": "auto"} for picture in pictures]
        words = [{"type": "input_text", "text": text}] if text else []
        return {"role": "user", "content": [*words, *images] if images else text}

    def assistant_entries(self, model: "Model", turn: AssistantTurn) -> list[Json]:
        """Write the reasoning, the message, all calls, then all outputs. Servers refuse anything between calls."""
        original = stored(turn.message)
        items = parts_of(original, "reasoning", "web_search_call")
        wants_reasoning = model.rules.thinking_switch and (turn.reasoning or model.thinking)
        if wants_reasoning and not parts_of(items, "reasoning"):
            content = [{"type": "reasoning_text", "text": turn.reasoning or _NO_REASONING}]
            items.insert(0, {"type": "reasoning", "summary": [], "content": content})
        if turn.text or not turn.calls:
            messages = parts_of(original, "message")
            phase = as_text(messages[-1].get("phase")) if messages else None
            items.append(
                without_none({"type": "message", "role": "assistant", "content": turn.text or "", "phase": phase})
            )
        item_ids = dict(enumerate(as_text(item.get("id")) for item in parts_of(original, "function_call")))
        for position, call in enumerate(turn.calls):
            item = {"type": "function_call", "id": item_ids.get(position) or None, "call_id": call.wire_id}
            items.append(without_none(item | {"name": call.name, "arguments": replayed_arguments(model, call)}))
        return items + [{"type": "function_call_output", "call_id": c.wire_id, "output": c.result} for c in turn.calls]

    def stream(self) -> "ResponsesStream":
        return ResponsesStream()

    def read(self, reply: Json, rules: Profile) -> Completion | Failure:
        status = as_text(reply.get("status"))
        output = as_list(reply.get("output"))
        if status in ("failed", "cancelled"):
            return Failure(f"The provider gave up on the reply ({status}).")
        if status in (None, "", "in_progress", "queued"):
            return Failure("The reply ended before the response was complete.", possibly_billed=bool(status))
        calls = tuple(_read_call(item) for item in map(as_dict, output) if _is_proposal(item))
        if status == "completed":
            finish = "tool_calls" if calls else "stop"
        else:
            reason = as_dict(reply.get("incomplete_details")).get("reason")
            finish = {"max_output_tokens": "length", "content_filter": "content_filter"}.get(str(reason), "incomplete")
        messages = (_message_text(item) for item in parts_of(output, "message"))
        thoughts = (_reasoning_text(item) for item in parts_of(output, "reasoning"))
        return Completion(
            finish_reason=finish,
            text="\n\n".join(filter(None, messages)) or None,
            calls=calls,
            reasoning="\n\n".join(filter(None, thoughts)) or None,
            provider_calls=tuple(stored(jsontext.dumps(item)) for item in parts_of(output, "web_search_call")),
            message=jsontext.dumps(output),
        )


def _is_proposal(item: Json) -> bool:
    """Whether an output item is a call for us to run.

    A call of a kind that we never offered counts too, so that the round is refused and not read without it.
    """
    kind = as_text(item.get("type"))
    return kind not in _NOT_PROPOSALS and (not kind or kind.endswith("_call"))


def _read_call(item: Json) -> ProposedCall:
    kind = "function" if item.get("type") == "function_call" else as_text(item.get("type"))
    return ProposedCall(
        call_id=as_text(item.get("call_id")),
        name=as_text(item.get("name")),
        arguments=as_arguments(item.get("arguments")),
        kind=kind,
    )


def _message_text(item: Json) -> str:
    content = item.get("content")
    refusal = text_of(parts_of(content, "refusal"), "refusal")
    return as_text(content) or text_of(parts_of(content, "output_text")) or refusal


def _reasoning_text(item: Json) -> str:
    summary = text_of(parts_of(item.get("summary"), "summary_text"))
    return text_of(parts_of(item.get("content"), "reasoning_text")) or summary


class ResponsesStream:
    """The last event holds the whole response. The events before it only feed the draft."""

    def __init__(self) -> None:
        self.ended = False
        self.finished = False
        self._thinking = False
        self._reply: Json = {}
        self._text: list[str] = []
        self._calls: dict[int | None, tuple[ProposedCall, list[str]]] = {}
        self._size = 0

    def take(self, event: Json) -> None:
        kind = event.get("type")
        index = as_count(event.get("output_index"))
        delta = as_text(event.get("delta")) or ""
        item = as_dict(event.get("item"))
        self._size += len(delta) + len(repr(item))
        check_size(self._size)
        if kind in _ENDS:
            self.ended = self.finished = True
            self._reply = as_dict(event.get("response"))
        elif kind == "response.created":
            self._reply = as_dict(event.get("response")) | {"status": "in_progress"}
        elif kind == "response.output_text.delta":
            self._text.append(delta)
        elif kind == "response.output_item.added" and item.get("type") == "function_call":
            self._calls[index] = _read_call(item), []
        elif kind == "response.output_item.added" and item.get("type") == "reasoning":
            self._thinking = True
        elif kind == "response.function_call_arguments.delta" and index in self._calls:
            self._calls[index][1].append(delta)

    def draft(self) -> Draft:
        calls = (ProposedCall(call.call_id, call.name, joined(parts)) for call, parts in self._calls.values())
        return Draft(joined(self._text), tuple(calls), self._thinking)

    def reply(self) -> Json:
        return self._reply
