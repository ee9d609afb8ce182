"""What the clients raise."""

from typing import Any

_WAITING = "This request has no result yet. It is usually waiting for a person's approval."
_UNKNOWN = "This request was sent, and it is not yet known whether it happened. That is being checked."
_WARNING = "Do not say that it is done, and do not request it again."
_UNREACHED = "The request may or may not have reached its server, which does not answer. Do not say that it is done."


class GateError(Exception):
    """The server refused a request. `status` is its HTTP status."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(status, detail)
        self.status = status
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.status}: {self.detail}"


class Pending(Exception):
    """The time ran out, and the call goes on. Make the same call to wait again. `result` is fit to tell a model."""

    def __init__(self, call: dict[str, Any] | None) -> None:
        super().__init__(call)
        self.call = call  # As it was last seen, or None if the server never answered.
        self.result = _no_result_yet(call)

    def __str__(self) -> str:
        return str(self.result["message"])


def _no_result_yet(call: dict[str, Any] | None) -> dict[str, Any]:
    if call is None:
        return {"status": "unknown", "message": _UNREACHED}
    status, words = ("unknown", _UNKNOWN) if call["outcome"] == "unknown" else ("pending", _WAITING)
    return {"status": status, "request_id": call["id"], "link": call["link"], "message": f"{words} {_WARNING}"}
