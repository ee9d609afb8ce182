"""What the shape of a trace says: which steps are a sub-agent's, and which record one request or run twice."""

from collections import defaultdict
from collections.abc import Iterator

from loops.transcripts.readers import read_entry
from loops.transcripts.traces.step import Step
from loops.transcripts.transcript import Message

_DEEPEST = 200  # Also ends a walk along parents that go round in a circle.
# The fields that the kept record of a step takes from its other record, if it lacks them.
_FILLED = ("model", "usage", "inputs", "outputs", "tools", "has_all_tools", "call_id", "arguments", "result", "error")


def arrange(steps: list[Step]) -> list[Step]:
    """The requests and runs, each once and marked with its sub-agent. The steps are in order, and stay so."""
    by_id = {(step.trace, step.id): step for step in steps}
    inner: dict[Step, list[Step]] = defaultdict(list)  # The steps that record again what another one covers.
    working = [step for step in steps if step.kind in ("model", "tool") or step.outputs]
    for step in working:
        above = list(_ancestors(step, by_id))
        if outer := _outer(step, above):
            inner[outer].append(step)
        # A tool's span inside a span of the same tool is one run, and no sub-agent.
        others = [each for each in above if not (each.kind == step.kind == "tool" and each.name == step.name)]
        _mark_sub_agent(step, others)
    for outer, held in inner.items():
        if len(held) == 1 and outer.kind == held[0].kind:
            _fill(held[0], outer)
    return _without_twins([step for step in working if step not in inner])


def _ancestors(step: Step, by_id: dict[tuple[str, str], Step]) -> Iterator[Step]:
    current = step
    for _ in range(_DEEPEST):
        parent = by_id.get((current.trace, current.parent))
        if parent is None or parent is step:
            return
        yield parent
        current = parent


def _outer(step: Step, above: list[Step]) -> Step | None:
    """The step above this one that records the same request or run, if there is one."""
    for each in above:
        if each.kind == "tool":
            return each if step.kind == "tool" and each.name == step.name and not _ids_differ(each, step) else None
        if each.kind == "model" or each.outputs:
            return each if step.kind != "tool" else None
        if each.kind == "agent" and step.kind == "tool":
            return None
    return None


def _ids_differ(one: Step, other: Step) -> bool:
    return bool(one.call_id and other.call_id) and one.call_id != other.call_id


def _mark_sub_agent(step: Step, above: list[Step]) -> None:
    """Set a step's thread and sub-agent. A sub-agent runs inside a tool, or is a named agent inside another."""
    agent: Step | None = None
    for each in above:
        if each.kind == "tool":
            step.thread = each.id
            step.sub_agent = agent.name if agent else each.name
            return
        if each.kind == "agent" and each.name:
            if agent and agent.name != each.name:
                step.thread = agent.id
                step.sub_agent = agent.name
                return
            agent = each


def _fill(kept: Step, other: Step) -> None:
    for name in _FILLED:
        if not getattr(kept, name) and getattr(other, name):
            setattr(kept, name, getattr(other, name))


def _without_twins(steps: list[Step]) -> list[Step]:
    """Merge the two records of a request that a framework and the provider's SDK have each made.

    They stand side by side in the tree, and one lies within the other's time. The one whose calls have ids is kept.
    """
    kept: list[Step] = []
    latest: dict[tuple[str, str], int] = {}
    for step in steps:
        at = latest.get((step.trace, step.thread))
        if step.kind != "model":
            kept.append(step)
        elif at is not None and _are_twins(kept[at], step):
            better, other = kept[at], step
            if _call_ids(_replies(other)) and not _call_ids(_replies(better)):
                better, other = other, better
            _fill(better, other)
            kept[at] = better
        else:
            latest[step.trace, step.thread] = len(kept)
            kept.append(step)
    return kept


def _are_twins(outer: Step, inner: Step) -> bool:
    if not (outer.at and inner.started_at and inner.at and inner.started_at < outer.at and inner.at <= outer.at):
        return False
    one, other = _replies(outer), _replies(inner)
    if not one or not other:  # Only the usage can tell, since one of them did not record its reply.
        return bool(one or other) and outer.usage is not None and outer.usage == inner.usage
    ids, other_ids = _call_ids(one), _call_ids(other)
    return _text_and_tools(one) == _text_and_tools(other) and (ids == other_ids or not ids or not other_ids)


def _replies(step: Step) -> list[Message]:
    return [read_entry(entry)[1] for entry in step.outputs]


def _call_ids(messages: list[Message]) -> set[str]:
    return {call.call_id for message in messages for call in message.calls if call.call_id}


def _text_and_tools(messages: list[Message]) -> tuple[str, str]:
    text = "".join(message.text.strip() for message in messages)
    return text, "".join(call.tool for message in messages for call in message.calls)
