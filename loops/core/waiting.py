"""What an outside agent's model is told of a call that has no result yet."""

from collections.abc import Mapping
from typing import Any

from loops.core.vocabulary import Outcome

_NOT_YET = "Nothing has happened yet: this request is waiting, usually for a person's approval."
_UNDER_WAY = "This request is being carried out, and has no result yet."
_UNKNOWN = "This request was sent, and it is not yet known whether it happened. That is being checked."


def no_result_yet(call: Mapping[str, Any], advice: str) -> dict[str, Any]:
    """`call` is as the API gives it."""
    unknown = call["outcome"] == Outcome.UNKNOWN
    state = _UNKNOWN if unknown else _UNDER_WAY if call.get("dispatched") else _NOT_YET
    return {
        "status": "unknown" if unknown else "pending",
        "request_id": call["id"],
        "link": call["link"],
        "message": f"{state} Do not say that it is done, and do not request it again. {advice}".strip(),
    }
