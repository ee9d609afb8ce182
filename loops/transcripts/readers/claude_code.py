"""Claude Code's session logs and stream-json output: Anthropic messages among lines of bookkeeping."""

from typing import Any

from loops.transcripts.readers.anthropic import read_blocks
from loops.transcripts.readers.facts import note_reply
from loops.transcripts.readers.parts import mapping, named, string
from loops.transcripts.transcript import UNNAMED_CHAIN, Message
from loops.transcripts.unread import may_hold_a_call, unread_keys

_LINE_KEYS = frozenset({"sessionId", "uuid", "leafUuid", "isSnapshotUpdate"})
_MESSAGE_KEYS = frozenset({"id", "type", "role", "model", "content", "stop_reason", "stop_sequence", "usage"})


def read(entry: dict[str, Any]) -> Message | None:
    kind, inner = entry.get("type"), entry.get("message")
    if kind in ("user", "assistant") and isinstance(inner, dict) and "parts" not in inner:
        message = read_blocks(kind, inner.get("content"))
        if not inner.keys() <= _MESSAGE_KEYS:
            message.unread += unread_keys(inner, _MESSAGE_KEYS, (message,))
        message.reply_id = string(inner.get("id")) or None
        note_reply(message, inner)
        if entry.get("isSidechain") is True or entry.get("parent_tool_use_id"):
            message.thread = string(entry.get("agentId") or entry.get("parent_tool_use_id")) or UNNAMED_CHAIN
            message.sub_agent = "Side chain" if message.thread == UNNAMED_CHAIN else ""
            message.line_id, message.parent_line_id = string(entry.get("uuid")), string(entry.get("parentUuid"))
        if len(message.results) == 1:
            message.results[0].run_id = string(mapping(entry.get("toolUseResult")).get("agentId"))
        return message
    if kind and "role" not in entry and (kind == "summary" or not _LINE_KEYS.isdisjoint(entry)):
        # Other programs' logs have such keys too. A progress line repeats what a sub-agent's own log holds.
        is_strange = kind not in ("progress", "stream_event") and may_hold_a_call(entry)
        return Message("other", extras=(entry,), unread=(named("an entry", entry),) if is_strange else (), aside=True)
    return None
