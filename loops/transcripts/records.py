"""The wrappers that programs save around a list of messages. Every format that holds a request is opened here."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from loops.transcripts import streams
from loops.transcripts.readers import Reader
from loops.transcripts.readers.parts import decoded, first, listed, mapping, string, text_or_json
from loops.transcripts.transcript import Message

# The key that holds the list, and the format to assume if no message gives it away.
LISTS = {
    "messages": "chat",
    "traj": "chat",
    "contents": "gemini",
    "input": "responses",
    "items": "responses",
    "events": "gemini",
    "history": "chat",
    "conversation": "chat",
    "steps": "interactions",
    "prompt": "chat",
    "data": "responses",
}
_INNER = (
    "request",
    "responses_create_params",
    "body",
    "params",
    "values",
    "json_data",
    "kwargs",
    "input",
    "inputs",
    "inputBodyJson",
)
_REPLY_KEYS = frozenset({"choices", "candidates", "role", "output", "outputs", "steps", "done"})
_ERROR_KEYS = frozenset(
    {"message", "Message", "name", "object", "type", "__type", "param", "code", "status", "$fault", "$metadata"}
)
_ENTRY_KEYS = frozenset({"role", "call_id", "callId", "step_id"})


@dataclass(slots=True)
class Record:
    entries: list[Any]
    likely_format: str = "chat"
    body: dict[str, Any] = field(default_factory=dict)  # The request that holds the entries.
    list_key: str = ""  # Where in the body they are.
    response: dict[str, Any] = field(default_factory=dict)
    reply: list[Any] = field(default_factory=list)  # The model's messages in the response.
    is_cut: bool = False
    envelope: dict[str, Any] = field(default_factory=dict)
    unread: tuple[str, ...] = ()
    model: str = ""  # Where the address names it, and the body does not.
    # For a format that is known by its wrapper: its reader, and what adds the facts that it keeps beside the entries.
    reader: Reader | None = None
    finish: Callable[[list[Message]], list[Message]] | None = None


def unwrap(value: Any) -> Record | None:
    """The one transcript that a value wraps, if it wraps one."""
    if isinstance(value, Record):
        return value
    if not isinstance(value, dict) or not _ENTRY_KEYS.isdisjoint(value):
        return None
    record = _request(value)
    given, is_cut = value.get("response"), False
    if isinstance(given, str):
        given, is_cut = streams.read_body(given)
    elif isinstance(given, list) and len(given) == 1 and "error" in mapping(given[0]):  # As Gemini sends one.
        given = given[0]
    elif isinstance(given, list):
        given, is_cut = streams.joined_if_events(given)
    elif given is None and isinstance(output := value.get("output"), dict):  # Bedrock's log of invocations.
        given = streams.joined_if_events(output.get("outputBodyJson"))[0]
    response = (mapping(decoded(mapping(given).get("body"))) or mapping(given) or value) if given else value
    reply = reply_of(response)
    if record and record.list_key == "steps" and reply is record.entries:
        reply = []
    if not (reply or record):
        return None
    record = record or Record([], envelope=value)
    record.response, record.reply, record.is_cut = response, reply, is_cut
    return record


def is_request(value: Any) -> bool:
    return isinstance(value, dict) and bool((record := unwrap(value)) and record.list_key)


def is_log_line(value: Any) -> bool:
    """What a logger writes as JSON. A request may stand in any of its fields."""
    keys = mapping(value).keys()
    return not (keys.isdisjoint(("level", "levelname", "severity")) or keys.isdisjoint(("msg", "message", "event")))


def _request(value: dict[str, Any]) -> Record | None:
    for key, likely_format in LISTS.items():
        if (entries := value.get(key)) is None:
            continue
        if key in ("input", "contents") and isinstance(entries, str) and ("model" in value or "tools" in value):
            entries = [{"role": "user", "content": entries}]
        elif isinstance(entries, dict) and (
            key == "contents" or (key == "input" and "type" in entries and "model" in value)
        ):
            entries = [entries]
        elif key == "contents" and isinstance(entries, list):  # Google's SDK takes plain text among them.
            entries = [{"role": "user", "content": each} if isinstance(each, str) else each for each in entries]
        elif key == "data" and value.get("object") != "list":
            continue
        elif key == "messages" and isinstance(entries, str):  # A column of a table, saved as JSON inside a string.
            entries = decoded(entries)
        if isinstance(entries, list):
            rest = {name: item for name, item in value.items() if name != key}
            return Record(entries, _likely_format(value, likely_format), value, key, envelope=rest)
    for key in _INNER:
        if key in value and isinstance(inner := decoded(value[key]), dict) and (record := _request(inner)):
            record.envelope = {**value, key: record.envelope}
            return record
    return None


def _likely_format(body: dict[str, Any], by_key: str) -> str:
    if "modelId" in body or "inferenceConfig" in body or ("toolConfig" in body and by_key == "chat"):
        return "bedrock"
    first_tool = mapping((listed(body.get("tools")) or [None])[0])
    if "input_schema" in first_tool or "anthropic_version" in body or ("system" in body and "max_tokens" in body):
        return "anthropic"
    return "interactions" if by_key == "responses" and string(body.get("model")).startswith("gemini-") else by_key


def reply_of(response: dict[str, Any]) -> list[Any]:
    """The model's messages in a response. Further choices stay in the envelope."""
    if _REPLY_KEYS.isdisjoint(response):
        return []
    for key, inner in (("choices", "message"), ("candidates", "content")):
        if choices := listed(response.get(key)):
            return listed(mapping(choices[0]).get(inner))
    if "role" in response and "outputs" not in response:
        return [response]
    for key in ("output", "outputs", "steps"):
        output = response.get(key)
        if isinstance(output, list) and any("type" in mapping(item) or "role" in mapping(item) for item in output):
            return output
        if "role" in (message := mapping(mapping(output).get("message", output))):  # Bedrock nests it.
            return [message]
    return [response["message"]] if "done" in response and isinstance(response.get("message"), dict) else []


def refusal_of(response: dict[str, Any]) -> str:
    """The provider's words, if the response is an error, with the place that it names."""
    error = first(response, "error", "Error", "detail")
    if not error and _ERROR_KEYS.issuperset(response):  # Bedrock and Mistral do not wrap theirs.
        error = response if string(first(response, "message", "Message")) else None
    if not error:
        return ""
    fields = mapping(error)
    words = string(first(fields, "message", "Message")) or text_or_json(error)
    passed_on = string(mapping(fields.get("metadata")).get("raw"))  # OpenRouter's own words say nothing.
    if passed_on:
        words = f"{words}: {refusal_of(mapping(decoded(passed_on))) or passed_on}"
    place = string(fields.get("param"))
    return words if place in words else f"{words} (at {place})"
