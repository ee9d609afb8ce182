"""The rows of a comparison: what each task said or called at one place, with the differences marked."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from console.pages.debug.common import excerpt
from loops.core import jsontext
from loops.core.arguments import ArgumentError, field_path, parse_arguments
from loops.core.masking import Mask
from loops.core.vocabulary import Outcome
from loops.models import Message, Proposal, Round, Source, Task, ToolResult
from loops.models.transcript import Entry, load_transcript, result_of
from loops.replay.sendable import spoken
from loops.transcripts.diff import ABSENT, Pair, Step, align, changes
from loops.transcripts.wording import changes_in_wording

Item = Message | Round | Proposal  # A round stands for its text.
_MOST_FIELDS = 20
_UNREADABLE = (ValueError, ArithmeticError, RecursionError)


class Side:
    def __init__(self, task: Task, other: Task) -> None:
        whole = load_transcript(task)
        entries = spoken(whole)
        if other.is_eval and other.parent_id == task.pk:  # An eval asks for one turn, so later ones are no difference.
            asked = other.messages.filter(role="user", after_round__lte=other.forked_after or 0).count()
            opens = [at for at, entry in enumerate(entries) if isinstance(entry, Message) and entry.role == "user"]
            entries = entries[: next(iter(opens[asked:]), None)]
        self.task, self.is_cut = task, len(entries) < len(spoken(whole))
        self.items: list[Item] = [item for entry in entries for item in _items(entry)]
        own = (entry.text for entry in whole if isinstance(entry, Message) and entry.role == "system")
        self.instructions: str = (task.setup and task.setup.value.get("system")) or "\n\n".join(own)


def _items(entry: Entry) -> list[Item]:
    if isinstance(entry, Message):
        return [entry]
    return [*([entry] if (entry.text or "").strip() else []), *entry.proposed]


def _step(item: Item) -> Step:
    """To the alignment, a message is a call to a tool that cannot exist."""
    if isinstance(item, Proposal):
        return Step(item.tool, item.arguments or "", result.text if (result := result_of(item)) else None)
    return Step(f"\x00{_speaker(item)}", (item.text or "").strip(), None)


def _speaker(item: Message | Round) -> str:
    if isinstance(item, Message):
        return item.role.capitalize()
    return "Assistant" if item.is_accepted else "Assistant, not used"


@dataclass
class Row:
    items: tuple[Item | None, Item | None]
    pair: Pair

    @property
    def is_call(self) -> bool:
        return any(isinstance(item, Proposal) for item in self.items)

    @property
    def results(self) -> list[ToolResult | None]:
        return [result_of(item) if isinstance(item, Proposal) else None for item in self.items]

    @property
    def result_differs(self) -> bool:
        one, other = self.results
        if not (one and other and self.pair.result_differs):
            return self.pair.result_differs
        if Source.SIMULATED in (one.source, other.source):  # Its text is made up: only success or failure counts.
            return one.outcome != other.outcome
        try:
            return bool(changes(jsontext.loads(one.text), jsontext.loads(other.text)))
        except _UNREADABLE:
            return True

    @property
    def differs(self) -> bool:
        return None in self.items or bool(self.pair.argument_paths) or self.result_differs

    def shown(self, mask: Mask) -> dict[str, Any]:
        result_differs = self.result_differs
        cells = self._calls(mask, result_differs) if self.is_call else self._texts(mask)
        return {"row": self, "differs": self.differs, "result_differs": result_differs, "cells": cells}

    def _texts(self, mask: Mask) -> list[dict[str, Any] | None]:
        said = [item if isinstance(item, Message | Round) else None for item in self.items]
        marked = _marked(*(excerpt(mask.text(item.text or "")) if item else None for item in said))
        return [
            {"speaker": _speaker(item), "pieces": pieces} if item else None
            for item, pieces in zip(said, marked, strict=True)
        ]

    def _calls(self, mask: Mask, result_differs: bool) -> list[dict[str, Any] | None]:
        told = [mask.json(result.text) if result else None for result in self.results]
        changed = _changed_in_results(*told) if result_differs else [{}, {}]
        return [
            {
                "call": call,
                "tool": mask.text(call.tool),
                "arguments": _arguments(mask.json(call.arguments or ""), self.pair.argument_paths),
                "outcome": result and _outcome(result),
                "told": excerpt(text or ""),
                **marks,
            }
            if isinstance(call, Proposal)
            else None
            for call, result, text, marks in zip(self.items, self.results, told, changed, strict=True)
        ]


def rows_of(left: Side, right: Side) -> list[Row]:
    pairs = align(list(map(_step, left.items)), list(map(_step, right.items))).pairs
    return [
        Row((None if p.left is None else left.items[p.left], None if p.right is None else right.items[p.right]), p)
        for p in pairs
    ]


def _outcome(result: ToolResult) -> str:
    if result.source == Source.SIMULATED:
        return "Simulated: did not run"
    if result.outcome == Outcome.UNKNOWN:
        return "Unknown in the original"
    return " · ".join(filter(None, [result.outcome.capitalize(), result.source]))


def _marked(left: str | None, right: str | None) -> list[list[tuple[str, str]]]:
    """Each text in pieces, with what the other lacks marked."""
    if left is None or right is None or left == right:
        return [[("same", text or "")] for text in (left, right)]
    pieces = changes_in_wording(left, right)
    return [
        [("marked" if kind == own else kind, text) for kind, text in pieces if kind in ("same", own)]
        for own in ("removed", "added")
    ]


def _changed_in_results(left: str | None, right: str | None) -> list[dict[str, Any]]:
    """The fields that differ; or, for results that are plain text, the words."""
    if left is None or right is None:
        return [{}, {}]
    try:
        found = changes(jsontext.loads(left), jsontext.loads(right))
    except _UNREADABLE:
        return [{"pieces": pieces} for pieces in _marked(excerpt(left), excerpt(right))]
    return [
        {
            "fields": [_Field(path, _value(values[side]), True) for path, *values in found[:_MOST_FIELDS]],
            "more_fields": max(len(found) - _MOST_FIELDS, 0),
        }
        for side in (0, 1)
    ]


@dataclass(frozen=True)
class _Field:
    path: str
    value: str
    differs: bool


def _value(value: Any) -> str:
    return "(absent)" if value is ABSENT else excerpt(jsontext.dumps(value), 500)


def _arguments(masked: str, differing: tuple[str, ...]) -> list[_Field]:
    try:
        leaves = list(_leaves(parse_arguments(masked), ()))
    except ArgumentError:
        return [_Field("", excerpt(masked), bool(differing))]

    def differs(path: str) -> bool:
        return any(not each or f"{path}.".startswith(f"{each}.") or each.startswith(f"{path}.") for each in differing)

    return [_Field(path, _value(value), differs(path)) for path, value in leaves]


def _leaves(value: Any, path: tuple[str | int, ...]) -> Iterator[tuple[str, Any]]:
    if value and isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, key))
    elif path:
        yield field_path(path), value
