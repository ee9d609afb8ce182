"""Anthropic's Messages API."""

from typing import Any

from loops.core import jsontext
from loops.transcripts.readers.parts import ROLES, Parts, listed, mapping, string
from loops.transcripts.transcript import Call, Message, Result, Role

_OWN_BLOCKS = ("tool_use", "tool_result", "server_tool_use", "mcp_tool_use", "redacted_thinking")


def read(entry: dict[str, Any]) -> Message | None:
    role = ROLES.get(string(entry.get("role")))
    if role is None or entry.get("tool_calls") or entry.get("tool_call_id"):
        return None
    blocks = map(mapping, listed(entry.get("content")))
    if any(block.get("type") in _OWN_BLOCKS or "signature" in block for block in blocks) or (
        entry.get("type") == "message" and "stop_reason" in entry
    ):
        return read_blocks(role, entry.get("content"))
    return None


def read_blocks(role: Role, content: Any) -> Message:
    parts = Parts()
    for block in listed(content):
        kind = mapping(block).get("type")
        if kind == "tool_use":
            parts.calls.append(read_tool_use(block))
        elif kind == "tool_result":
            text = "" if block.get("content") is None else parts.result_text(block["content"])
            call_id = string(block.get("tool_use_id")) or None
            parts.results.append(Result(call_id, None, text, block.get("is_error") is True))
        else:
            parts.add_content([block])
    return parts.message(role)


def read_tool_use(block: dict[str, Any]) -> Call:
    return Call(string(block.get("id")) or None, string(block.get("name")), jsontext.dumps(block.get("input")))
