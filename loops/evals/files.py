"""Files of cases. A case is one line of JSON, which holds all that a run needs."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from loops import masks
from loops.core import jsontext
from loops.core.arguments import ArgumentError, field_path, parse_object
from loops.core.decoding import text_of
from loops.evals.cases import Expected, Turn, expected
from loops.evals.models import Case
from loops.models import Message, Round
from loops.models.transcript import Entry, result_of, rounds_of
from loops.replay.export_request import as_request
from loops.replay.made_up import Disguise, calls_to, disguise
from loops.replay.sendable import main_conversation, spoken
from loops.tools.tool import Tool

MAX_BYTES = 200_000_000
_WRITES = ("writes", "rejected", "tolerated", "ungated")
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")


class UnreadableError(ValueError):
    """Names the line, and what is wrong with it."""


class Line(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    task: str = Field("", max_length=200)
    turn: int | None = Field(None, ge=1)  # Without it, the last.
    expect: Expected = Expected()
    context: dict[str, Any] = {}
    messages: list[dict[str, Any]] = Field(min_length=1)  # The whole task, since any of its reads may be needed.

    @field_validator("messages")
    @classmethod
    def _with_no_message_lost(cls, messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Refuse an empty message or a misspelt role. Such a message would be dropped, and another turn tested."""
        for number, message in enumerate(messages, 1):
            if "role" in message:
                role = str(message["role"]).strip().lower()
                if role not in _ROLES:
                    given = str(message["role"])[:40]
                    raise ValueError(f"message {number} has the role {given!r}, which is none of {', '.join(_ROLES)}")
                if role == "user" and not str(message.get("content") or "").strip():
                    raise ValueError(f"message {number} is the user's, and has no content")
                message["role"] = role
        return messages


@masks.as_stored()
def as_line(case: Case, turn: Turn, tools: Mapping[str, Tool[..., Any]]) -> str | None:
    """Write a case as one line of a file, or return None if the turn is no longer a case.

    Sensitive values are replaced with made-up ones, which must be valid for `tools`.
    """
    wanted = expected(turn, None, case.corrected)
    if wanted is None:
        return None
    entries = list(_as_sent(spoken(main_conversation(case.task))))
    writes = [write for name in _WRITES for write in getattr(wanted, name)]
    proposed = [call for round_ in rounds_of(entries) for call in round_.proposed]
    calls = calls_to(tools, proposed)
    calls += [(tools[write.tool], write.text) for write in writes if write.tool in tools]
    secrets = masks.mask_of(case.task).learn((), jsontext.dumps([write.arguments for write in writes]))
    told = [result.text for result in map(result_of, proposed) if result]
    mask = disguise(secrets, calls, everywhere=[case.task.context, *told, *(write.text for write in writes)])
    line = {
        "task": case.task_id,
        "turn": case.turn,
        "expect": _expectation(wanted, mask),
        "context": mask.value(jsontext.loads(case.task.context)),
        "messages": [each for each in as_request(case.task, entries, mask)["messages"] if each["role"] != "system"],
    }
    return jsontext.dumps(line) + "\n"


def _as_sent(entries: list[Entry]) -> Iterator[Entry]:
    """Yield the entries as the model was sent them, with each notice joined to the user's next message.

    On its own a notice would be read back as a turn, and shift the turns' numbers.
    """
    notices: list[str] = []
    for entry in entries:
        if isinstance(entry, Message) and entry.role == "notice":
            notices.append(entry.text)
        elif isinstance(entry, Message) and entry.role == "user":
            entry.text = "\n\n".join([*notices, entry.text])
            notices = []
            yield entry
        elif not isinstance(entry, Round) or entry.is_accepted:
            yield entry


def _expectation(wanted: Expected, mask: Disguise) -> dict[str, Any]:
    """Return the line's `expect` field, masked.

    A transcript's writes are left out, because they are whichever of its calls the agent under test declares as writes.
    """
    shown: dict[str, Any] = {"basis": wanted.basis}
    if wanted.basis != "transcript":
        shown["writes"] = []
    for name, items in wanted:
        if items and name in _WRITES:
            shown[name] = [{"tool": write.tool, "arguments": mask.value(write.arguments)} for write in items]
        elif items and name != "basis":
            shown[name] = list(map(mask.text, items))
    if mask.made_up:
        shown["made_up"] = sorted({str(value) for value in mask.made_up.values()})
    return shown


def read(data: bytes) -> Iterator[tuple[str, Line]]:
    """Each case, with words for its place in the file."""
    try:
        text = text_of(data)
    except UnicodeDecodeError as error:
        raise UnreadableError(f"it is not UTF-8 text: {error.reason} at byte {error.start}") from None
    for place, case in _objects(text.replace("\r\n", "\n").replace("\r", "\n")):
        if not isinstance(case, dict):
            raise UnreadableError(f"{place}: must be one JSON object")
        try:
            yield place, Line(**case)
        except ValidationError as error:
            problem = error.errors()[0]
            cause = problem["msg"].removeprefix("Value error, ")
            raise UnreadableError(f"{place}: {field_path(problem['loc'])}: {cause}") from None


def _objects(text: str) -> Iterator[tuple[str, Any]]:
    """Yield each case with its place.

    People who write cases by hand also save an array, or one case over many lines.
    """
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    first = lines[0][1].strip() if lines else ""
    if first.startswith("["):
        for number, case in enumerate(_array(text), 1):
            yield f"case {number}", case
    elif first == "{":
        yield "case 1", _parsed(text, "as one case over many lines")
    else:
        for number, line in lines:
            yield f"line {number}", _parsed(line, f"line {number}")


def _array(text: str) -> list[Any]:
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        raise UnreadableError(f"line {error.lineno}: it starts as a JSON array, but is none ({error.msg})") from None
    except RecursionError:
        raise UnreadableError("it is a JSON array that is nested too deeply") from None
    return _parsed(f'{{"cases": {text}}}', "as a JSON array")["cases"]


def _parsed(text: str, place: str) -> dict[str, Any]:
    try:
        return parse_object(text)
    except ArgumentError as error:
        raise UnreadableError(f"{place}: {str(error).removeprefix('arguments: ')}") from None
