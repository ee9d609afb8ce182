"""Which spans belong to an erased conversation.

Exporters send spans late, and send them again. So an erasure leaves digests of what it erased, with its time, and a
span that began before that time is dropped whenever it turns up. One that began later is recorded anew.
"""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from loops.core.digests import digest
from loops.ingest.models import ErasedName
from loops.ingest.traces.spans import Sender
from loops.ingest.traces.steps import StoredStep

_DEEPEST = 200  # This also ends a walk along parents that go round in a circle.
_AT_ONCE = 10_000  # SQLite limits the parameters of a statement.


class Sifted(NamedTuple):
    kept: list[StoredStep]
    cut_at: datetime | None  # If steps were dropped for their conversation's name: when that was erased.


def part_of(trace_key: str) -> str:
    """The digest that says that some of this trace was erased, by the name of a conversation."""
    return digest(["part", trace_key])


def remember(times: dict[str, datetime]) -> None:
    """Store when each of these digests was erased."""
    rows = [ErasedName(digest=key, erased_at=moment) for key, moment in times.items()]
    ErasedName.objects.bulk_create(rows, update_conflicts=True, update_fields=["erased_at"], unique_fields=["digest"])


def digests_about(sender: Sender, steps: Collection[StoredStep]) -> list[str]:
    """All the digests under which an erasure could concern these steps."""
    traces = [sender.key("trace", trace) for trace in {step.trace for step in steps}]
    names = {step.conversation for step in steps} - {""}
    return [*traces, *map(part_of, traces), *(key for name in names for key in sender.keys_of(name))]


def times_of(digests: list[str]) -> dict[str, datetime]:
    """When each of these was last erased, if it was."""
    times: dict[str, datetime] = {}
    for start in range(0, len(digests), _AT_ONCE):
        found = ErasedName.objects.filter(digest__in=digests[start : start + _AT_ONCE])
        times.update(found.values_list("digest", "erased_at"))
    return times


def sift(sender: Sender, steps: list[StoredStep], times: dict[str, datetime]) -> Sifted:
    """Drop the erased ones among the steps of one trace, which are in order."""
    trace, key = _Trace(steps), sender.key("trace", steps[0].trace)
    names_erased_at = {}
    for name in {step.conversation for step in steps} - {""}:
        if moments := [times[each] for each in sender.keys_of(name) if each in times]:
            names_erased_at[name] = max(moments)
    kept, dropped_at = [], []
    for step in steps:
        by_name = [
            names_erased_at[name] for name in trace.owners(step) if _began_before(step, names_erased_at.get(name))
        ]
        with_the_trace = _began_before(step, times.get(key))
        may_be_of_erased_part = _began_before(step, times.get(part_of(key))) and not trace.is_accounted_for(step)
        if not (by_name or with_the_trace or may_be_of_erased_part):
            kept.append(step)
        dropped_at += by_name
    return Sifted(trace.with_bare_parents(kept), max(dropped_at, default=None))


def _began_before(step: StoredStep, moment: datetime | None) -> bool:
    return moment is not None and (step.started_at is None or step.started_at < moment)


class _Trace:
    """Says whose each step of a trace is, where the trace names several conversations."""

    def __init__(self, steps: list[StoredStep]) -> None:
        self._by_id = {step.id: step for step in steps}
        self._known_names = {step.conversation for step in steps if not step.has_just_arrived}
        self._named_within: dict[StoredStep, set[str]] = defaultdict(set)
        outside_tools = []
        for step in steps:
            if step.conversation:
                for above in self._ancestry(step):
                    self._named_within[above].add(step.conversation)
                if not self._unnamed_tools_around(step):
                    outside_tools.append(step)
        self._last_named: dict[StoredStep, str] = {}
        name = outside_tools[0].conversation if outside_tools else ""
        naming = set(outside_tools)
        for step in steps:
            if step in naming:
                name = step.conversation
            self._last_named[step] = name

    def owners(self, step: StoredStep) -> set[str]:
        """A step belongs to each conversation that it names, or that a step around it names.

        Many tracers name one only on requests to the model, which leaves two guesses. An agent's span may quote
        anything that ran within it, so it belongs to all of those. A tool's run, with any sub-agent inside it, belongs
        to the conversation that was last named before it.
        """
        owners = self._names(step)
        if not owners and step.kind == "agent":
            owners = self._named_within[step]
        if not owners:
            owners = {self._last_named[step]}
        return owners | {self._last_named[tool] for tool in self._unnamed_tools_around(step)}

    def is_accounted_for(self, step: StoredStep) -> bool:
        """Whether a step is surely none of an erased part's, though the spans of that part are gone."""
        if not step.has_just_arrived:
            return True
        names = self._names(step)
        if not names or self._unnamed_tools_around(step):
            return False
        # Under an unknown parent, a new name may be that of an erased conversation's sub-agent.
        return names <= self._known_names or not self._ancestry(step)[-1].parent

    def with_bare_parents(self, kept: list[StoredStep]) -> list[StoredStep]:
        """These steps, with each dropped step around them emptied of content. It may be all that names their owner."""
        around = {each for step in kept for each in self._ancestry(step)}.difference(kept)
        return sorted([*kept, *map(_bare, around)], key=StoredStep.order)

    def _ancestry(self, step: StoredStep) -> list[StoredStep]:
        """The step itself, its parent, and so on."""
        ancestry = [step]
        while ancestry[-1].parent in self._by_id and len(ancestry) < _DEEPEST:
            ancestry.append(self._by_id[ancestry[-1].parent])
        return ancestry

    def _names(self, step: StoredStep) -> set[str]:
        return {each.conversation for each in self._ancestry(step)} - {""}

    def _unnamed_tools_around(self, step: StoredStep) -> list[StoredStep]:
        """The tools' runs that hold this step, outside every step that names a conversation."""
        tools = []
        for each in reversed(self._ancestry(step)):
            if each.conversation:
                break
            if each.kind == "tool":
                tools.append(each)
        return tools


def _bare(step: StoredStep) -> StoredStep:
    bare = StoredStep(step.trace, step.id, step.parent, step.raw)
    bare.started_at, bare.at, bare.conversation = step.started_at, step.at, step.conversation
    return bare
