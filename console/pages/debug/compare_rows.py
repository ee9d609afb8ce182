"""The rows of a comparison: what each task said or called at one place, with the differences marked."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from console.pages.debug.common import EXCERPT_LENGTH, excerpt
from loops.core import jsontext
from loops.core.arguments import ArgumentError, field_path, parse_arguments
from loops.core.digests import digest
from loops.core.masking import Mask
from loops.core.vocabulary import Outcome
from loops.models import Message, Proposal, Round, Source, Task, ToolResult
from loops.models.transcript import Entry, operation_of, result_of
from loops.replay.sendable import is_imported_media
from loops.runner.loop import copies
from loops.transcripts.diff import ABSENT, Pair, Step, align, changes, differing_paths
from loops.transcripts.wording import changes_in_wording


@dataclass(frozen=True)
class Attached:
    """A picture or other content that is not text. Two are the same if their bytes are."""

    kind: str
    digest: str


Item = Message | Round | Proposal | Attached  # A round stands for its text.
_LONGEST_VALUE = 500
_BEFORE_A_CHANGE = 100
_MOST_FIELDS = 20
_WENT_WRONG = (Outcome.FAILED, Outcome.REFUSED)
_UNREADABLE = (ValueError, ArithmeticError, RecursionError)


class Side:
    """One task's messages, texts and calls, as far as they are compared with `other`."""

    def __init__(self, task: Task, other: Task) -> None:
        whole = copies.load_history(task)
        compared = [entry for entry in whole if copies.was_sent(entry) or _is_imported_content(entry)]
        entries = compared
        if other.is_eval and other.parent_id == task.pk:  # An eval asks for one turn, so later ones are no difference.
            said = (entry for entry in copies.load_history(other) if isinstance(entry, Message))
            asked = sum(each.role == "user" and each.after_round <= (other.forked_after or 0) for each in said)
            opens = [at for at, entry in enumerate(entries) if isinstance(entry, Message) and entry.role == "user"]
            if asked < len(opens):
                entries = entries[: opens[asked]]
        self.task = task
        self.is_cut = len(entries) < len(compared)
        self.items: list[Item] = [item for entry in entries for item in _items(entry)]
        own = (entry.text for entry in whole if isinstance(entry, Message) and entry.role == "system")
        system = task.setup.value.get("system") if task.setup else None
        self.instructions: str = system or "\n\n".join(own)


def _is_imported_content(entry: Entry) -> bool:
    """An import keeps as a message of its own each result that answers no call, and each part that is not text."""
    if not isinstance(entry, Message):
        return False
    return entry.role == "tool" or is_imported_media(entry)


def _items(entry: Entry) -> list[Item]:
    if isinstance(entry, Round):
        items: list[Item] = [Attached("Provider-run", digest(entry.provider_calls))] if entry.provider_calls else []
        if (entry.text or "").strip():
            items.append(entry)
        return [*items, *entry.proposed]
    if entry.role == "other":
        return [Attached("Picture or file", digest(entry.text))]
    return [entry, *(Attached("Picture", picture.digest) for picture in entry.attached)]


def _step(item: Item) -> Step:
    """Return an item as a step to align.

    Only calls are aligned, so a text poses as a call to a tool that cannot exist.
    """
    if isinstance(item, Proposal):
        result = result_of(item)
        return Step(item.tool, item.arguments or "", result.text if result else None)
    return Step(f"\x00{_speaker(item)}", _text(item).strip(), None)


def _text(item: Message | Round | Attached) -> str:
    return f"Content with the digest {item.digest[:16]}" if isinstance(item, Attached) else item.text or ""


def _speaker(item: Message | Round | Attached) -> str:
    if isinstance(item, Attached):
        return item.kind
    if isinstance(item, Message):
        return item.role.capitalize()
    return "Assistant" if item.is_accepted else "Assistant, not used"


def _edited_arguments(call: Proposal) -> str | None:
    operation = operation_of(call)
    return operation.arguments if operation and operation.edited else None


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
    def calls(self) -> list[Proposal]:
        return [item for item in self.items if isinstance(item, Proposal)]

    @property
    def outcome_differs(self) -> bool:
        one, other = self.results
        if not (one and other):
            return False
        states = [operation.state for operation in map(operation_of, self.calls) if operation]
        if len(set(states)) > 1:  # A write that was accepted can end either way, long after its result.
            return True
        if any(call.task.ran_elsewhere for call in self.calls):  # A file says only whether a call went wrong.
            return (one.outcome in _WENT_WRONG) != (other.outcome in _WENT_WRONG)
        return one.outcome != other.outcome

    @property
    def result_differs(self) -> bool:
        one, other = self.results
        if self.outcome_differs:
            return True
        if not (one and other and self.pair.result_differs):
            return self.pair.result_differs
        if Source.SIMULATED in (one.source, other.source):  # Its text is made up: only success or failure counts.
            return False
        try:
            return bool(changes(jsontext.loads(one.text), jsontext.loads(other.text)))
        except _UNREADABLE:
            return True

    @property
    def edited_paths(self) -> tuple[str, ...]:
        """Where the two writes differ as people left them, if a person edited either."""
        edits = [_edited_arguments(call) for call in self.calls]
        is_copy = any(call.round.number <= (call.task.forked_after or 0) for call in self.calls)
        if len(edits) < 2 or not any(edits) or is_copy:
            return ()
        one, other = (edit or call.arguments or "" for edit, call in zip(edits, self.calls, strict=True))
        return differing_paths(one, other)

    @property
    def differs(self) -> bool:
        return None in self.items or bool(self.pair.argument_paths or self.edited_paths) or self.result_differs

    def shown(self, mask: Mask) -> dict[str, Any]:
        result_differs = self.result_differs
        cells = self._calls(mask, result_differs) if self.is_call else self._texts(mask)
        return {"row": self, "differs": self.differs, "result_differs": result_differs, "cells": cells}

    def _texts(self, mask: Mask) -> list[dict[str, Any] | None]:
        said = [None if isinstance(item, Proposal) else item for item in self.items]
        marked = _marked(*(mask.text(_text(item)) if item else None for item in said))
        return [
            {"speaker": _speaker(item), "pieces": pieces} if item else None
            for item, pieces in zip(said, marked, strict=True)
        ]

    def _calls(self, mask: Mask, result_differs: bool) -> list[dict[str, Any] | None]:
        told = [mask.json(result.text) if result else None for result in self.results]
        changed = _changed_in_results(*told) if result_differs else [{}, {}]
        cells: list[dict[str, Any] | None] = []
        for side, call in enumerate(self.items):
            if not isinstance(call, Proposal):
                cells.append(None)
                continue
            other = self.items[1 - side]
            result = self.results[side]
            edit = _edited_arguments(call)
            beside = mask.json(other.arguments or "") if isinstance(other, Proposal) else ""
            cell = {
                "call": call,
                "tool": mask.text(call.tool),
                "arguments": _arguments(mask.json(call.arguments or ""), self.pair.argument_paths, beside),
                "edited": _arguments(mask.json(edit), self.edited_paths, beside) if edit else None,
                "outcome": _outcome(result) if result else None,
                "told": excerpt(told[side] or ""),
            }
            cells.append(cell | changed[side])
        return cells


def rows_of(left: Side, right: Side) -> list[Row]:
    pairs = align(list(map(_step, left.items)), list(map(_step, right.items)))
    return [
        Row((None if p.left is None else left.items[p.left], None if p.right is None else right.items[p.right]), p)
        for p in pairs
    ]


def _outcome(result: ToolResult) -> str:
    if result.source == Source.SIMULATED:
        return "Simulated: did not run"
    if result.outcome == Outcome.UNKNOWN:
        return "Unknown in the original"
    operation = operation_of(result.proposal)
    later = f"now {operation.state}" if operation and result.outcome == Outcome.ACCEPTED else ""
    return " · ".join(filter(None, [result.outcome.capitalize(), result.source, later]))


def _marked(left: str | None, right: str | None) -> list[list[tuple[str, str]]]:
    """Each text in pieces, with what the other lacks marked."""
    if left is None or right is None or left == right:
        return [[("same", excerpt(text or ""))] for text in (left, right)]
    pieces = changes_in_wording(
        _around_change(left, right, EXCERPT_LENGTH), _around_change(right, left, EXCERPT_LENGTH)
    )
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
        return [{"pieces": pieces} for pieces in _marked(left, right)]
    return [
        {
            "fields": [
                _Field(path, _value(values[side], values[1 - side]), True) for path, *values in found[:_MOST_FIELDS]
            ],
            "more_fields": max(len(found) - _MOST_FIELDS, 0),
        }
        for side in (0, 1)
    ]


@dataclass(frozen=True)
class _Field:
    path: str
    value: str
    differs: bool


def _around_change(text: str, other: str, length: int) -> str:
    """An excerpt that holds the first place where the text differs from the other."""
    unequal = (at for at, (one, two) in enumerate(zip(text, other, strict=False)) if one != two)
    common = next(unequal, min(len(text), len(other)))
    if text == other or common < length - _BEFORE_A_CHANGE:
        return excerpt(text, length)
    start = common - _BEFORE_A_CHANGE
    return f"({start:,} equal characters) …{excerpt(text[start:], length)}"


def _value(value: Any, other: Any) -> str:
    if value is ABSENT:
        return "(absent)"
    return _around_change(jsontext.dumps(value), "" if other is ABSENT else jsontext.dumps(other), _LONGEST_VALUE)


def _arguments(masked: str, differing: tuple[str, ...], beside: str) -> list[_Field]:
    """List a call's arguments as fields, marking those at `differing` paths. `beside` is the other call's arguments."""
    try:
        leaves = list(_leaves(parse_arguments(masked), ()))
    except ArgumentError:
        return [_Field("", _around_change(masked, beside, EXCERPT_LENGTH), bool(differing))]
    try:
        others = dict(_leaves(parse_arguments(beside), ()))
    except ArgumentError:
        others = {}

    def differs(path: str) -> bool:
        return any(not each or f"{path}.".startswith(f"{each}.") or each.startswith(f"{path}.") for each in differing)

    return [_Field(path, _value(value, others.get(path, ABSENT)), differs(path)) for path, value in leaves]


def _leaves(value: Any, path: tuple[str | int, ...]) -> Iterator[tuple[str, Any]]:
    if value and isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, key))
    elif path:
        yield field_path(path), value
