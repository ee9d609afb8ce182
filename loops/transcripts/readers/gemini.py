"""Gemini contents, in camelCase or snake_case, and the Google ADK events that wrap them."""

from typing import Any

from loops.core import jsontext
from loops.transcripts.readers.parts import ROLES, Parts, listed, mapping, string, text_or_json
from loops.transcripts.transcript import Call, Message, Result


def read(entry: dict[str, Any]) -> Message | None:
    content = entry if "parts" in entry or "role" in entry else mapping(entry.get("content"))
    if content.get("parts") is None:
        return None
    parts = Parts()
    for part in listed(content["parts"]):
        _add(part, parts)
    return parts.message(ROLES.get(string(content.get("role")), "assistant" if parts.calls else "user"))


def _add(part: Any, parts: Parts) -> None:
    fields = mapping(part)
    text = part if isinstance(part, str) else fields.get("text")
    if call := mapping(fields.get("functionCall") or fields.get("function_call")):
        arguments = "{}" if call.get("args") is None else jsontext.dumps(call["args"])
        parts.calls.append(Call(string(call.get("id")) or None, string(call.get("name")), arguments, needs_id=False))
    elif result := mapping(fields.get("functionResponse") or fields.get("function_response")):
        call_id, tool = string(result.get("id")) or None, string(result.get("name")) or None
        response = result.get("response")
        failed = bool(mapping(response).get("error"))
        parts.results.append(Result(call_id, tool, text_or_json(response), failed, needs_id=False))
        parts.extras.extend(listed(result.get("parts")))
    elif not isinstance(text, str):
        parts.extras.append(part)
        return
    if text and isinstance(text, str):
        (parts.reasoning if fields.get("thought") else parts.text).append(text)
