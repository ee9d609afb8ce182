"""What a trace's transcript must hide."""

from collections.abc import Sequence

from loops import masks
from loops.core.masking import Mask
from loops.transcripts import Message


def widened(mask: Mask, agent_name: str, messages: Sequence[Message]) -> Mask:
    return masks.widened(mask, agent_name, messages, is_whole=True)
