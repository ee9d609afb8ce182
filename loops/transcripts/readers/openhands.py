"""OpenHands' events: the actions and observations of its trajectories, and the events of its newer SDK."""

from typing import Any

from loops.transcripts.readers import chat
from loops.transcripts.readers.facts import note_reply
from loops.transcripts.readers.parts import Parts, first, listed, mapping, object_text, string, text_or_json
from loops.transcripts.transcript import Call, Message, Result, Role

KEYS = frozenset(
    {"action", "args", "observation", "content", "message", "extras", "tool_call_metadata", "tool_call", "llm_message"}
)
_BOOKKEEPING = ("null", "recall", "change_agent_state", "agent_state_changed", "condensation", "condensation_request")


def read(entry: dict[str, Any]) -> Message | None:
    if entry.get("source") not in ("user", "agent", "environment", "hook"):
        return None
    if isinstance(entry.get("kind"), str):
        return _sdk_event(entry["kind"], entry)
    action, observation = string(entry.get("action")), string(entry.get("observation"))
    if action in _BOOKKEEPING or observation in _BOOKKEEPING:
        return Message("other", aside=True)
    if action:
        return _action(action, entry)
    if observation:
        return _observation(observation, entry)
    return None


def _action(action: str, entry: dict[str, Any]) -> Message:
    arguments = mapping(entry.get("args"))
    metadata = mapping(entry.get("tool_call_metadata"))
    role: Role = "assistant" if entry["source"] == "agent" else "user"
    if action in ("message", "system") and not metadata:
        text = string(arguments.get("content") or entry.get("message"))
        return Message("system" if action == "system" else role, text)
    call_id, tool = string(metadata.get("tool_call_id")), string(metadata.get("function_name")) or action
    response = mapping(metadata.get("model_response"))
    # `args` is what OpenHands made of the call. The model's own words are in the response.
    replies = [mapping(mapping(choice).get("message")) for choice in listed(response.get("choices"))]
    made = next((call for reply in replies for call in chat.read_calls(reply) if call.call_id == call_id), None)
    call = made or Call(call_id or _event_id(entry.get("id")), tool, object_text(arguments))
    call.may_wait = action in ("finish", "reject", "message")
    message = Message(role, string(arguments.get("thought")), calls=(call,))
    message.reply_id = string(response.get("id")) or None
    note_reply(message, response)
    return message


def _observation(kind: str, entry: dict[str, Any]) -> Message:
    call_id = string(mapping(entry.get("tool_call_metadata")).get("tool_call_id"))
    text, failed = text_or_json(entry.get("content", "")), kind in ("error", "user_rejected")
    result = Result(call_id or _event_id(entry.get("cause")), None, text, failed, needs_id=False, may_stray=not call_id)
    return Message("tool", results=(result,))


def _event_id(number: Any) -> str:
    return f"event-{text_or_json(number)}"


def _sdk_event(kind: str, entry: dict[str, Any]) -> Message | None:
    parts = Parts()
    call_id = string(entry.get("tool_call_id")) or None
    tool = string(entry.get("tool_name"))
    if kind == "MessageEvent":
        return chat.read(mapping(entry.get("llm_message")))
    if kind == "SystemPromptEvent":
        return Message("system", string(mapping(entry.get("system_prompt")).get("text")))
    if kind == "ActionEvent":
        parts.add_content(entry.get("thought"))
        parts.add_reasoning(entry, entry.get("reasoning_content") or [])
        arguments = mapping(entry.get("tool_call")).get("arguments", entry.get("action"))
        parts.calls.append(Call(call_id, tool, object_text(arguments)))
        message = parts.message("assistant")
        message.reply_id = string(entry.get("llm_response_id")) or None
        return message
    told = first(entry, "observation", "error", "rejection_reason")
    if call_id and told is not None:
        failed = kind != "ObservationEvent" or mapping(told).get("is_error") is True
        text = parts.result_text(mapping(told).get("content", told))
        parts.results.append(Result(call_id, tool or None, text, failed))
        return parts.message("tool")
    is_bookkeeping = not call_id and kind.startswith(("Con", "Pause", "Token", "LLM", "Hook"))
    return Message("other", aside=True) if is_bookkeeping else None
