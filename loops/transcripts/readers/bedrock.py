"""Amazon Bedrock's Converse API, whose blocks are named by their one key. Strands Agents keeps the same shape."""

from typing import Any

from loops.core import jsontext
from loops.transcripts.readers.parts import ROLES, Parts, listed, mapping, string, text_or_json
from loops.transcripts.transcript import Call, Message, Result

_OWN_KEYS = frozenset({"text", "toolUse", "toolResult", "reasoningContent"})


def read(entry: dict[str, Any]) -> Message | None:
    role, blocks = ROLES.get(string(entry.get("role"))), entry.get("content")
    if role is None or not isinstance(blocks, list) or entry.get("tool_calls") or entry.get("tool_call_id"):
        return None
    if not any(isinstance(block, dict) and "type" not in block and not _OWN_KEYS.isdisjoint(block) for block in blocks):
        return None
    parts = Parts()
    for block in blocks:
        _add(block, parts)
    return parts.message(role)


def _add(block: Any, parts: Parts) -> None:
    fields = mapping(block)
    use, result = mapping(fields.get("toolUse")), mapping(fields.get("toolResult"))
    if use and use.get("type") != "server_tool_use":
        arguments = jsontext.dumps(use.get("input"))
        parts.calls.append(Call(string(use.get("toolUseId")) or None, string(use.get("name")), arguments))
    elif result and not result.get("type"):  # Only the result of a tool that Bedrock ran has a type.
        call_id, text = string(result.get("toolUseId")) or None, _text(result.get("content"), parts)
        parts.results.append(Result(call_id, None, text, result.get("status") == "error"))
    elif use or result:
        parts.extras.append(block)
    elif fields.get("reasoningContent") is not None:
        reasoning = fields["reasoningContent"]
        parts.add_reasoning(reasoning, mapping(mapping(reasoning).get("reasoningText")).get("text"))
    elif isinstance(fields.get("text"), str):
        parts.text.append(fields["text"])
        parts.note_others(fields, "text")
    else:
        parts.add_content([block])


def _text(content: Any, parts: Parts) -> str:
    pieces = []
    for block in listed(content):
        fields = mapping(block)
        if "text" in fields:
            pieces.append(text_or_json(fields["text"]))
        elif "json" in fields:
            pieces.append(text_or_json(fields["json"]))
        else:
            parts.extras.append(block)
    return "".join(pieces) if pieces else text_or_json(content)
