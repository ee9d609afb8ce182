"""The parts of a Chat Completions reply, which a stream's fragments share."""

from typing import Any

from loops.core.completion import ProposedCall
from loops.providers.shapes import Json, as_arguments, as_dict, as_list, as_text, parts_of, text_of


def first_choice(reply: Json) -> Json:
    return as_dict(next(iter(as_list(reply.get("choices"))), None))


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
