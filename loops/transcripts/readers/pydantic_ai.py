"""Pydantic AI's message history: requests and responses made of parts."""

from typing import Any

from loops.transcripts.readers.parts import Parts, listed, mapping, string, text_or_json
from loops.transcripts.transcript import Call, Message, Result


def read(entry: dict[str, Any]) -> Message | None:
    if "parts" not in entry:
        return None
    kinds = [string(mapping(part).get("part_kind")) for part in listed(entry["parts"])]
    if entry.get("kind") not in ("request", "response") and not any(kinds):
        return None
    parts = Parts()
    for kind, part in zip(kinds, listed(entry["parts"]), strict=True):
        _add(kind, part, parts)
    if entry.get("kind") == "response" or "text" in kinds or parts.calls:
        return parts.message("assistant")
    return parts.message("system" if set(kinds) == {"system-prompt"} else "user")


def _add(kind: str, part: Any, parts: Parts) -> None:
    fields = mapping(part)
    content, tool = fields.get("content"), string(fields.get("tool_name"))
    call_id = string(fields.get("tool_call_id")) or None
    needs_id = fields.get("tool_call_id") is not None  # Early versions left it null where the provider gave none.
    if kind == "tool-call":
        arguments = "{}" if fields.get("args") in (None, "") else text_or_json(fields["args"])
        parts.calls.append(Call(call_id, tool, arguments, needs_id))
    elif kind == "tool-return" or (kind == "retry-prompt" and tool):
        failed = kind == "retry-prompt" or fields.get("outcome") in ("failed", "denied")
        parts.results.append(Result(call_id, tool or None, parts.result_text(content), failed, needs_id))
    elif kind == "retry-prompt":
        parts.text.append(text_or_json(content))
    elif kind == "thinking":
        parts.add_reasoning(part, content)
    elif kind in ("text", "user-prompt", "system-prompt"):
        parts.add_content(content)
    else:
        parts.extras.append(part)
