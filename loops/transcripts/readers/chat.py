"""Chat Completions, with legacy functions, and as tau2, SWE-agent, Ollama and the JavaScript SDKs spell it."""

from typing import Any

from loops.transcripts.readers.parts import (
    ROLES,
    Parts,
    argument_text,
    decoded,
    first,
    is_text_part,
    listed,
    mapping,
    string,
)
from loops.transcripts.transcript import Call, Message, Quirk, Result, Role

_CAMEL_KEYS = frozenset({"toolCalls", "functionCall", "toolCallId"})
_CALL_KEYS = frozenset({"tool_calls", "toolCalls", "function_call", "functionCall"})
_RESULT_KEYS = frozenset({"tool_messages", "tool_responses", "tool_call_id", "toolCallId", "tool_call_ids"})
KEYS = _CALL_KEYS | _RESULT_KEYS | {"content", "refusal", "audio", "reasoning_content", "reasoning", "thinking"}


def read(entry: dict[str, Any]) -> Message | None:
    role = ROLES.get(string(entry.get("role")))
    if role is None or ("content" not in entry and KEYS.isdisjoint(entry) and entry.keys() - {"role", "name", "id"}):
        return None
    message = _read_results(entry) if role == "tool" else _read_speech(entry, role)
    misplaced = _CALL_KEYS if role == "tool" else _RESULT_KEYS
    if not misplaced.isdisjoint(entry):
        message.unread += tuple(f"the key {key}" for key in entry if key in misplaced and entry[key])
    if not _CAMEL_KEYS.isdisjoint(entry) or "tool_call_ids" in entry or "tool_responses" in entry:
        message.misread_before = bool(message.calls or message.results)
    return message


def read_plain(entry: dict[str, Any]) -> Message | None:
    """Read the commonest entries exactly as `read` would, but faster. None for any other entry."""
    named, text = entry.get("role"), entry.get("content")
    if type(text) is not str:
        return None
    if len(entry) == 2 and named in ("user", "system", "assistant") and not text.startswith("[{"):
        quirks: tuple[Quirk, ...] = ("no_reasoning_content",) if named == "assistant" else ()
        return Message(named, text, named_role=named, quirks=quirks)
    if len(entry) == 3 and named == "tool":
        call_id = entry.get("tool_call_id")
        if type(call_id) is str:
            return Message("tool", results=(Result(call_id or None, None, text),), named_role=named)
    return None


def _read_speech(entry: dict[str, Any], role: Role) -> Message:
    parts = Parts()
    parts.calls = read_calls(entry, parts.unread)
    content = entry.get("content")
    if content is not None:
        parts.add_content(_without_copies(content, parts.calls) if parts.calls else content)
    if refusal := entry.get("refusal"):
        parts.add_content(refusal)
    if reasoning := entry.get("reasoning_content") or entry.get("reasoning") or entry.get("thinking"):
        parts.add_reasoning(entry, reasoning)
    if audio := entry.get("audio"):
        parts.extras.append(audio)
    message = parts.message(role)
    if role == "assistant":
        message.quirks = _assistant_quirks(entry, parts)
    return message


def _without_copies(content: Any, calls: list[Call]) -> Any:
    """The content without the copies of its calls that gateways to Anthropic leave among the parts."""
    ids = {call.call_id for call in calls}
    return [
        part
        for part in listed(content)
        if not (mapping(part).get("type") == "tool_use" and string(part.get("id")) in ids)
    ]


def read_calls(fields: dict[str, Any], unread: list[str] | None = None) -> list[Call]:
    """A message's calls, in every spelling. If a key holds text that cannot be read, `unread` gets words for it."""
    calls: list[Call] = []
    for key in ("tool_calls", "toolCalls", "function_call", "functionCall"):
        given = fields.get(key)
        if not given:
            continue
        if isinstance(given, str):  # A table's column holds JSON as text.
            given = decoded(given)
        if isinstance(given, str):
            if unread is not None and given not in ("null", "None"):
                unread.append(f"the key {key}")
            continue
        read_one = read_call if key in ("tool_calls", "toolCalls") else _legacy_call
        found = list(map(read_one, listed(given)))
        if calls:  # Some gateways give a call in two spellings.
            earlier = {(call.tool, call.arguments) for call in calls}
            found = [call for call in found if (call.tool, call.arguments) not in earlier]
        calls += found
    if calls and (fields.get("reasoning_details") or fields.get("extra_content")):
        calls[0].signed = True  # OpenRouter carries the signature beside the calls, and Google sometimes does.
    return calls


def _legacy_call(call: Any) -> Call:
    fields = mapping(call)
    return Call(None, string(fields.get("name")), argument_text(first(fields, "arguments", "args")), needs_id=False)


def read_call(call: Any) -> Call:
    if not isinstance(call, dict):
        return Call(None, "", argument_text(call))
    call_id = string(call.get("id") or call.get("toolCallId")) or None
    if custom := mapping(call.get("custom")):
        return Call(call_id, string(custom.get("name")), argument_text(custom.get("input")), free_form=True)
    function = mapping(call.get("function"))
    if not function:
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
    answers = [mapping(answer) for answer in listed(first(entry, "tool_messages", "tool_responses"))] or [entry]
    if ids := listed(entry.get("tool_call_ids")):  # SWE-agent gives one observation for all the calls of a step.
        answers = [{**entry, "tool_call_id": call_id} for call_id in ids]
    parts.results = [_result(answer, parts) for answer in answers]
    message = parts.message("tool")
    if not all(map(_is_sendable_result, answers)):
        message.quirks = ("non_string_result",)
    return message


def _result(entry: dict[str, Any], parts: Parts) -> Result:
    legacy = entry.get("role") == "function"
    call_id = string(entry.get("tool_call_id") or entry.get("toolCallId") or entry.get("id")) or None
    return Result(
        None if legacy else call_id,
        string(entry.get("name") or entry.get("tool_name") or entry.get("toolName")) or None,
        parts.result_text(entry.get("content")),
        is_error=entry.get("error") is True,
        needs_id=not legacy,
    )


def _is_sendable_result(entry: dict[str, Any]) -> bool:
    content = entry.get("content")
    if isinstance(content, list):
        return bool(content) and all(is_text_part(part) or _is_cohere_document(part) for part in content)
    return isinstance(content, str) or (content is None and entry.get("role") == "function")


def _is_cohere_document(part: Any) -> bool:
    return mapping(part).get("type") == "document" and "data" in mapping(part.get("document"))


def _assistant_quirks(entry: dict[str, Any], parts: Parts) -> tuple[Quirk, ...]:
    quirks: list[Quirk] = []
    if "reasoning_content" not in entry:
        quirks.append("no_reasoning_content")
    if not (parts.calls or parts.text or parts.extras or entry.get("content")):
        quirks.append("empty_assistant")
    if entry.get("tool_calls") == []:
        quirks.append("empty_tool_calls")
    return tuple(quirks)
