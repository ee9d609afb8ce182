"""The wrappers that programs save around a list of messages. Every format that holds a request is opened here."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from loops.transcripts import streams
from loops.transcripts.readers import Reader
from loops.transcripts.readers.parts import decoded, first, first_item, listed, mapping, string, text_or_json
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
# The keys under which programs save a request.
_REQUEST_KEYS = (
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
    """One transcript whose entries have been found, but not yet read."""

    entries: list[Any]
    likely_format: str = "chat"
    body: dict[str, Any] = field(default_factory=dict)  # The request that holds the entries.
    list_key: str = ""  # Where in the body they are.
    response: dict[str, Any] = field(default_factory=dict)
    reply: list[Any] = field(default_factory=list)  # The model's messages in the response.
    status: Any = None  # The response's HTTP status, where the file gives it.
    is_cut: bool = False
    envelope: dict[str, Any] = field(default_factory=dict)
    unread: tuple[str, ...] = ()
    model: str = ""  # Where the address names it, and the body does not.
    # For a format that is known by its wrapper: its reader, and what adds the facts that it keeps beside the entries.
    reader: Reader | None = None
    finish: Callable[[list[Message]], list[Message]] | None = None


def unwrap(value: Any) -> Record | None:
    """The record of the one transcript that a value wraps. None if it wraps none, or is itself an entry."""
    if isinstance(value, Record):
        return value
    if not isinstance(value, dict) or not _ENTRY_KEYS.isdisjoint(value):
        return None
    record = _request(value)
    response, is_cut = _response(value)
    reply = reply_of(response)
    if record and record.list_key == "steps" and reply is record.entries:
        reply = []
    if record is None:
        if not reply:
            return None
        record = Record([], envelope=value)
    record.response = response
    record.status = first(mapping(value.get("response")), "status_code", "status")
    record.reply = reply
    record.is_cut = is_cut
    return record


def _response(value: dict[str, Any]) -> tuple[dict[str, Any], bool]:
    """The response that a wrapper holds, and whether its stream was cut. If it holds none, it may itself be one."""
    given = value.get("response")
    is_cut = False
    if isinstance(given, str):
        given, is_cut = streams.read_body(given)
    elif isinstance(given, list) and len(given) == 1 and "error" in mapping(given[0]):  # As Gemini sends an error.
        given = given[0]
    elif isinstance(given, list):
        given, is_cut = streams.joined_if_events(given)
    elif given is None and isinstance(value.get("output"), dict):  # Bedrock's log of invocations.
        given, _ = streams.joined_if_events(value["output"].get("outputBodyJson"))
    if not given or not isinstance(given, dict):
        return value, is_cut
    body = mapping(decoded(given.get("body")))
    return body or given, is_cut


def is_request(value: Any) -> bool:
    record = unwrap(value) if isinstance(value, dict) else None
    return record is not None and bool(record.list_key)


def is_log_line(value: Any) -> bool:
    """Whether a logger wrote the value as a line of JSON. A request may stand in any of its fields."""
    keys = mapping(value).keys()
    has_level = not keys.isdisjoint(("level", "levelname", "severity"))
    return has_level and not keys.isdisjoint(("msg", "message", "event"))


def _request(value: dict[str, Any]) -> Record | None:
    """Find the list of entries in a request, or in a request that the value holds at any depth."""
    for key, likely_format in LISTS.items():
        entries = _entries_under(key, value) if key in value else None
        if isinstance(entries, list):
            rest = {name: item for name, item in value.items() if name != key}
            return Record(entries, _likely_format(value, likely_format), value, key, envelope=rest)
    for key in _REQUEST_KEYS:
        if key not in value:
            continue
        inner = decoded(value[key])
        record = _request(inner) if isinstance(inner, dict) else None
        if record:
            record.envelope = {**value, key: record.envelope}
            return record
    return None


def _entries_under(key: str, body: dict[str, Any]) -> Any:
    """What the key holds, with each shorthand that an SDK takes for a list of entries written out."""
    given = body[key]
    if key in ("input", "contents") and isinstance(given, str) and ("model" in body or "tools" in body):
        return [{"role": "user", "content": given}]
    if key == "input" and "type" in mapping(given) and "model" in body:
        return [given]
    if key == "contents" and isinstance(given, dict | list):  # Google's SDK takes one alone, and plain text among them.
        return [{"role": "user", "content": each} if isinstance(each, str) else each for each in listed(given)]
    if key == "messages":  # A table's column holds them as JSON inside a string.
        return decoded(given)
    if key == "data" and body.get("object") != "list":  # The key is too common to mean anything by itself.
        return None
    return given


def _likely_format(body: dict[str, Any], by_key: str) -> str:
    """The format that a request's settings suggest. `by_key` is the one that the key of its list suggests."""
    if "modelId" in body or "inferenceConfig" in body or ("toolConfig" in body and by_key == "chat"):
        return "bedrock"
    first_tool = mapping(first_item(body.get("tools")))
    if "input_schema" in first_tool or "anthropic_version" in body or ("system" in body and "max_tokens" in body):
        return "anthropic"
    if by_key == "responses" and string(body.get("model")).startswith("gemini-"):
        return "interactions"
    return by_key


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
        message = mapping(mapping(output).get("message", output))  # Bedrock nests it.
        if "role" in message:
            return [message]
    if "done" in response and isinstance(response.get("message"), dict):  # Ollama's own API.
        return [response["message"]]
    return []


def refusal_of(response: dict[str, Any]) -> str:
    """The provider's words for an error, with the place that they name. Empty if the response is not an error."""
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


def error_codes_of(record: Record) -> tuple[str, ...]:
    """The HTTP status and the provider's own names for the record's error, such as "429" and "rate_limit_error"."""
    fields = mapping(first(record.response, "error", "Error")) or record.response
    codes = [record.status, *(fields.get(key) for key in ("status", "code", "Code", "type", "__type", "name"))]
    return tuple(str(code) for code in codes if isinstance(code, str | int))
