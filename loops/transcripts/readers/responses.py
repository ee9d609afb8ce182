"""Items of the Responses API."""

from typing import Any

from loops.transcripts.readers.parts import ROLES, Parts, argument_text, listed, mapping, string
from loops.transcripts.transcript import Call, Message, Result

# Tools that the provider defines and the caller runs. Any other `*_call` ran at the provider.
_BUILT_IN = ("computer_call", "local_shell_call", "shell_call", "apply_patch_call")
_OUTPUTS = tuple(f"{kind}_output" for kind in ("function_call", "custom_tool_call", *_BUILT_IN))
_NOTES = ("item_reference", "additional_tools", "tool_search_output", "compaction")


def read(entry: dict[str, Any]) -> Message | None:
    kind = string(entry.get("type")) or _implied_type(entry)
    role = ROLES.get(string(entry.get("role")))
    parts = Parts()
    if kind == "message" and role and role != "tool" and not entry.get("tool_calls"):
        parts.add_content(entry.get("content"))
        return parts.message(role)
    if kind in ("function_call", "custom_tool_call", *_BUILT_IN):
        return Message("assistant", calls=(_call(kind, entry),))
    if kind in _OUTPUTS:
        text = parts.result_text(entry.get("output"))
        failed = entry.get("status") == "failed"
        parts.results.append(Result(string(entry.get("call_id")) or None, None, text, failed))
        return parts.message("tool")
    if kind == "reasoning":
        parts.add_reasoning(entry, listed(entry.get("summary")) + listed(entry.get("content")))
        message = parts.message("assistant")
        message.aside = True
        return message
    if kind.endswith("_call"):
        return Message("assistant", extras=(entry,), aside=True)
    if kind in _NOTES or kind.startswith("mcp_"):
        return Message("other", extras=(entry,), aside=True)
    return None


def _implied_type(entry: dict[str, Any]) -> str:
    if "role" in entry:
        kinds = (mapping(part).get("type") for part in listed(entry.get("content")))
        return "message" if any(kind in ("input_text", "output_text") for kind in kinds) else ""
    if "call_id" in entry and "output" in entry:
        return "function_call_output"
    return "function_call" if "call_id" in entry and "name" in entry else ""


def _call(kind: str, entry: dict[str, Any]) -> Call:
    call_id = string(entry.get("call_id")) or None
    if kind in _BUILT_IN:
        action = argument_text(entry.get("action") or entry.get("actions") or entry.get("operation"))
        return Call(call_id, kind.removesuffix("_call"), action, free_form=True, built_in=True)
    custom = kind == "custom_tool_call"
    arguments = argument_text(entry.get("input" if custom else "arguments"))
    return Call(call_id, string(entry.get("name")), arguments, free_form=custom)
