"""Gemini contents, in camelCase or snake_case, and the Google ADK events that wrap them."""

from typing import Any

from loops.core import jsontext
from loops.transcripts.readers.parts import ROLES, Parts, first, is_inert, listed, mapping, string, text_or_json
from loops.transcripts.transcript import Call, Message, Result, Role

_OWN_KEYS = frozenset({"text", "functionCall", "function_call", "functionResponse", "function_response"})
_RAN_AT_GOOGLE = ("toolCall", "tool_call", "toolResponse", "tool_response")


def read(entry: dict[str, Any]) -> Message | None:
    content = entry if "parts" in entry or "role" in entry else mapping(entry.get("content"))
    if content.get("parts") is None:
        is_event = "author" in entry and ("invocation_id" in entry or "invocationId" in entry)
        return Message("other", extras=(entry,), aside=True) if is_event else None
    if "role" not in content and not any(map(_is_own, listed(content["parts"]))):
        return None
    parts = Parts()
    for part in listed(content["parts"]):
        _add(part, parts)
    if content is entry and not isinstance(entry.get("content"), str):
        parts.note_others({"content": entry.get("content")})
    default_role: Role = "assistant" if parts.calls else "user"
    message = parts.message(ROLES.get(string(content.get("role")), default_role))
    responses = (_response(part).get("response") for part in listed(content["parts"]))
    if any(response is not None and not isinstance(response, dict) for response in responses):
        message.quirks = ("object_wanted",)
    if content is not entry:  # Each event is a reply of its own.
        message.reply_id = string(entry.get("id")) or None
    return message


def _is_own(part: Any) -> bool:
    return isinstance(part, str) or not _OWN_KEYS.isdisjoint(mapping(part)) or (bool(mapping(part)) and is_inert(part))


def _response(part: Any) -> dict[str, Any]:
    return mapping(first(mapping(part), "functionResponse", "function_response"))


def _add(part: Any, parts: Parts) -> None:
    fields = mapping(part)
    text = part if isinstance(part, str) else fields.get("text")
    if call := mapping(fields.get("functionCall") or fields.get("function_call")):
        arguments = "{}" if call.get("args") is None else jsontext.dumps(call["args"])
        call_id = string(call.get("id")) or None
        signed = bool(first(fields, "thoughtSignature", "thought_signature"))
        parts.calls.append(Call(call_id, string(call.get("name")), arguments, needs_id=False, signed=signed))
    elif result := _response(part):
        call_id, tool = string(result.get("id")) or None, string(result.get("name")) or None
        response = result.get("response")
        failed = bool(mapping(response).get("error"))
        goes_on = first(result, "willContinue", "will_continue") is True
        parts.results.append(Result(call_id, tool, text_or_json(response), failed, needs_id=False, is_partial=goes_on))
        parts.extras.extend(listed(result.get("parts")))
    elif any(first(mapping(fields.get(key)), "toolType", "tool_type") for key in _RAN_AT_GOOGLE):
        parts.extras.append(part)
    elif not isinstance(text, str):
        parts.add_other(part)
    else:
        parts.note_others(fields, "text")
    if text and isinstance(text, str):
        if fields.get("thought"):
            parts.reasoning.append(text)
        else:
            parts.text.append(text)
