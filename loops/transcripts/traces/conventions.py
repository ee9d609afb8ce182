"""What a span means, in the GenAI conventions, OpenInference, OpenLLMetry, the Vercel AI SDK and Google's ADK."""

from typing import Any

from loops.transcripts.readers.facts import usage_of
from loops.transcripts.readers.parts import decoded, first, listed, mapping, string
from loops.transcripts.request import plain_text
from loops.transcripts.traces.spans import Attributes, Span
from loops.transcripts.traces.step import Kind, Step, as_reply, said

_KINDS: dict[str, dict[str, Kind]] = {
    "openinference.span.kind": {"llm": "model", "tool": "tool", "agent": "agent"},
    "gen_ai.operation.name": {
        **dict.fromkeys(("chat", "text_completion", "generate_content", "call_llm"), "model"),
        "execute_tool": "tool",
        "invoke_agent": "agent",
    },
    "traceloop.span.kind": {"tool": "tool", "agent": "agent"},
    "llm.request.type": {"chat": "model", "completion": "model"},
    "langfuse.observation.type": {"generation": "model", "tool": "tool", "agent": "agent"},
}
CONVERSATION_ATTRIBUTES = (
    *("gen_ai.conversation.id", "session.id", "gcp.vertex.agent.session_id", "langfuse.session.id"),
    *("traceloop.association.properties.session_id", "traceloop.association.properties.thread_id"),
    *("ai.telemetry.metadata.sessionId", "ai.telemetry.metadata.conversationId", "ai.telemetry.metadata.threadId"),
)
_MODEL = ("gen_ai.response.model", "ai.response.model", "llm.model_name", "gen_ai.request.model", "ai.model.id")
_INPUT = ("input.value", "traceloop.entity.input", "langfuse.observation.input", "gen_ai.prompt")
_OUTPUT = ("output.value", "traceloop.entity.output", "langfuse.observation.output", "gen_ai.completion")
_ARGUMENTS = (
    *("gen_ai.tool.call.arguments", "gen_ai.tool.args", "tool_arguments", "gcp.vertex.agent.tool_call_args"),
    *("ai.toolCall.args", "ai.toolCall.input", *_INPUT),
)
_RESULT = (
    *("gen_ai.tool.call.result", "gen_ai.output", "tool_response", "gcp.vertex.agent.tool_response"),
    *("ai.toolCall.result", "ai.toolCall.output", *_OUTPUT),
)
_WRITTEN_AS_JSON = (
    *("gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.tool.definitions", "gen_ai.system_instructions"),
    *("ai.prompt.messages", "ai.response.toolCalls", "gcp.vertex.agent.llm_request", "gcp.vertex.agent.llm_response"),
)
_HIDDEN = ("__REDACTED__", "<elided>")
# By the start of an attribute's name that gives the tracer away.
_CAPTURE_HINTS = {
    "openinference.": "Unset OPENINFERENCE_HIDE_INPUTS, OPENINFERENCE_HIDE_OUTPUTS and their kin.",
    "ai.": "Set recordInputs and recordOutputs in the AI SDK's telemetry settings.",
    "traceloop.": "Set TRACELOOP_TRACE_CONTENT=true.",
    "llm.request.type": "Set TRACELOOP_TRACE_CONTENT=true.",
    "gcp.vertex.agent.": "Set ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS=true.",
    "logfire.": "Set include_content=True in Pydantic AI's InstrumentationSettings.",
    "": (
        "Set OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental and "
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY."
    ),
}


def outline_of(span: Span) -> tuple[Kind, str]:
    """A span's kind and its conversation's id, found without reading its content."""
    return _kind(span.attributes), span.attributes.text(*CONVERSATION_ATTRIBUTES)


def step(span: Span) -> Step:
    fields = Attributes({name: value for name, value in span.attributes.items() if value not in _HIDDEN})
    for name, more in span.events:
        if name in ("gen_ai.client.inference.operation.details", "gen_ai.content.prompt", "gen_ai.content.completion"):
            fields |= more
    found = Step(span.trace, span.id, span.parent, span.raw, _kind(fields), started_at=span.started_at, at=span.at)
    found.conversation = fields.text(*CONVERSATION_ATTRIBUTES)
    found.service = span.service
    found.error = span.error
    # A request's content is read below, and a tool's arguments and result are only data. The rest may hide calls.
    if found.kind in ("other", "agent"):
        found.beside = dict(fields)
    elif found.kind == "model":
        found.beside = {name: value for name, value in fields.items() if name.lower().endswith("calls")}
    if found.kind == "other":
        return found
    found.cut = [name for name in _always_json(fields, found.kind) if _is_cut(fields.get(name))]
    for name in found.cut:  # Otherwise half of its JSON would be shown as what somebody said.
        del fields[name]
    found.capture_hint = next(
        hint for start, hint in _CAPTURE_HINTS.items() if any(name.startswith(start) for name in fields)
    )
    if found.kind == "tool":
        _read_tool(found, fields, span)
    elif found.kind == "model" or any(name.startswith("llm.output_messages") for name in fields):
        _read_model(found, fields, span)
    if found.kind == "agent":
        found.name = fields.text("gen_ai.agent.name", "agent.name", "graph.node.id", "traceloop.entity.name")
    return found


def _always_json(fields: Attributes, kind: Kind) -> list[str]:
    """The attributes that the tracer itself wrote as JSON. Broken JSON elsewhere may be the model's own."""
    names = list(_WRITTEN_AS_JSON)
    for side in ("input", "output"):
        if kind == "model" and fields.get(f"{side}.mime_type") == "application/json":
            is_repeated = any(name.startswith(f"llm.{side}_messages") for name in fields)
            if not is_repeated:
                names.append(f"{side}.value")
    return names


def _is_cut(value: Any) -> bool:
    if not isinstance(value, str) or not value.startswith(("[{", "{", "[\n")):
        return False
    return not value.rstrip().endswith(("]", "}")) or decoded(value) is value


def _kind(fields: Attributes) -> Kind:
    operation = fields.text("ai.operationId")
    if operation:
        if operation.endswith((".doGenerate", ".doStream")):
            return "model"
        return "tool" if operation == "ai.toolCall" else "other"
    labels = [(kinds, fields.text(name).lower()) for name, kinds in _KINDS.items() if name in fields]
    if labels:
        return next((kinds[label] for kinds, label in labels if label in kinds), "other")
    if "gen_ai.tool.name" in fields:
        return "tool"
    return "model" if "gen_ai.request.model" in fields or "gen_ai.input.messages" in fields else "other"


def _read_tool(found: Step, fields: Attributes, span: Span) -> None:
    name = fields.text("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
    found.name = name or span.name.removeprefix("execute_tool ")
    found.call_id = fields.text("gen_ai.tool.call.id", "tool.id", "tool_call.id", "ai.toolCall.id")
    events = dict(span.events)
    arguments = first(fields, *_ARGUMENTS)
    if arguments is None:
        arguments = events.get("gen_ai.tool.message", Attributes()).get("content")
    result = first(fields, *_RESULT)
    if result is None:
        result = events.get("gen_ai.choice", Attributes()).get("message")
    found.take_run(arguments, result)
    if found.name == "(merged tools)":  # The ADK sums up parallel calls, each of which has a span of its own.
        found.kind = "other"


def _read_model(found: Step, fields: Attributes, span: Span) -> None:
    found.model = fields.text(*_MODEL)
    for prefix in ("gen_ai.usage.", "llm.token_count.", "ai.usage."):
        counts = {name.removeprefix(prefix): value for name, value in fields.items() if name.startswith(prefix)}
        found.usage = found.usage or usage_of(counts, cache_included=True)
    asked, answered = _from_events(fields, span)
    inputs = _inputs(fields) or asked
    if inputs:
        instructions = plain_text(decoded(fields.get("gen_ai.system_instructions")))
        found.inputs = [*said("system", instructions), *inputs]
    else:
        found.take_request(first(fields, "gcp.vertex.agent.llm_request", *_INPUT))
    found.outputs = _outputs(fields) or answered
    if not found.outputs:
        found.take_reply(first(fields, "gcp.vertex.agent.llm_response", "gen_ai.output", *_OUTPUT))
    if whole := listed(decoded(first(fields, "gen_ai.tool.definitions", "ai.prompt.tools"))):
        found.tools = [decoded(tool) for tool in whole]
        found.has_all_tools = True
    elif not found.tools:
        offered = [mapping(mapping(each).get("tool")).get("json_schema") for each in listed(fields.tree("llm.tools"))]
        found.tools = [decoded(tool) for tool in offered] or listed(fields.tree("llm.request.functions"))


def _inputs(fields: Attributes) -> list[Any]:
    if whole := decoded(first(fields, "gen_ai.input.messages", "ai.prompt.messages")):
        return listed(whole)
    numbered = [] if "gen_ai.prompt" in fields else listed(fields.tree("gen_ai.prompt"))
    return _openinference(fields, "llm.input_messages") or [_openllmetry(each, "user") for each in numbered]


def _outputs(fields: Attributes) -> list[Any]:
    if whole := decoded(fields.get("gen_ai.output.messages")):
        return as_reply(whole)
    text = first(fields, "ai.response.text", "ai.response.object")
    calls = decoded(fields.get("ai.response.toolCalls"))
    if text or calls:
        reasoning = fields.get("ai.response.reasoning")
        return [{"role": "assistant", "content": text, "reasoning": reasoning, "tool_calls": calls}]
    numbered = [] if "gen_ai.completion" in fields else listed(fields.tree("gen_ai.completion"))
    return _openinference(fields, "llm.output_messages") or [_openllmetry(each, "assistant") for each in numbered]


def _openinference(fields: Attributes, prefix: str) -> list[Any]:
    entries = []
    for item in listed(fields.tree(prefix)):
        message = mapping(mapping(item).get("message"))
        parts = [mapping(mapping(part).get("message_content")) for part in listed(message.get("contents"))]
        calls = [mapping(mapping(call).get("tool_call")) for call in listed(message.get("tool_calls"))]
        entry: dict[str, Any] = {"role": "assistant"}
        entry |= {key: message[key] for key in ("role", "name", "tool_call_id") if key in message}
        parts = [part for part in parts if part.get("type") not in (None, "tool_use")]  # A call may be among them too.
        entry["content"] = message.get("content") or parts or ""
        if name := message.get("function_call_name"):
            calls.append({"function": {"name": name, "arguments": message.get("function_call_arguments_json")}})
        if entry.get("tool_call_id"):
            entry["role"] = "tool"  # Anthropic's results stand in a user's message.
        if calls:
            entry["tool_calls"] = calls
        entries.append(entry)
    return entries


def _openllmetry(given: Any, role: str) -> Any:
    entry = {"role": role, "content": "", **mapping(given)}
    parts = decoded(entry["content"])
    if isinstance(parts, list) and parts and all("type" in mapping(part) for part in parts) and entry["role"] != "tool":
        entry["content"] = [part for part in parts if part["type"] != "tool_use" or not entry.get("tool_calls")]
    return entry | {"role": role} if entry["role"] == "unknown" else entry


def _from_events(fields: Attributes, span: Span) -> tuple[list[Any], list[Any]]:
    """A request's and a reply's entries in the older conventions, which give an event for each message.

    Some libraries put those events in an attribute.
    """
    inside = [
        (string(mapping(each).get("event.name")), mapping(each)) for each in listed(decoded(fields.get("events")))
    ]
    inputs: list[Any] = []
    outputs: list[Any] = []
    for name, given in (*span.events, *inside):
        body = mapping(decoded(first(given, "gen_ai.event.content", "event.body", "body"))) or given
        if name == "gen_ai.choice":
            message = decoded(body.get("message", body))
            if isinstance(message, dict):
                outputs.append(_event_entry("assistant", message))
            else:
                outputs += as_reply(body["message"])
        elif name.startswith("gen_ai.") and name.endswith(".message"):
            inputs.append(_event_entry(name.split(".")[1], body))
    return inputs, outputs


def _event_entry(role: str, body: dict[str, Any]) -> dict[str, Any]:
    content = body.get("content")
    blocks = decoded(content)
    own = {"text", "toolUse", "toolResult", "type"}
    if isinstance(blocks, list) and blocks and all(not own.isdisjoint(mapping(block)) for block in blocks):
        content = blocks
    entry = {"role": role, "content": "" if content is None else content}
    if calls := decoded(body.get("tool_calls")):
        entry["tool_calls"] = calls
    call_id = first(body, "id", "tool_call_id")
    if role == "tool" and call_id:
        entry["tool_call_id"] = call_id
    return entry
