"""Steps of Gemini's Interactions API, and the turns that held the same blocks in its first version."""

import re
from typing import Any

from loops.transcripts.readers.parts import ROLES, Parts, listed, mapping, object_text, string
from loops.transcripts.transcript import Call, Message, Result, Role

_SPEAKERS: dict[str, Role] = {"user_input": "user", "model_output": "assistant", "system_input": "system"}
_RAN_AT_GOOGLE = re.compile(
    r"(code_execution|file_search|google_maps|google_search|mcp_server_tool|processing|retrieval|url_context)_(call|result)"
    r"|tool_search_result"
)


def read(entry: dict[str, Any]) -> Message | None:
    kind = string(entry.get("type"))
    role = ROLES.get(string(entry.get("role")))
    blocks = listed(entry.get("content"))
    if kind in _SPEAKERS:
        role = _SPEAKERS[kind]
    elif role is None and _is_own(entry):
        role = "assistant"
        blocks = [entry]
    elif role is None or not any(map(_is_own, blocks)):
        return None
    parts = Parts()
    for block in blocks:
        _add(block, parts)
    message = parts.message(role)
    message.aside = not (parts.text or parts.calls or parts.results) and role == "assistant"
    return message


def _is_own(block: Any) -> bool:
    fields = mapping(block)
    kind = string(fields.get("type"))
    if kind == "function_call":  # A Responses item has a `call_id`, and its arguments are text.
        return "call_id" not in fields and "callId" not in fields and not isinstance(fields.get("arguments"), str)
    if kind == "file_search_call":  # Responses has one too, with its queries.
        return "queries" not in fields and "status" not in fields
    return kind in ("function_result", "thought") or bool(_RAN_AT_GOOGLE.fullmatch(kind))


def _add(block: Any, parts: Parts) -> None:
    kind = mapping(block).get("type")
    if not _is_own(block):
        parts.add_content([block])
    elif kind == "function_call":
        arguments = object_text(block.get("arguments"))
        parts.calls.append(Call(string(block.get("id")) or None, string(block.get("name")), arguments))
    elif kind == "function_result":
        call_id, tool = string(block.get("call_id")) or None, string(block.get("name")) or None
        text = parts.result_text(block.get("result"))
        parts.results.append(Result(call_id, tool, text, block.get("is_error") is True))
    elif kind == "thought":
        parts.add_reasoning(block, listed(block.get("summary")))
    else:
        parts.extras.append(block)
