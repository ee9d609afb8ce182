"""What the model is told of a call.

Every result is JSON text: `{"ok": true, "data": ...}` or `{"ok": false, "error": {"code": ..., "message": ...}}`. A
*refusal* says that the tool was never entered, and a *failure* that the call was tried and did not succeed.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import simplejson
from pydantic_core import to_jsonable_python

from loops.core import jsontext
from loops.core.shortening import beginning_of, shortened
from loops.core.vocabulary import Code, Outcome

MAX_MESSAGE = 4000
PENDING_NOTE = "This was accepted, and has not finished yet. It may still fail, so do not say that it is done."
EDIT_NOTE = "A person changed the arguments before deciding. This result is for edited_arguments, not for yours."


def _plain(value: Any) -> Any:
    return simplejson.RawJSON(str(value)) if isinstance(value, jsontext.LongNumber) else to_jsonable_python(value)


# Unlike Python's own encoder, this one can write the numbers that `jsontext` reads. Other types go to pydantic.
_ENCODER = simplejson.JSONEncoder(
    default=_plain,
    ensure_ascii=False,
    allow_nan=False,
    use_decimal=False,
    namedtuple_as_object=False,
    encoding=None,  # type: ignore[arg-type]  # The stubs lack None, which leaves bytes to `default`.
)


class Picture(NamedTuple):
    media_type: str
    data: bytes


@dataclass(frozen=True)
class WithPictures:
    """What an MCP server's tool returns. Only the value becomes the result's text."""

    value: Any
    pictures: tuple[Picture, ...]


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    text: str
    code: str = ""
    trace: str = ""  # For developers only.
    returned: Any = field(default=None, compare=False, repr=False)  # A write's whole value. It is never stored.
    pictures: tuple[Picture, ...] = field(default=(), repr=False)  # Stored only for a call through the gate.

    @property
    def message(self) -> str:
        """The message of a refusal or a failure."""
        return jsontext.loads(self.text)["error"]["message"]

    def after_edit(self, arguments: str) -> "Result":
        """Add the arguments that really ran, so that the model does not report those that it asked for."""
        told = jsontext.loads(self.text) | {"edited_arguments": jsontext.loads(arguments), "note": EDIT_NOTE}
        return replace(self, text=jsontext.dumps(told))


@dataclass(frozen=True, kw_only=True)
class Acceptance(Result):
    """The result of a write that a service has taken, and will finish within so many seconds."""

    reference: str
    within: float


def from_the_tool(outcome: str, text: str) -> str | None:
    """Give the part of a result's text that may hold a tool's own fields. The keys around an error are ours."""
    if outcome == Outcome.FAILED:
        return text.split('"message":', 1)[-1]
    return None if outcome == Outcome.REFUSED else text


def serialise(value: Any) -> str:
    """Write a tool's value as JSON text, with a Decimal as a string. It raises for a value that has no such text."""
    return jsontext.escape_unstorable(_ENCODER.encode(_with_text_keys(value)))


def _with_text_keys(value: Any) -> Any:
    # pydantic could convert it all, but it refuses lone surrogates, which are a tool's data like any other.
    if isinstance(value, dict):
        return {k if isinstance(k, str) else to_jsonable_python(k): _with_text_keys(v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_with_text_keys(item) for item in value]
    return value


def success(data: Any) -> Result:
    return Result(Outcome.SUCCEEDED, serialise({"ok": True, "data": data}))


def refusal(code: str, message: str, trace: str = "") -> Result:
    return _error(Outcome.REFUSED, code, message, trace)


def failure(code: str, message: str, trace: str = "") -> Result:
    return _error(Outcome.FAILED, code, message, trace)


def not_run(stop_reason: str) -> Result:
    return refusal(Code.NOT_RUN, f"The task stopped ({stop_reason}) before this call had a result.")


def stale_tool() -> Result:
    return refusal(Code.STALE_TOOL, "The tool was changed or removed after this call was made, so it did not run.")


def of_read(value: Any, limit: int) -> Result:
    """Make the result of a read. A value that is not JSON, or has more than `limit` bytes, makes it a failure."""
    if isinstance(value, WithPictures):
        result = of_read(value.value, limit)
        return replace(result, pictures=value.pictures) if result.outcome == Outcome.SUCCEEDED else result
    try:
        result = success(value)
    except Exception as error:
        return failure(Code.TOOL_ERROR, "The tool's result cannot be written as JSON.", repr(error))
    size = jsontext.byte_size(result.text)
    if size > limit:
        return failure(Code.RESULT_TOO_LARGE, f"The result has {size} bytes, and the limit is {limit}. Ask for less.")
    return result


def of_write(value: Any, limit: int) -> Result:
    """Make the result of a write. One that returned has happened, so a faulty value is replaced by a note."""
    if isinstance(value, WithPictures):
        return replace(of_write(value.value, limit), pictures=value.pictures)
    result = of_read(value, limit)
    if result.outcome == Outcome.SUCCEEDED:
        return replace(result, returned=value)
    flaw = "is too large to show" if result.code == Code.RESULT_TOO_LARGE else "cannot be written as JSON"
    stand_in = success({"note": f"The write happened, but its result {flaw}."})
    return replace(stand_in, trace=result.trace, returned=value)


def of_acceptance(reference: str, data: Any, within: float, limit: int) -> Acceptance:
    """Make the result of an accepted write. Data that cannot be shown is left out."""
    kept = of_read(data, limit)
    data = data if kept.outcome == Outcome.SUCCEEDED else None
    text = serialise({"ok": True, "pending": True, "data": data, "message": PENDING_NOTE})
    return Acceptance(Outcome.ACCEPTED, text, trace=kept.trace, reference=reference, within=within)


def _error(outcome: Outcome, code: str, message: str, trace: str) -> Result:
    told = {"ok": False, "error": {"code": code, "message": beginning_of(message, MAX_MESSAGE)}}
    return Result(outcome, serialise(told), code, shortened(trace))
