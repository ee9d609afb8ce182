"""Chat Completions, with legacy functions and tau2's flat calls."""

from typing import Any

from loops.transcripts.readers.parts import ROLES, Parts, argument_text, is_text_part, listed, mapping, string
from loops.transcripts.transcript import Call, Message, Result


def read(entry: dict[str, Any]) -> Message | None:
    role = ROLES.get(string(entry.get("role")))
    if role is None:
        return None
    parts = Parts()
    if role == "tool":
        answers = [mapping(answer) for answer in listed(entry.get("tool_messages"))] or [entry]
        parts.results = [_result(answer, parts) for answer in answers]
        message = parts.message(role)
        if not all(map(_is_sendable_result, answers)):
            message.wire_faults = ("non_string_result",)
        return message
    parts.add_content(entry.get("content"))
    if refusal := entry.get("refusal"):
        parts.add_content(refusal)
    if reasoning := entry.get("reasoning_content") or entry.get("reasoning"):
        parts.add_reasoning(entry, reasoning)
    if audio := entry.get("audio"):
        parts.extras.append(audio)
    parts.calls = read_calls(entry)
    message = parts.message(role)
    if role == "assistant":
        message.wire_faults = _assistant_faults(entry, parts)
    return message


def read_calls(fields: dict[str, Any]) -> list[Call]:
    calls = [_call(call) for call in listed(fields.get("tool_calls"))]
    if legacy := mapping(fields.get("function_call")):
        call = Call(None, string(legacy.get("name")), argument_text(legacy.get("arguments")), needs_id=False)
        # Some gateways give the first call in both spellings.
        if not any((other.tool, other.arguments) == (call.tool, call.arguments) for other in calls):
            calls.append(call)
    return calls


def _call(call: Any) -> Call:
    if not isinstance(call, dict):
        return Call(None, "", argument_text(call))
    call_id = string(call.get("id")) or None
    if custom := mapping(call.get("custom")):
        return Call(call_id, string(custom.get("name")), argument_text(custom.get("input")), free_form=True)
    function = mapping(call.get("function")) or call
    return Call(call_id, string(function.get("name")), argument_text(function.get("arguments", function.get("args"))))


def _result(entry: dict[str, Any], parts: Parts) -> Result:
    legacy = entry.get("role") == "function"
    return Result(
        None if legacy else string(entry.get("tool_call_id") or entry.get("id")) or None,
        string(entry.get("name") or entry.get("tool_name")) or None,
        parts.result_text(entry.get("content")),
        is_error=entry.get("error") is True,
        needs_id=not legacy,
    )


def _is_sendable_result(entry: dict[str, Any]) -> bool:
    content = entry.get("content")
    if isinstance(content, list):
        return bool(content) and all(map(is_text_part, content))
    return isinstance(content, str) or (content is None and entry.get("role") == "function")


def _assistant_faults(entry: dict[str, Any], parts: Parts) -> tuple[str, ...]:
    faults: tuple[str, ...] = () if "reasoning_content" in entry else ("missing_reasoning",)
    if not (parts.calls or parts.text or parts.extras or entry.get("content")):
        faults += ("empty_assistant",)
    if entry.get("tool_calls") == []:
        faults += ("empty_tool_calls",)
    return faults
