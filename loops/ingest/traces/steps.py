"""The steps of a traced conversation, stored so that each message takes its room, and its time, only once.

Every request to a model repeats the conversation so far, and the tools. Kept as they were sent, a conversation's spans
would grow with the square of its length. So each span is read once, and its step then refers to an earlier step for
the entries that the two share.
"""

import json
import operator
from collections import deque
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields
from datetime import datetime
from itertools import takewhile
from typing import Any, NamedTuple

from loops.core import jsontext
from loops.core.completion import Usage
from loops.ingest.fingerprints import digest_of
from loops.transcripts import source, traces
from loops.transcripts.traces.step import Step

_REPEATED = ("inputs", "tools")
_TIMES = ("started_at", "at")
_FIELDS = [each.name for each in fields(Step)]
_SOURCES_TRIED = 8  # Sub-agents that run side by side take turns, so the last request may be another's.
_OPENING = 3  # So many entries at the start may differ each time, as instructions that hold the time do.


class Repeat(NamedTuple):
    """`length` entries of a list, from `start` on, are those of an earlier step's list from `source_start` on."""

    source: "StoredStep"
    source_start: int
    start: int
    length: int


@dataclass(slots=True, eq=False)
class StoredStep(Step):
    """A step whose `raw` is only the size and the digest of its span. Those choose between two spans with one id."""

    repeats: dict[str, Repeat] = field(default_factory=dict)  # By the name of the list.
    has_just_arrived: bool = False


def read(span: dict[str, Any], *, has_just_arrived: bool) -> StoredStep:
    found, text = traces.step_of(span), json.dumps(span, sort_keys=True)
    step = StoredStep(**{name: getattr(found, name) for name in _FIELDS}, has_just_arrived=has_just_arrived)
    step.raw = [len(text), digest_of(text)]
    return step


def each_once(steps: Iterable[StoredStep]) -> list[StoredStep]:
    """These steps in order of time, each once. A span that is sent again replaces the first only if it holds more."""
    by_id: dict[tuple[str, str], StoredStep] = {}
    for step in steps:
        other = by_id.setdefault((step.trace, step.id), step)
        if step.raw > other.raw:
            by_id[step.trace, step.id] = step
    return sorted(by_id.values(), key=Step.order)


def pack(steps: Iterable[StoredStep]) -> str:
    """The steps as JSON, for `unpack`. Call it before the steps are assembled, which changes them."""
    records: list[dict[str, Any]] = []
    positions: dict[StoredStep, int] = {}
    sources: dict[str, deque[StoredStep]] = {name: deque(maxlen=_SOURCES_TRIED) for name in _REPEATED}
    for step in steps:
        record = {name: getattr(step, name) for name in _FIELDS}
        record["usage"] = asdict(step.usage) if step.usage else None
        for name in _TIMES:
            record[name] = record[name].isoformat() if record[name] else None
        for name in _REPEATED:
            if not record[name]:
                continue
            repeat = step.repeats.get(name)
            if repeat is None or repeat.source not in positions:
                repeat = _find_repeat(record[name], name, sources[name])
            if repeat:
                record[name] = record[name][: repeat.start] + record[name][repeat.start + repeat.length :]
                record[f"repeated_{name}"] = [positions[repeat.source], *repeat[1:]]
            sources[name].appendleft(step)
        positions[step] = len(records)
        records.append(record)
    return jsontext.dumps(records)


def unpack(text: str) -> list[StoredStep]:
    """The steps that `pack` wrote. Steps that repeat an entry share one object for it."""
    steps: list[StoredStep] = []
    for record in source.decode(text):
        step = StoredStep(**{name: value for name, value in record.items() if name in _FIELDS})
        step.usage = Usage(**record["usage"]) if record["usage"] else None
        for name in _TIMES:
            setattr(step, name, datetime.fromisoformat(record[name]) if record[name] else None)
        for name in _REPEATED:
            if f"repeated_{name}" in record:
                position, source_start, start, length = record[f"repeated_{name}"]
                step.repeats[name] = Repeat(steps[position], source_start, start, length)
                getattr(step, name)[start:start] = getattr(steps[position], name)[source_start : source_start + length]
        steps.append(step)
    return steps


def _find_repeat(entries: list[Any], name: str, sources: Iterable[StoredStep]) -> Repeat | None:
    """Find a run of these entries in an earlier step: the first that covers most of them, or else the longest."""
    longest = None
    for step in sources:
        earlier = getattr(step, name)
        for start, entry in enumerate(entries[:_OPENING]):
            if earlier[start : start + 1] == [entry]:
                source_start = start
            elif entry in earlier:  # The client has trimmed the history.
                source_start = earlier.index(entry)
            else:
                continue
            length = sum(takewhile(bool, map(operator.eq, entries[start:], earlier[source_start:])))
            if longest is None or length > longest.length:
                longest = Repeat(step, source_start, start, length)
            if 2 * length > len(entries):
                return longest
    return longest
