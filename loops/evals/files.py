"""A case as one line of JSON, which holds all that a run needs."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from loops import masks
from loops.core import jsontext
from loops.core.arguments import ArgumentError, field_path, parse_object
from loops.core.masking import Mask
from loops.evals.cases import Expected, Turn, expected
from loops.evals.models import Case
from loops.models import Message, Round
from loops.models.transcript import Entry, load_transcript, rounds_of
from loops.replay.export_request import as_request
from loops.replay.made_up import calls_to, disguise
from loops.replay.sendable import spoken
from loops.tools.tool import Tool

MAX_BYTES = 200_000_000
_WRITES = ("writes", "rejected", "tolerated")


class UnreadableError(ValueError):
    """Names the line, and what is wrong with it."""


class Line(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    task: str = Field("", max_length=200)
    turn: int | None = Field(None, ge=1)  # Without it, the last.
    expect: Expected = Expected()
    context: dict[str, Any] = {}
    messages: list[dict[str, Any]] = Field(min_length=1)  # The whole task, since any of its reads may be needed.


@masks.as_stored()
def as_line(case: Case, turn: Turn, tools: Mapping[str, Tool[..., Any]]) -> str | None:
    """None if the turn is no longer a case. `tools` judge which made-up values will do for the sensitive ones."""
    if (wanted := expected(turn, None, case.corrected)) is None:
        return None
    entries = list(_as_sent(spoken(load_transcript(case.task))))
    writes = [write for name in _WRITES for write in getattr(wanted, name)]
    calls = calls_to(tools, [call for round_ in rounds_of(entries) for call in round_.proposed])
    calls += [(tools[write.tool], write.text) for write in writes if write.tool in tools]
    secrets = masks.mask_of(case.task).learn((), jsontext.dumps([write.arguments for write in writes]))
    mask = disguise(secrets, calls, everywhere=True)
    line = {
        "task": case.task_id,
        "turn": case.turn,
        "expect": _expectation(wanted, mask),
        "context": mask.value(jsontext.loads(case.task.context)),
        "messages": [each for each in as_request(case.task, entries, mask)["messages"] if each["role"] != "system"],
    }
    return jsontext.dumps(line) + "\n"


def _as_sent(entries: list[Entry]) -> Iterator[Entry]:
    """A notice joins the user's next message. On its own it would be read back as a turn, and shift the numbers."""
    notices: list[str] = []
    for entry in entries:
        if isinstance(entry, Message) and entry.role == "notice":
            notices.append(entry.text)
        elif isinstance(entry, Message) and entry.role == "user":
            entry.text, notices = "\n\n".join([*notices, entry.text]), []
            yield entry
        elif not isinstance(entry, Round) or entry.is_accepted:
            yield entry


def _expectation(wanted: Expected, mask: Mask) -> dict[str, Any]:
    """A transcript's writes are left out: they are whichever of its calls the agent under test declares as writes."""
    shown: dict[str, Any] = {"basis": wanted.basis} | ({} if wanted.basis == "transcript" else {"writes": []})
    for name, items in wanted:
        if items and name in _WRITES:
            shown[name] = [{"tool": write.tool, "arguments": mask.value(write.arguments)} for write in items]
        elif items and name != "basis":
            shown[name] = list(map(mask.text, items))
    return shown


def read(data: bytes) -> Iterator[tuple[int, Line]]:
    """Each case, with the number of its line."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise UnreadableError(f"it is not UTF-8 text: {error.reason} at byte {error.start}") from None
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        try:
            if line.strip():
                yield number, Line(**parse_object(line))
        except ArgumentError as error:
            raise UnreadableError(f"line {number}: {str(error).removeprefix('arguments: ')}") from None
        except ValidationError as error:
            problem = error.errors()[0]
            raise UnreadableError(f"line {number}: {field_path(problem['loc'])}: {problem['msg']}") from None
