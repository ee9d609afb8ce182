"""Codex's rollouts: Responses items, each wrapped in a line with its time, among lines of bookkeeping."""

from typing import Any

from loops.transcripts.readers import responses
from loops.transcripts.readers.facts import usage_of
from loops.transcripts.readers.parts import mapping, named, string
from loops.transcripts.transcript import Message
from loops.transcripts.unread import may_hold_a_call


def read(entry: dict[str, Any]) -> Message | None:
    kind, payload = entry.get("type"), entry.get("payload")
    if entry.get("record_type") == "state":
        return Message("other", aside=True)
    if not isinstance(payload, dict) or not isinstance(kind, str):
        return None
    if kind == "response_item" and payload.get("type") != "ghost_snapshot":
        unknown = Message("other", extras=(payload,), unread=(named("an item", payload),), aside=True)
        return responses.read(payload) or unknown
    if kind == "session_meta":
        instructions = string(mapping(payload.get("base_instructions")).get("text") or payload.get("instructions"))
        return Message("other", instructions=instructions, aside=True)
    if kind == "turn_context":
        return Message("other", model=string(payload.get("model")), aside=True)
    if kind == "event_msg":  # These repeat the items, and add only the usage.
        return Message("other", usage=usage_of(mapping(payload.get("info")).get("last_token_usage")), aside=True)
    if kind in ("compacted", "response_item") or ("timestamp" in entry and not may_hold_a_call(payload)):
        return Message("other", extras=(entry,), aside=True)
    return None
