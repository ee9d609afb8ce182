"""Steps of the Agent Trajectory Interchange Format, which Harbor writes. A step holds its calls and their results."""

from typing import Any

from loops.transcripts.readers.chat import read_call
from loops.transcripts.readers.facts import moment, usage_of
from loops.transcripts.readers.parts import Parts, first_item, listed, mapping, object_text, string
from loops.transcripts.transcript import Call, Message, Result, Role

KEYS = frozenset({"message", "reasoning_content", "tool_calls", "observation", "metrics", "extra"})
_SOURCES: dict[str, Role] = {"system": "system", "user": "user", "agent": "assistant"}


def read(entry: dict[str, Any]) -> Message | None:
    role = _SOURCES.get(string(entry.get("source"))) if "step_id" in entry else None
    if role is None:
        return None
    parts = Parts()
    parts.add_content(entry.get("message") or None)
    if reasoning := entry.get("reasoning_content"):
        parts.add_reasoning(entry, reasoning)
    for call in map(mapping, listed(entry.get("tool_calls"))):
        if "function" in call:
            parts.calls.append(read_call(call))
        else:
            call_id = string(call.get("tool_call_id")) or None
            parts.calls.append(Call(call_id, string(call.get("function_name")), object_text(call.get("arguments"))))
    feedback = _add_results(listed(mapping(entry.get("observation")).get("results")), parts)
    message = parts.message(role)
    message.usage, message.at = usage_of(entry.get("metrics")), moment(entry.get("timestamp"))
    message.model = string(entry.get("model_name"))
    message.then = tuple(Message("user", text) for text in feedback if text)
    return message


def _add_results(results: list[Any], parts: Parts) -> list[str]:
    """Add a step's results to its parts. Returns the texts that answer no call, as an agent without tools gets."""
    unnamed = []
    for result in map(mapping, results):
        text = "" if result.get("content") is None else parts.result_text(result["content"])
        parts.extras += listed(result.get("subagent_trajectory_ref"))
        if call_id := string(result.get("source_call_id")):
            run = mapping(first_item(result.get("subagent_trajectory_ref")))
            run_id = string(run.get("trajectory_id") or run.get("session_id"))
            parts.results.append(Result(call_id, None, text, run_id=run_id))
        else:
            unnamed.append(text)
    answered = {result.call_id for result in parts.results}
    waiting = [call for call in parts.calls if call.call_id not in answered]
    if not (waiting and unnamed):
        return unnamed
    # A terminal agent sends several commands and sees one screen, which then answers them all.
    texts = unnamed if len(unnamed) == len(waiting) else ["\n".join(unnamed)] * len(waiting)
    parts.results += [Result(call.call_id, call.tool, text) for call, text in zip(waiting, texts, strict=True)]
    return []
