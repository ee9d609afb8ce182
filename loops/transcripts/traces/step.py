"""One step of a trace, whoever recorded it, and the ways in which tracers save a request, a reply and a tool's run."""

import ast
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from loops.core.completion import Usage
from loops.transcripts.readers import read_entry
from loops.transcripts.readers.facts import usage_of
from loops.transcripts.readers.parts import decoded, first, first_item, listed, mapping, string, text_or_json
from loops.transcripts.records import reply_of, unwrap
from loops.transcripts.request import read_request
from loops.transcripts.unread import may_hold_a_call

Kind = Literal["model", "tool", "agent", "other"]
_LONG_AGO = datetime.min.replace(tzinfo=UTC)


@dataclass(slots=True, eq=False)
class Step:
    """A request to a model, a tool's run, or a span around those. `loops.ingest` stores steps by these field names."""

    trace: str
    id: str
    parent: str
    raw: Any
    kind: Kind = "other"
    name: str = ""  # Of the tool or the agent.
    started_at: datetime | None = None
    at: datetime | None = None
    conversation: str = ""
    service: str = ""
    error: str = ""
    capture_hint: str = ""  # How to make this step's tracer record content.
    # Of a request to a model. The entries are in any format that has a reader.
    model: str = ""
    usage: Usage | None = None
    inputs: list[Any] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)
    tools: list[Any] = field(default_factory=list)
    has_all_tools: bool = False  # An exporter drops attributes past its limit, so only a whole list can be trusted.
    # Of a tool's run. None where it was not recorded.
    call_id: str = ""
    arguments: str | None = None
    result: str | None = None
    cut: list[str] = field(default_factory=list)  # The attributes that a length limit has cut.
    beside: dict[str, Any] = field(default_factory=dict)  # What was not read, to be searched for further calls.
    # Set by `tree`.
    thread: str = ""
    sub_agent: str = ""

    def order(self) -> tuple[Any, ...]:
        """The key for sorting steps by time. Where times are equal or missing, a longer history is a later one."""
        return self.started_at or _LONG_AGO, self.at or _LONG_AGO, self.kind == "tool", len(self.inputs), self.id

    def take_request(self, value: Any) -> None:
        """Set the inputs from a whole request, a prompt or a list of messages, whichever the tracer saved."""
        value = decoded(value)
        if record := unwrap(value):
            request = read_request(record.body, [])
            entries = record.entries
            if entries and isinstance(entries[0], list):  # LangChain sends a batch.
                entries = entries[0]
            self.inputs = [*said("system", request.instructions), *entries]
            self.model = self.model or request.model
            if request.declarations:
                self.tools = request.declarations
                self.has_all_tools = True
        elif isinstance(value, dict) and "role" not in value and "type" not in value:
            self.beside["input"] = value
            self.inputs = [*said("system", string(value.get("system"))), *said("user", string(value.get("prompt")))]
        elif isinstance(value, str):
            self.beside["input"] = value
            self.inputs = said("user", value)
        else:
            self.inputs = listed(value)

    def take_reply(self, given: Any) -> None:
        """Set the outputs and usage from a whole response, or from whatever part of one the tracer saved."""
        fields = mapping(decoded(given))
        if generations := listed(fields.get("generations")):
            generation = mapping(first_item(generations[0]))
            self.outputs = listed(generation.get("message")) or said("assistant", string(generation.get("text")))
        elif "parts" in mapping(fields.get("content")):
            self.outputs = [fields["content"]]
        else:
            self.outputs = reply_of(fields) or as_reply(given)
        self.beside["choices"] = listed(first(fields, "choices", "candidates"))[1:]
        self.usage = self.usage or usage_of(first(fields, "usage", "usage_metadata", "usageMetadata"))

    def take_run(self, arguments: Any, result: Any) -> None:
        """Set a tool's arguments and result. Each is None if it was not recorded."""
        if arguments is not None:
            self.arguments = _argument_text(arguments)
        if result is None:
            return
        self.result = text_or_json(result)
        # LangChain's tools return a message, which names the call.
        inner = decoded(result)
        _, message = read_entry(mapping(mapping(inner).get("output")) or mapping(inner))
        if len(message.results) == 1 and message.results[0].call_id:
            told = message.results[0]
            self.call_id = self.call_id or message.results[0].call_id
            self.result = told.text
            if told.is_error and not self.error:
                self.error = told.text


def said(role: str, content: Any) -> list[Any]:
    return [{"role": role, "content": content}] if content else []


def as_reply(given: Any) -> list[Any]:
    """Entries for an output that is no whole response: messages, bare calls or parts, or an answer in text or JSON."""
    value = decoded(given)
    if value in (None, "", [], {}):
        return []
    if mapping(value).keys() in ({"message"}, {"messages"}):
        inner = listed(first(value, "message", "messages"))
        if inner and all(read_entry(each)[1].role == "assistant" for each in inner):
            value = inner
    members = [mapping(member) for member in listed(value)]
    if any("functionCall" in member for member in members):
        return [{"role": "model", "parts": members}]
    if isinstance(value, dict) and value.get("type") == "tool_use":
        return said("assistant", [value])
    if all("tool.name" in member for member in members):
        members = [{"toolName": member["tool.name"], "args": member.get("tool.args")} for member in members]
    if all("toolName" in member or "function" in member for member in members):
        return [{"role": "assistant", "tool_calls": members}]
    if all(read_entry(member)[1].role == "assistant" for member in members):
        return members
    has_blocks = isinstance(mapping(value).get("content"), list) and may_hold_a_call(value["content"])
    if has_blocks or not {"tool_calls", "toolCalls"}.isdisjoint(mapping(value)):
        return [{"role": "assistant", **value}]
    is_parts = isinstance(value, list) and all(not {"type", "text", "toolUse"}.isdisjoint(each) for each in members)
    if not is_parts and may_hold_a_call(value):
        return [value]
    return said("assistant", value if is_parts else text_or_json(given))


def _argument_text(given: Any) -> str:
    """A tool's arguments as text, without the wrapper that a tracer has put around them."""
    value = decoded(given)
    wrapper = mapping(value)
    inner = wrapper.get("input")
    if wrapper.keys() == {"input"} and (isinstance(inner, dict) or string(inner).startswith("{")):
        given = value = decoded(inner)  # LangSmith wraps them.
    elif isinstance(wrapper.get("kwargs"), dict) and wrapper.keys() <= {"args", "kwargs"}:
        given = value = wrapper["kwargs"] or wrapper  # So does a tracing decorator.
    if isinstance(value, str) and value.startswith("{'") and len(value) < 100_000:  # LangChain prints them.
        try:
            return text_or_json(ast.literal_eval(value))
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            pass
    return text_or_json(given)
