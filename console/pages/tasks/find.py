"""Find a text anywhere in one task. Only what the reader may see is matched, so a hidden value cannot be probed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from loops import masks
from loops.core.masking import Mask
from loops.insight.search.documents import readable
from loops.models import Account, Right, Task

MOST_HITS = 100
LONGEST_QUERY = 200
_BEFORE, _AFTER = 50, 110

_Text = tuple[tuple[int, int], str, str, str]  # Its order in the task, its anchor, its label, and the stored text.


@dataclass(frozen=True)
class Hit:
    anchor: str
    label: str
    before: str
    match: str
    after: str


def find(task: Task, reader: Account, wanted: str) -> list[Hit]:
    """Return the first match in each text, in order.

    If there are over `MOST_HITS`, one extra is returned to show it.
    """
    pattern = re.compile(re.escape(readable(wanted[:LONGEST_QUERY], Mask())), re.IGNORECASE)
    # Masking is the slow part, so it waits until the stored text has matched.
    candidates = sorted(each for each in _texts(task, reader) if each[3] and pattern.search(readable(each[3], Mask())))
    mask = masks.mask_of(task)
    hits = []
    for _, anchor, label, stored in candidates:
        text = readable(stored, mask)
        found = pattern.search(text)
        if found:
            start, end = max(found.start() - _BEFORE, 0), found.end() + _AFTER
            before = ("…" if start else "") + text[start : found.start()]
            after = text[found.end() : end] + ("…" if end < len(text) else "")
            hits.append(Hit(anchor, label, before, found[0], after))
        if len(hits) > MOST_HITS:
            break
    return hits


def _texts(task: Task, reader: Account) -> Iterator[_Text]:
    is_developer = reader.may(Right.DEBUG)
    messages = task.messages.filter(waiting=False)
    if not is_developer:
        messages = messages.exclude(role="other")
    for pk, after_round, role, text in messages.values_list("pk", "after_round", "role", "text").iterator():
        yield (after_round + 1, -2), f"message-{pk}", f"{role.capitalize()} message", text
    for number, said, reasoning in task.rounds.values_list("number", "text", "reasoning").iterator():
        yield (number, -1), f"round-{number}", f"Round {number:,}, the model", said or ""
        if is_developer:
            yield (number, -1), f"round-{number}", f"Round {number:,}, reasoning", reasoning or ""
    calls = task.proposals.values_list("round__number", "position", "tool", "call_id", "arguments", "result__text")
    for number, position, tool, call_id, arguments, result in calls.iterator():
        for part, value in (("call", f"{tool} {call_id or ''}"), ("arguments", arguments), ("result", result)):
            yield (number, position), f"call-{number}-{position + 1}", f"Round {number:,}, {part}", value or ""
