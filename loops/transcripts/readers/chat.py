"""Chat Completions, with legacy functions, and as tau2, SWE-agent, Ollama and the JavaScript SDKs spell it."""

from typing import Any

from loops.transcripts.readers.parts import ROLES, Parts, argument_text, first, is_text_part, listed, mapping, string
from loops.transcripts.transcript import Call, Message, Result, Role

_CAMEL_KEYS = frozenset({"toolCalls", "functionCall", "toolCallId"})
_CALL_KEYS = frozenset({"tool_calls", "function_call", "tool_messages", "tool_call_id", "tool_call_ids"}) | _CAMEL_KEYS
KEYS = _CALL_KEYS | {"content", "refusal", "audio", "reasoning_content", "reasoning", "thinking"}


def read(entry: dict[str, Any]) -> Message | None:
    role = ROLES.get(string(entry.get("role")))
    if role is None or ("content" not in entry and KEYS.isdisjoint(entry) and entry.keys() - {"role", "name", "id"}):
        return None
    message = _read_results(entry) if role == "tool" else _read_speech(entry, role)
    if not _CAMEL_KEYS.isdisjoint(entry) or "tool_call_ids" in entry:
        message.misread_before = bool(message.calls or message.results)
    return message


def read_plain(entry: dict[str, Any]) -> Message | None:
    """The commonest entries, read as `read` would but sooner. None for any other."""
    named, text = entry.get("role"), entry.get("content")
    if type(text) is not str:
        return None
    if len(entry) == 2 and named in ("user", "system", "assistant"):
        faults = ("missing_reasoning",) if named == "assistant" else ()
        return Message(named, text, named_role=named, wire_faults=faults)
    if len(entry) == 3 and named == "tool" and type(call_id := entry.get("tool_call_id")) is str:
        return Message("tool", results=(Result(call_id or None, None, text),), named_role=named)
    return None


def _read_speech(entry: dict[str, Any], role: Role) -> Message:
    parts = Parts()
    parts.add_content(entry.get("content"))
    if refusal := entry.get("refusal"):
        parts.add_content(refusal)
    if reasoning := entry.get("reasoning_content") or entry.get("reasoning") or entry.get("thinking"):
        parts.add_reasoning(entry, reasoning)
    if audio := entry.get("audio"):
        parts.extras.append(audio)
    parts.calls = read_calls(entry)
    message = parts.message(role)
    if role == "assistant":
        message.wire_faults = _assistant_faults(entry, parts)
    return message


def read_calls(fields: dict[str, Any]) -> list[Call]:
    calls = [read_call(call) for call in listed(fields.get("tool_calls") or fields.get("toolCalls") or None)]
    if legacy := mapping(fields.get("function_call") or fields.get("functionCall")):
        call = Call(None, string(legacy.get("name")), argument_text(legacy.get("arguments")), needs_id=False)
        # Some gateways give the first call in both spellings.
        if not any((other.tool, other.arguments) == (call.tool, call.arguments) for other in calls):
            calls.append(call)
    if calls and (fields.get("reasoning_details") or fields.get("extra_content")):
        calls[0].signed = True  # OpenRouter carries the signature beside the calls, and Google sometimes does.
    return calls


def read_call(call: Any) -> Call:
    if not isinstance(call, dict):
        return Call(None, "", argument_text(call))
    call_id = string(call.get("id") or call.get("toolCallId")) or None
    if custom := mapping(call.get("custom")):
        return Call(call_id, string(custom.get("name")), argument_text(custom.get("input")), free_form=True)
    if not (function := mapping(call.get("function"))):
        name = string(first(call, "name", "toolName", "function"))
        return Call(call_id, name, argument_text(first(call, "arguments", "args", "input")), quirks=("flat",))
    arguments = function.get("arguments", function.get("args"))
    made = Call(call_id, string(function.get("name")), argument_text(arguments))
    if not call.get("type"):
        made.quirks = ("no_type",)
    if isinstance(arguments, dict):
        made.quirks += ("object_arguments",)
    if "extra_content" in call or "provider_specific_fields" in call:
        holder = mapping(call.get("extra_content")).get("google") or call.get("provider_specific_fields")
        made.signed = bool(mapping(holder).get("thought_signature"))
    return made


def _read_results(entry: dict[str, Any]) -> Message:
    parts = Parts()
    answers = [mapping(answer) for answer in listed(entry.get("tool_messages"))] or [entry]
    if ids := listed(entry.get("tool_call_ids")):  # SWE-agent gives one observation for all the calls of a step.
        answers = [{**entry, "tool_call_id": call_id} for call_id in ids]
    parts.results = [_result(answer, parts) for answer in answers]
    message = parts.message("tool")
    if not all(map(_is_sendable_result, answers)):
        message.wire_faults = ("non_string_result",)
    if "tool_name" in entry and "tool_call_id" not in entry:
        message.quirks = ("by_tool_name",)
    return message


def _result(entry: dict[str, Any], parts: Parts) -> Result:
    legacy = entry.get("role") == "function"
    return Result(
        None if legacy else string(entry.get("tool_call_id") or entry.get("toolCallId") or entry.get("id")) or None,
        string(entry.get("name") or entry.get("tool_name") or entry.get("toolName")) or None,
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
