"""The function of a `by_caller` write: what it is given, how it can end, and how each ending is reported.

`loops` has an `Accepted` and a `ToolError` too, for tools that run on the server. A function may use either pair.
"""

import inspect
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from countersign_client import jsontext

# The server refuses a report that is past any of these limits.
_LARGEST_RESULT = 1_000_000
_LONGEST_CODE = 200
_LONGEST_MESSAGE = 100_000
_LONGEST_REFERENCE = 2000
_LONGEST_WITHIN = 100 * 365 * 86400


@dataclass(frozen=True)
class Context:
    """What a function gets in its parameter `ctx`, if it has one."""

    operation_id: str  # For an idempotency key, which the tool's `reconcile` hook can look for.
    deadline: datetime
    task_id: str
    request_id: str  # The call's id, which `report` takes.


class ToolError(Exception):
    """The write definitely did not happen. The model is shown the code and the message."""

    code, message = "TOOL_ERROR", "The tool declined."  # For a subclass that sets neither.

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code, self.message = str(code), str(message)

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


@dataclass(frozen=True)
class Accepted:
    """Return this from a write that the service has taken, and will finish `within` so many seconds."""

    reference: str
    data: Any = None
    within: float = 86400

    def __post_init__(self) -> None:
        if self.reference is None or not 0 < len(str(self.reference)) <= _LONGEST_REFERENCE:
            raise ValueError(f"Accepted needs the service's reference, of 1 to {_LONGEST_REFERENCE} characters")
        if not 0 < self.within <= _LONGEST_WITHIN:
            raise ValueError(f"Accepted: within must be above 0 and at most {_LONGEST_WITHIN} seconds")


def context_parameter(function: Callable[..., Any]) -> str | None:
    """Name the parameter that takes the Context: it is called `ctx`, or its annotation names a `Context`."""
    for name, parameter in inspect.signature(function).parameters.items():
        annotation = parameter.annotation
        as_text = re.search(r"\bContext\b", annotation) if isinstance(annotation, str) else None
        kinds = (annotation, *getattr(annotation, "__args__", ()))
        if name == "ctx" or as_text or any(kind in _either(Context) for kind in kinds):
            return name
    return None


def is_declined(ending: object) -> bool:
    return isinstance(ending, _either(ToolError))


def report_of(ending: Any) -> str:
    """Word the report of a function that returned or raised `ending`."""
    if is_declined(ending):
        error = {"code": ending.code[:_LONGEST_CODE] or ToolError.code, "message": ending.message[:_LONGEST_MESSAGE]}
        return jsontext.dumps({"ok": False, "error": error})
    if isinstance(ending, BaseException):
        return '{"unknown": true}'
    if isinstance(ending, _either(Accepted)):
        data, _ = _data_text(ending.data)
        reference = jsontext.dumps(str(ending.reference))
        return f'{{"accepted": {{"reference": {reference}, "data": {data}, "within": {float(ending.within)}}}}}'
    data, flaw = _data_text(ending)
    if flaw:  # The write has happened, even if its value cannot be sent.
        data = jsontext.dumps({"note": f"The write happened, but its result {flaw}."})
    return f'{{"ok": true, "data": {data}}}'


def _data_text(value: Any) -> tuple[str, str]:
    """Give a value as JSON text, or else `null` and what is wrong with it."""
    try:
        text = jsontext.dumps(value)
    except Exception:
        return "null", "cannot be written as JSON"
    return (text, "") if len(text.encode()) <= _LARGEST_RESULT else ("null", "is too large to show")


def _either(kind: type[Any]) -> tuple[type[Any], ...]:
    """Give this class, and the server's class of the same name if the program has imported that."""
    return kind, getattr(sys.modules.get("loops.tools.contract"), kind.__name__, kind)
