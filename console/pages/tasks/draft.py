"""The part of a reply that has been streamed so far."""

from typing import Any

from loops import masks
from loops.core import jsontext
from loops.models import Task


def draft_of(task: Task) -> dict[str, Any] | None:
    """Return the task's draft, masked, or None.

    A draft needs masking of its own: the secrets in its calls are not yet in the conversation's mask, and the last of
    them may have arrived only in part.
    """
    with masks.as_stored():
        draft = jsontext.loads(task.draft or "null")
    if draft is None:
        return None
    mask = masks.mask_of(task).learn((), *(call["arguments"] for call in draft["calls"]))
    calls = [
        {"name": mask.text(call["name"] or ""), "arguments": mask.unfinished(mask.json(call["arguments"]))}
        for call in draft["calls"]
    ]
    return {"text": mask.unfinished(mask.text(draft["text"])), "calls": calls, "thinking": draft.get("thinking", False)}
