"""LangChain messages: flat, as `{type, data}`, or as serialised constructors."""

from typing import Any

from loops.core import jsontext
from loops.transcripts.readers.anthropic import read_tool_result, read_tool_use
from loops.transcripts.readers.chat import read_calls
from loops.transcripts.readers.facts import note_reply, usage_of
from loops.transcripts.readers.parts import ROLES, Parts, argument_text, listed, mapping, string
from loops.transcripts.transcript import Call, Message, Result

KEYS = frozenset(
    {
        "kwargs",
        "data",
        "content",
        "tool_calls",
        "invalid_tool_calls",
        "tool_call_chunks",
        "additional_kwargs",
        "artifact",
    }
)


def read(entry: dict[str, Any]) -> Message | None:
    if entry.get("type") == "constructor":
        class_path = listed(entry.get("id"))
        kind = string(class_path[-1]) if class_path else ""
        fields = mapping(entry.get("kwargs"))
    else:
        kind, fields = string(entry.get("type")), mapping(entry.get("data")) or entry
        if "content" not in fields and "tool_calls" not in fields:
            return None
    kind = kind.removesuffix("Chunk").removesuffix("Message").lower()
    role = ROLES.get(string(fields.get("role")) if kind == "chat" else kind)
    if role is None or ("role" in entry and "additional_kwargs" not in entry):
        return None
    parts = Parts()
    if role == "tool":
        call_id, tool = string(fields.get("tool_call_id")) or None, string(fields.get("name")) or None
        text = parts.result_text(fields.get("content"))
        failed = fields.get("status") == "error"
        parts.results.append(Result(call_id, tool, text, failed, needs_id=kind != "function"))
        parts.extras.extend(listed(fields.get("artifact")))
    else:
        _add_speech(fields, parts)
    if fields is not entry:
        parts.note_others(fields, *KEYS)
    message = parts.message(role)
    if role == "assistant":
        note_reply(message, mapping(fields.get("response_metadata")))
        message.usage = usage_of(fields.get("usage_metadata")) or message.usage
    return message


def _add_speech(fields: dict[str, Any], parts: Parts) -> None:
    provider_fields = mapping(fields.get("additional_kwargs"))
    spelled_again = read_calls(provider_fields, parts.unread)
    parts.note_others(provider_fields, "tool_calls", "function_call", "reasoning_content", "tool_outputs")
    for block in listed(fields.get("content")):
        kind = mapping(block).get("type")
        if kind == "tool_use":
            spelled_again.append(read_tool_use(block))
        elif kind == "tool_result":
            parts.results.append(read_tool_result(block, parts))
        elif kind == "tool_call":
            spelled_again.append(_call(block))
        elif kind == "function_call":
            call_id, tool = string(block.get("call_id")) or None, string(block.get("name"))
            spelled_again.append(Call(call_id, tool, argument_text(block.get("arguments"))))
        else:
            parts.add_content([block])
    if reasoning := provider_fields.get("reasoning_content"):
        parts.add_reasoning(provider_fields, reasoning)
    parts.calls = [_call(mapping(call)) for call in listed(fields.get("tool_calls"))]
    parts.calls += [_call(mapping(call), parsed=False) for call in listed(fields.get("invalid_tool_calls"))]
    if not parts.calls:  # A chunk may not have been parsed yet.
        parts.calls = [_call(mapping(call), parsed=False) for call in listed(fields.get("tool_call_chunks"))]
    # The provider's own spelling of a call often stands beside LangChain's.
    ids, tools = {call.call_id for call in parts.calls}, {call.tool for call in parts.calls}
    for call in spelled_again:
        is_copy = call.call_id in ids if call.call_id else call.tool in tools
        if not is_copy:
            parts.calls.append(call)


def _call(call: dict[str, Any], parsed: bool = True) -> Call:
    arguments = jsontext.dumps(call.get("args")) if parsed else argument_text(call.get("args"))
    return Call(string(call.get("id")) or None, string(call.get("name")), arguments)
