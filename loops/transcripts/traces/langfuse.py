"""Langfuse's exports: a trace with its observations, a list or page of observations, or one generation."""

from typing import Any

from loops.transcripts.readers.facts import moment, usage_of
from loops.transcripts.readers.parts import decoded, first, first_item, listed, mapping, string
from loops.transcripts.traces.spans import attributes_of
from loops.transcripts.traces.step import Kind, Step

Json = dict[str, Any]
_KINDS: dict[str, Kind] = {"GENERATION": "model", "TOOL": "tool", "AGENT": "agent"}
_TYPES = (*_KINDS, "SPAN", "EVENT", "CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL")


def holds(value: Json) -> bool:
    sample = mapping(first_item(first(value, "observations", "data"), default=value))
    return sample.get("type") in _TYPES and not {"input", "output", "traceId", "startTime"}.isdisjoint(sample)


def steps(value: Json) -> list[Step]:
    trace = mapping(value.get("trace")) or value
    observations = [each for each in listed(first(value, "observations", "data")) if isinstance(each, dict)]
    if not observations:
        return [_step(value, {}, 0)]
    found = [_step(each, trace, number) for number, each in enumerate(observations)]
    found[0].beside["trace"] = [trace.get("input"), trace.get("output")]
    return found


def _step(given: Json, trace: Json, number: int) -> Step:
    own = string(given.get("id")) or f"{number:09}"
    parent = string(first(given, "parentObservationId", "parent_observation_id"))
    step = Step(string(first(given, "traceId", "trace_id") or trace.get("id")) or own, own, parent, given)
    step.kind = _KINDS.get(string(given.get("type")), "other")
    step.error = _error(given)
    step.started_at = moment(first(given, "startTime", "start_time"))
    step.at = moment(first(given, "endTime", "end_time"))
    step.conversation = string(given.get("sessionId") or trace.get("sessionId"))
    metadata = mapping(decoded(given.get("metadata")))
    attributes = attributes_of(metadata.get("attributes"))
    step.name = attributes.text("gen_ai.tool.name", "ai.toolCall.name", "tool.name") or string(given.get("name"))
    if step.kind == "other" and attributes.text("gen_ai.tool.name", "ai.toolCall.name"):  # From before it had types.
        step.kind = "tool"
    if step.kind == "tool":
        step.call_id = attributes.text("gen_ai.tool.call.id", "ai.toolCall.id")
        step.take_run(given.get("input"), given.get("output"))
    elif step.kind == "model":
        step.model = string(first(given, "model", "providedModelName"))
        step.usage = usage_of(decoded(first(given, "usageDetails", "usage_details"))) or usage_of(given.get("usage"))
        step.take_request(given.get("input"))
        step.take_reply(given.get("output"))
        # Its LangChain integration lists the tools as messages.
        declared = [each for each in step.inputs if _is_declaration(mapping(each))]
        step.inputs = [each for each in step.inputs if not _is_declaration(mapping(each))]
        in_metadata = [decoded(tool) for tool in listed(metadata.get("tools"))]
        step.tools = step.tools or [each["content"] for each in declared] or in_metadata
    else:
        step.beside = {"input": given.get("input"), "output": given.get("output")}
    if step.kind == "agent":
        step.name = attributes.text("gen_ai.agent.name", "agent.name", "graph.node.id")
    return step


def _error(given: Json) -> str:
    if given.get("level") != "ERROR":
        return ""
    return string(given.get("statusMessage")) or "It failed."


def _is_declaration(entry: Json) -> bool:
    content = mapping(entry.get("content"))
    has_schema = "function" in content or "input_schema" in content
    return has_schema and entry.get("role") == "tool" and "tool_call_id" not in entry
