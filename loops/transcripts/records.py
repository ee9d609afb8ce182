"""The wrappers that programs save around a list of messages."""

from dataclasses import dataclass, field
from typing import Any

from loops.transcripts.readers.parts import listed, mapping

# The key that holds the list, and the format to assume if no message gives it away.
_LISTS = {
    "messages": "chat",
    "traj": "chat",
    "contents": "gemini",
    "input": "responses",
    "items": "responses",
    "events": "gemini",
    "history": "chat",
    "conversation": "chat",
}
_INNER = ("request", "responses_create_params", "body", "params", "values")


@dataclass(slots=True)
class Record:
    entries: list[Any]
    likely_format: str = "chat"
    body: dict[str, Any] = field(default_factory=dict)  # The request that holds the entries.
    reply: list[Any] = field(default_factory=list)
    envelope: dict[str, Any] = field(default_factory=dict)


def unwrap(value: Any) -> Record | None:
    """The one transcript that a value wraps, if it wraps one."""
    if not isinstance(value, dict) or "role" in value or "call_id" in value:
        return None
    record = _request(value)
    response = mapping(value.get("response"))
    reply = _reply(mapping(response.get("body")) or response or value)
    if not reply:
        return record
    record = record or Record([], envelope=value)
    record.reply = reply
    return record


def simulations(value: Any) -> list[Any] | None:
    """A tau2 file's runs, each given its own task and what the file says of them all."""
    if not isinstance(value, dict) or not isinstance(value.get("simulations"), list):
        return None
    shared = {key: item for key, item in value.items() if key not in ("simulations", "tasks")}
    tasks = {str(mapping(task).get("id")): task for task in listed(value.get("tasks"))}
    return [
        {"run": shared, "task": tasks.get(str(run.get("task_id"))), **run} if isinstance(run, dict) else run
        for run in value["simulations"]
    ]


def _request(value: dict[str, Any]) -> Record | None:
    for key, likely_format in _LISTS.items():
        entries = value.get(key)
        if key in ("input", "contents") and isinstance(entries, str) and ("model" in value or "tools" in value):
            entries = [{"role": "user", "content": entries}]
        elif key == "contents" and isinstance(entries, dict):
            entries = [entries]
        if isinstance(entries, list):
            rest = {name: item for name, item in value.items() if name != key}
            return Record(entries, "anthropic" if _is_anthropic(value) else likely_format, value, envelope=rest)
    for key in _INNER:
        if isinstance(value.get(key), dict) and (record := _request(value[key])):
            record.envelope = {**value, key: record.envelope}
            return record
    return None


def _is_anthropic(body: dict[str, Any]) -> bool:
    first_tool = mapping((listed(body.get("tools")) or [None])[0])
    return "input_schema" in first_tool or "anthropic_version" in body or ("system" in body and "max_tokens" in body)


def _reply(response: dict[str, Any]) -> list[Any]:
    """The model's messages in a response. Further choices stay in the envelope."""
    for key, inner in (("choices", "message"), ("candidates", "content")):
        if choices := listed(response.get(key)):
            return listed(mapping(choices[0]).get(inner))
    if isinstance(response.get("output"), list) and any("type" in mapping(item) for item in response["output"]):
        return response["output"]
    return [response] if "role" in response else []
