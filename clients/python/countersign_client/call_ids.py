"""The rule for a call's id, by which the gate tells a replayed call from a new one.

The model's own id will not do, because some servers give every call the same one. Nor will a step's number or the
history's length, which come round again in a later run and would fetch an earlier call's result. So the id is a digest
of the texts and call ids up to the model's reply, with the call's place in that reply.
"""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

from countersign_client import jsontext

# Only these fields count. Times, usage and messages' own ids may change when a framework saves and loads a history.
_TEXTS = ("content", "text", "parts", "call_id", "tool_call_id", "toolCallId")


def call_id(messages: Any, place: int, models_id: str) -> str:
    """Make the id of the call at `place` in the model's reply, which is the last of `messages`.

    Make it once, when the model replies, and save it with the reply. It ends with the id that the model gave the call.
    """
    texts = list(_texts_in(jsontext.plain_messages(messages)))
    # These are the bytes of JavaScript's JSON.stringify, so that the TypeScript client makes the same id.
    written = json.dumps(texts, separators=(",", ":"), ensure_ascii=False).encode(errors="backslashreplace")
    digest = hashlib.sha256(written).hexdigest()
    return f"{digest[:24]}.{place}-{models_id}"


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str) and value:
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts_in(item)
    elif isinstance(value, dict):
        for field in _TEXTS:
            yield from _texts_in(value.get(field))
        for call in value.get("tool_calls") or ():
            yield from _texts_in(call.get("id") if isinstance(call, dict) else None)
