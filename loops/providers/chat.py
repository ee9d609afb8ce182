"""The Chat Completions format."""

from collections.abc import Sequence
from typing import Any

from loops.core import jsontext
from loops.core.completion import AssistantTurn, Completion, Failure, ProposedCall, ToolSpec, Usage
from loops.providers.common import advertised, read_usage, replayed_arguments
from loops.providers.model import Model
from loops.providers.shapes import (
    Json,
    as_arguments,
    as_dict,
    as_list,
    as_text,
    parts_of,
    stored,
    text_of,
    without_none,
)

HISTORY_FIELD = "messages"
_GAVE_UP = ("insufficient_system_resource", "aborted", "error")


def settings(model: Model, tools: Sequence[ToolSpec], user_key: str) -> Json:
    rules = model.rules
    fields = {
        "model": model.name,
        "thinking": {"type": "enabled" if model.thinking else "disabled"} if rules.thinking_switch else None,
        "reasoning_effort": model.reasoning_effort,
        rules.max_tokens_field: model.max_tokens,
        "stream": model.stream or None,
        "stream_options": {"include_usage": True} if model.stream and rules.asks_stream_usage else None,
        "user_id": user_key if rules.names_user and user_key else None,
        "tools": [{"type": "function", "function": advertised(model, spec)} for spec in tools] or None,
    }
    return without_none(fields)


def named_choice(name: str) -> Json:
    return {"type": "function", "function": {"name": name}}


def assistant_entries(model: Model, turn: AssistantTurn) -> list[Json]:
    original = as_dict(stored(turn.message)) if model.rules.echoed else {}
    message = {"role": "assistant", "content": turn.text or "", **_echoed(model, original)}
    if model.rules.thinking_switch and (model.thinking or turn.reasoning is not None):
        message["reasoning_content"] = turn.reasoning or ""
    if turn.calls:
        originals = dict(enumerate(as_list(original.get("tool_calls"))))
        message["tool_calls"] = [
            {
                "id": call.wire_id,
                "type": "function",
                "function": {"name": call.name, "arguments": replayed_arguments(model, call)},
                **_echoed(model, as_dict(originals.get(position))),
            }
            for position, call in enumerate(turn.calls)
        ]
    return [message, *({"role": "tool", "tool_call_id": call.wire_id, "content": call.result} for call in turn.calls)]


def _echoed(model: Model, original: Json) -> Json:
    return {name: original[name] for name in model.rules.echoed if original.get(name)}


def usage(reply: Json) -> Usage:
    return read_usage(reply.get("usage"), "prompt_tokens", "completion_tokens")


def first_choice(reply: Json) -> Json:
    return as_dict(next(iter(as_list(reply.get("choices"))), None))


def read(reply: Json) -> Completion | Failure:
    choice = first_choice(reply)
    finish, message = as_text(choice.get("finish_reason")), choice.get("message")
    if not finish:
        return Failure("The reply ended without a finish reason.", possibly_billed=bool(choice))
    if finish in _GAVE_UP:
        return Failure(f"The provider gave up on the reply ({finish}).")
    if not isinstance(message, dict) and finish != "content_filter":
        return Failure("The reply holds no message.")
    message = as_dict(message)
    text, reasoning = said(message)
    calls = tuple(map(read_call, listed_calls(message)))
    return Completion(finish, text, calls, reasoning, message=jsontext.dumps(message))


def said(message: Json) -> tuple[str | None, str | None]:
    """The text and the reasoning of a message, or of a fragment of one."""
    content = message.get("content")
    text, reasoning = as_text(content), as_text(message.get("reasoning_content"))
    if isinstance(content, list):
        text = text_of(parts_of(content, "text"))
        thoughts = (text_of(parts_of(part.get("thinking"), "text")) for part in parts_of(content, "thinking"))
        reasoning = "".join(thoughts) or reasoning
    refusal, other_reasoning = as_text(message.get("refusal")), as_text(message.get("reasoning"))
    return text or refusal or text, reasoning or other_reasoning or reasoning  # An empty text is not an absent one.


def listed_calls(message: Json) -> list[Any]:
    """Anything but a list stands for one malformed call, lest the text beside it pass for a final answer."""
    calls = message.get("tool_calls") or []
    return calls if isinstance(calls, list) else [None]


def read_call(call: Any) -> ProposedCall:
    call = as_dict(call)
    function = as_dict(call.get("function"))
    name, arguments = as_text(function.get("name")), as_arguments(function.get("arguments"))
    as_object = isinstance(function.get("arguments"), dict)
    return ProposedCall(as_text(call.get("id")), name, arguments, as_text(call.get("type")), as_object)
