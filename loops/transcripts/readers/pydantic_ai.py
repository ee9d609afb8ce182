"""Pydantic AI's message history: requests and responses made of parts."""

from typing import Any

from loops.transcripts.readers.facts import moment
from loops.transcripts.readers.parts import Parts, listed, mapping, string, text_or_json
from loops.transcripts.transcript import Call, Message, Result

_UNFINISHED = ("retried", "interrupted", "skipped")
_INERT = ("builtin-tool-", "instruction", "capability", "tool-availability", "model-settings", "compaction", "file")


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
        message = parts.message("assistant")
        message.started_at = moment(entry.get("request_timestamp"))
        return message
    message = parts.message("system" if set(kinds) == {"system-prompt"} else "user")
    fields = [mapping(part) for part in listed(entry["parts"])]
    message.at = moment(fields[-1].get("timestamp")) if fields else None
    message.misread_before = any(part.get("outcome") in _UNFINISHED for part in fields)
    message.instructions = string(entry.get("instructions"))
    return message


def _add(kind: str, part: Any, parts: Parts) -> None:
    fields = mapping(part)
    content, tool = fields.get("content"), string(fields.get("tool_name"))
    call_id = string(fields.get("tool_call_id")) or None
    needs_id = fields.get("tool_call_id") is not None  # Early versions left it null where the provider gave none.
    if kind == "tool-call":
        arguments = "{}" if fields.get("args") in (None, "") else text_or_json(fields["args"])
        parts.calls.append(Call(call_id, tool, arguments, needs_id))
    elif kind == "tool-return" or (kind == "retry-prompt" and tool):
        failed = kind == "retry-prompt" or fields.get("outcome") not in (None, "success")
        text, at = parts.result_text(content), moment(fields.get("timestamp"))
        parts.results.append(Result(call_id, tool or None, text, failed, needs_id, at=at))
    elif kind in ("retry-prompt", "retry-feedback"):
        parts.text.append(text_or_json(content))
    elif kind == "thinking":
        parts.add_reasoning(part, content)
    elif kind in ("text", "user-prompt", "system-prompt", "speech"):
        for piece in listed(fields.get("transcript") if kind == "speech" else content):
            if isinstance(piece, str):
                parts.text.append(piece)
            else:
                parts.extras.append(piece)
    elif kind.startswith(_INERT):
        parts.extras.append(part)
    else:
        parts.add_other(part)
