"""What a stream has brought so far, masked."""

from typing import Any

from loops.core import jsontext
from loops.core.masking import Mask


def masked_draft(stored: str, mask: Mask) -> dict[str, Any] | None:
    if not stored:
        return None
    draft = jsontext.loads(stored)
    for call in draft["calls"]:
        mask = mask.learn((), call["arguments"])
    calls = [
        {"name": mask.text(call["name"] or ""), "arguments": _without_half_a_value(mask.json(call["arguments"]), mask)}
        for call in draft["calls"]
    ]
    text = _without_half_a_value(mask.text(draft["text"]), mask)
    return {"text": text, "calls": calls, "thinking": draft.get("thinking", False)}


def _without_half_a_value(text: str, mask: Mask) -> str:
    """The stream may have stopped in the middle of a sensitive value, where the mask cannot know it."""
    begun = (
        length
        for value in mask.values
        for length in range(1, min(len(value), len(text) + 1))
        if text[-length:].lower() == value[:length].lower()
    )
    return text[: len(text) - max(begun, default=0)]
