"""Messages as OpenTelemetry's GenAI conventions write them: a role and typed parts."""

from typing import Any

from loops.transcripts.readers.parts import ROLES, Parts, first, listed, mapping, object_text, string, text_or_json
from loops.transcripts.transcript import Call, Message, Result


def read(entry: dict[str, Any]) -> Message | None:
    role, pieces = ROLES.get(string(entry.get("role"))), listed(entry.get("parts"))
    if role is None or not any(_is_own(mapping(piece)) for piece in pieces):
        return None
    parts = Parts()
    for piece in pieces:
        _add(piece, parts)
    return parts.message(role)


def _is_own(part: dict[str, Any]) -> bool:
    return part.get("type") in ("tool_call", "tool_call_response") or ("type" in part and "content" in part)


def _add(piece: Any, parts: Parts) -> None:
    fields = mapping(piece)
    kind = fields.get("type")
    call_id = string(fields.get("id")) or None
    tool = string(fields.get("name"))
    if fields.get("builtin") is True:
        parts.extras.append(piece)
    elif kind == "tool_call":
        # Without content capture, some libraries keep a call's name and id and leave its arguments out.
        arguments = object_text(fields["arguments"] or None) if "arguments" in fields else ""
        parts.calls.append(Call(call_id, tool, arguments, needs_id=False, free_form=not arguments))
    elif kind == "tool_call_response":
        response = first(fields, "response", "result")
        text = "" if response is None else parts.result_text(response)
        parts.results.append(Result(call_id, tool or None, text, needs_id=False))
    elif kind == "text" and "content" in fields:
        parts.text.append(text_or_json(fields["content"]))
    elif kind in ("reasoning", "thinking"):
        parts.add_reasoning(piece, fields.get("content", ""))
    else:
        parts.add_content([piece])
