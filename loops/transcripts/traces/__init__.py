"""Traces, from OpenTelemetry, Langfuse or LangSmith, become transcripts.

A trace is a tree of timed steps, and each request to a model repeats the conversation so far. Reading has four stages:

1. `spans` gives every kind of OpenTelemetry span one shape.
2. `conventions`, `langfuse` and `langsmith` each turn their own records into a `Step`.
3. `tree` finds the steps of sub-agents, and the steps that were recorded twice.
4. `assembling` puts each message into the transcript once, and `repeats` spares it from reading every history in full.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from loops.core import jsontext
from loops.transcripts.readers.parts import listed
from loops.transcripts.source import UnreadableError
from loops.transcripts.traces import conventions, langfuse, langsmith, spans
from loops.transcripts.traces.assembling import assemble
from loops.transcripts.traces.conventions import CONVERSATION_ATTRIBUTES, outline_of
from loops.transcripts.traces.spans import spans_in
from loops.transcripts.traces.step import Step
from loops.transcripts.transcript import Transcript

__all__ = [
    "CONVERSATION_ATTRIBUTES",
    "as_one",
    "from_spans",
    "is_trace",
    "outline_of",
    "read_documents",
    "spans_in",
    "step_of",
]


def step_of(span: dict[str, Any]) -> Step:
    """Read one plain span as a step, which has its `kind`, `trace`, `id`, `conversation` and `service`."""
    return conventions.step(spans.read(span))


def from_spans(plain: Iterable[dict[str, Any]]) -> list[Transcript]:
    """One transcript for each conversation, or for each trace that names none. Order and repeats change nothing.

    Include the spans that surround the requests and tools, since they tell whose sub-agent a step is.
    """
    return list(_transcripts("otel", map(step_of, plain), by_conversation=True))


def as_one(steps: Iterable[Step]) -> Transcript | None:
    """Assemble the steps of one conversation, given once each and in order. None if none is a request or a tool."""
    transcript = assemble("otel", list(steps))
    return transcript if transcript.messages else None


def is_trace(value: Any) -> bool:
    return isinstance(value, dict) and (spans.holds(value) or langfuse.holds(value) or langsmith.holds(value))


def read_documents(placed: Iterable[tuple[str, Any]]) -> Iterator[Transcript]:
    """Read each trace of a file as its own transcript, so that a later export of the session adds only what is new."""
    steps: dict[str, list[Step]] = defaultdict(list)
    runs: list[dict[str, Any]] = []
    for place, value in placed:
        for member in listed(value):
            if not is_trace(member):
                raise UnreadableError("not part of a trace, as what stands before it is", place)
            if langfuse.holds(member):
                steps["langfuse"] += langfuse.steps(member)
            elif langsmith.holds(member):
                runs.append(member)
            else:
                steps["otel"] += map(step_of, spans_in(member))
    steps["langsmith"] = langsmith.steps(runs)
    found = [each for name, some in steps.items() for each in _transcripts(name, some, by_conversation=False)]
    if not found:
        raise UnreadableError("a trace with no request to a model and no tool call in a convention that lint knows")
    for transcript in found:
        if len(found) == 1:
            transcript.place = ""
        yield transcript


def _each_once(steps: Iterable[Step]) -> list[Step]:
    """The steps in order of time. Of two with the same id, the fuller is kept."""
    unique: dict[tuple[str, str], Step] = {}
    for step in steps:
        other = unique.setdefault((step.trace, step.id), step)
        if other.raw is not step.raw and other.raw != step.raw:  # Sent again with more in it.
            unique[step.trace, step.id] = max(other, step, key=_fullness)
    return sorted(unique.values(), key=Step.order)


def _transcripts(format_name: str, steps: Iterable[Step], by_conversation: bool) -> Iterator[Transcript]:
    traces: dict[str, list[Step]] = defaultdict(list)
    for step in _each_once(steps):
        traces[step.trace].append(step)
    groups: dict[tuple[str, str], list[Step]] = defaultdict(list)
    for trace, members in traces.items():
        # A sub-agent may name a conversation of its own, so the earliest counts.
        conversation = next((step.conversation for step in members if step.conversation), "")
        if by_conversation and conversation:
            groups["conversation", conversation] += members
        else:
            groups["trace", trace] += members
    for (noun, name), members in groups.items():
        transcript = assemble(format_name, sorted(members, key=Step.order))
        transcript.place = f"{noun} {name}"
        if transcript.messages:
            yield transcript


def _fullness(step: Step) -> tuple[int, str]:
    text = jsontext.dumps(step.raw, sort_keys=True)
    return len(text), text
