"""What an outside agent's model is told of a call that has no result yet."""

from collections.abc import Mapping
from typing import Any

from loops.core.vocabulary import Outcome

NOT_YET = "Nothing has happened yet: this request is waiting, usually for a person's approval."
UNDER_WAY = "This request is being carried out, and has no result yet."
_UNKNOWN = "This request was sent, and it is not yet known whether it happened. That is being checked."


def no_result_yet(call: Mapping[str, Any], state: str, advice: str) -> dict[str, Any]:
    """Word the answer for a `call`, which is as the API gives it. `state` says what the call is waiting for."""
    unknown = call["outcome"] == Outcome.UNKNOWN
    warning = "Do not say that it is done, and do not request it again."
    return {
        "status": "unknown" if unknown else "pending",
        "request_id": call["id"],
        "link": call["link"],
        "message": f"{_UNKNOWN if unknown else state} {warning} {advice}",
    }
