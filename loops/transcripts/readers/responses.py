"""Items of the Responses API, also as the JavaScript Agents SDK spells them."""

from typing import Any

from loops.transcripts.readers.parts import ROLES, Parts, argument_text, first, is_text_part, listed, mapping, string
from loops.transcripts.transcript import Call, Message, Result

KEYS = frozenset({"content", "arguments", "input", "output", "action", "actions", "operation", "tools", "providerData"})
# Tools that the provider defines and the caller runs. Any other `*_call` ran at the provider.
_BUILT_IN = ("computer_call", "local_shell_call", "shell_call", "apply_patch_call")
_CALLS = ("function_call", "custom_tool_call", *_BUILT_IN)
_OUTPUTS = tuple(f"{kind}_{word}" for kind in _CALLS for word in ("output", "result"))
_EITHER_SIDE = ("tool_search", "video_metadata", "video_read")  # Each item says who runs it.
_NOTES = ("item_reference", "additional_tools", "configuration_update", "reasoning_deadline", "current_time_reminder")
_AT_THE_PROVIDER = (
    "web_search",
    "file_search",
    "code_interpreter",
    "image_generation",
    "mcp",
    "hosted",
    "clock",
    "program",
    *_EITHER_SIDE,
)


def read(entry: dict[str, Any]) -> Message | None:
    kind = string(entry.get("type")) or _implied_type(entry)
    message = _read(kind, entry) if kind else None
    if message and (message.calls or message.results):
        message.misread_before = "call_id" not in entry or kind.startswith("tool_search")
        if not entry.get("type"):
            message.quirks += ("no_type",)
    return message


def _read(kind: str, entry: dict[str, Any]) -> Message | None:
    role = ROLES.get(string(entry.get("role")))
    parts = Parts()
    if kind == "message" and role and role != "tool" and not entry.get("tool_calls"):
        parts.add_content(entry.get("content"))
        return parts.message(role)
    execution = (entry.get("execution"), mapping(entry.get("providerData")).get("execution"))
    by_caller = "client" in execution and kind.startswith(_EITHER_SIDE)
    if kind in _CALLS or (by_caller and kind.endswith("_call")):
        return Message("assistant", calls=(_call(kind, entry),))
    if kind in _OUTPUTS or (by_caller and kind.endswith("_output")):
        parts.results.append(_result(kind, entry, parts))
        message = parts.message("tool")
        if kind == "function_call_output" and not isinstance(entry.get("output"), (str, list)):
            message.quirks = ("object_result",)
        return message
    if kind == "tool_search_output" and _call_id(entry) and entry.get("execution") is None:
        parts.results.append(_result(kind, entry, parts))
        parts.results[0].may_stray = True  # Only its call says who ran the search.
        return parts.message("tool")
    if kind == "reasoning":
        parts.add_reasoning(entry, listed(entry.get("summary")) + listed(entry.get("content")))
        message = parts.message("assistant")
        message.aside = True
        message.quirks = ("stored_reasoning",) if entry.get("id") else ("reasoning",)
        return message
    at_the_provider = kind.startswith(_AT_THE_PROVIDER)
    if kind == "program" or (at_the_provider and kind.endswith("_call")):
        return Message("assistant", extras=(entry,), aside=True)
    if kind in _NOTES or kind.startswith(("mcp_", "compaction")) or (at_the_provider and kind.endswith("_output")):
        return Message("other", extras=(entry,), aside=True)
    return None


def _implied_type(entry: dict[str, Any]) -> str:
    if "role" in entry:
        kinds = (mapping(part).get("type") for part in listed(entry.get("content")))
        return "message" if any(kind in ("input_text", "output_text") for kind in kinds) else ""
    if "call_id" in entry and "output" in entry:
        return "function_call_output"
    return "function_call" if "call_id" in entry and "name" in entry else ""


def _call_id(entry: dict[str, Any]) -> str | None:
    return string(first(entry, "call_id", "callId") or mapping(entry.get("providerData")).get("call_id")) or None


def _call(kind: str, entry: dict[str, Any]) -> Call:
    if kind not in ("function_call", "custom_tool_call"):
        action = argument_text(first(entry, "action", "actions", "operation", "arguments"))
        return Call(_call_id(entry), kind.removesuffix("_call"), action, free_form=True, built_in=True)
    custom = kind == "custom_tool_call"
    arguments = entry.get("input" if custom else "arguments")
    call = Call(_call_id(entry), string(entry.get("name")), argument_text(arguments), free_form=custom)
    call.may_wait = first(entry, "async", "async_") is True
    if isinstance(arguments, dict):
        call.quirks = ("object_arguments",)
    return call


def _result(kind: str, entry: dict[str, Any], parts: Parts) -> Result:
    output = entry.get("tools" if kind == "tool_search_output" else "output")
    text = parts.result_text([output] if is_text_part(output) else output)
    call_id = _call_id(entry)
    if call_id is None and kind == "local_shell_call_output":  # It names its call in `id`.
        call_id = string(entry.get("id")) or None
    return Result(call_id, string(entry.get("name")) or None, text, entry.get("status") == "failed")
