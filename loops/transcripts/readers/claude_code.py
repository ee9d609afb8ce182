"""Claude Code's session logs and stream-json output: Anthropic messages among lines of bookkeeping."""

from typing import Any

from loops.transcripts.readers.anthropic import read_blocks
from loops.transcripts.readers.parts import string
from loops.transcripts.transcript import Message


def read(entry: dict[str, Any]) -> Message | None:
    kind, inner = entry.get("type"), entry.get("message")
    if kind in ("user", "assistant") and isinstance(inner, dict):
        message = read_blocks(kind, inner.get("content"))
        message.reply_id = string(inner.get("id")) or None
        if entry.get("isSidechain") is True or entry.get("parent_tool_use_id"):
            message.thread = string(entry.get("agentId") or entry.get("parent_tool_use_id")) or "side"
        return message
    if kind and "role" not in entry and ("sessionId" in entry or "uuid" in entry):
        return Message("other", extras=(entry,), aside=True)
    return None
