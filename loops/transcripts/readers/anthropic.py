"""Anthropic's Messages API."""

from typing import Any

from loops.core import jsontext
from loops.transcripts.readers.parts import ROLES, Parts, listed, mapping, string
from loops.transcripts.transcript import Call, Message, Quirk, Result, Role

_OWN_BLOCKS = ("tool_use", "tool_result", "server_tool_use", "mcp_tool_use", "redacted_thinking")


def read(entry: dict[str, Any]) -> Message | None:
    role = ROLES.get(string(entry.get("role")))
    if role is None or entry.get("tool_calls") or entry.get("tool_call_id"):
        return None
    blocks = map(mapping, listed(entry.get("content")))
    has_own_block = any(block.get("type") in _OWN_BLOCKS or "signature" in block for block in blocks)
    is_response = entry.get("type") == "message" and "stop_reason" in entry
    if has_own_block or is_response:
        return read_blocks(role, entry.get("content"))
    return None


def read_blocks(role: Role, content: Any) -> Message:
    parts = Parts()
    quirks: set[Quirk] = set()
    for position, block in enumerate(listed(content)):
        kind = mapping(block).get("type")
        if kind == "tool_use":
            parts.calls.append(read_tool_use(block))
        elif kind == "tool_result":
            if position > len(parts.results):
                quirks.add("text_before_result")
            if not isinstance(block.get("content"), (str, list, type(None))):
                quirks.add("object_result")
            parts.results.append(read_tool_result(block, parts))
        else:
            parts.add_content([block])
    message = parts.message(role)
    message.quirks = tuple(quirks)
    return message


def read_tool_use(block: dict[str, Any]) -> Call:
    given = block.get("input")
    # A streamed input keeps the text that it came as.
    arguments = getattr(given, "text", None) or jsontext.dumps(given)
    call = Call(string(block.get("id")) or None, string(block.get("name")), arguments)
    call.built_in = bool(block.get("toolset_name"))
    return call


def read_tool_result(block: dict[str, Any], parts: Parts) -> Result:
    text = "" if block.get("content") is None else parts.result_text(block["content"])
    failed = block.get("is_error") is True or block.get("status") == "failed"
    call_id = string(block.get("tool_use_id")) or None
    return Result(call_id, None, text, failed, is_partial=block.get("status") == "running")
