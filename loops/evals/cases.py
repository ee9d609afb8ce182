"""Cut a task into turns, and read from its record what each turn should write."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, StringConstraints

from loops.core import jsontext
from loops.core.arguments import ArgumentError, parse_arguments
from loops.core.vocabulary import Code, Outcome, State
from loops.evals.models import Case
from loops.models import Message, Origin, Proposal, Round, Source, Task
from loops.models.transcript import Entry, load_transcript, operation_of, result_of
from loops.replay.sendable import spoken
from loops.tools.agent import Agent
from loops.tools.comparing import comparable

_UNJUDGED = (State.PENDING, State.EXPIRED, State.CANCELLED)
_TURNED_DOWN = (State.REJECTED, State.SENT_BACK)
_NOT_A_CALL = (Code.INVALID_ARGUMENTS, Code.UNKNOWN_TOOL)
CHECKS = ("must_call", "must_not_call", "must_say", "must_not_say")
Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]


class Write(BaseModel):
    model_config = ConfigDict(extra="forbid")

    tool: str
    arguments: dict[str, Any]

    @property
    def text(self) -> str:
        return jsontext.dumps(self.arguments)


class Expected(BaseModel):
    model_config = ConfigDict(extra="forbid")

    # Who stands behind `writes`: people's decisions, policy alone, another program's transcript, or a correction.
    basis: Literal["decisions", "policy", "transcript", "developer"] = "developer"
    writes: list[Write] = []
    rejected: list[Write] = []
    tolerated: list[Write] = []  # Neither wanted nor wrong, such as a write that its tool's own check refused.
    must_call: list[Words] = []
    must_not_call: list[Words] = []
    must_say: list[Words] = []
    must_not_say: list[Words] = []

    @property
    def unreviewed(self) -> bool:
        return self.basis in ("policy", "transcript")


@dataclass
class Turn:
    task: Task
    number: int
    message: Message
    before: int  # Characters in the history, up to and with the message.
    rounds: list[Round] = field(default_factory=list)
    is_last: bool = False
    is_answered: bool = False  # In a gate session, by what the caller says that its model replied.

    @property
    def calls(self) -> list[Proposal]:
        return [call for round_ in self.rounds for call in round_.proposed]

    def as_case(self, **columns: Any) -> Case:
        """Unsaved. Each request reads all that came before it."""
        case = Case(task=self.task, turn=self.number, message=self.message, **columns)
        case.requests, history = max(len(self.rounds), 1), self.before
        for round_ in self.rounds:
            case.characters_read += history
            case.characters_written += _written(round_)
            history += _size(round_)
        case.unreviewed = (expected(self, None, case.corrected) or Expected()).unreviewed
        return case


def turns_of(task: Task) -> list[Turn]:
    turns: list[Turn] = []
    size = 0
    for entry in spoken(load_transcript(task)):
        size += _size(entry)
        if isinstance(entry, Round):
            if turns:
                turns[-1].rounds.append(entry)
        elif entry.role == "user":
            turns.append(Turn(task, len(turns) + 1, entry, size))
        elif entry.role == "assistant" and turns:
            turns[-1].is_answered = True
    if turns:
        turns[-1].is_last = True
    return turns


def cases_of(task: Task) -> list[Turn]:
    """The turns of which the record says what should be written."""
    if task.is_fork or task.erased_at:
        return []
    return [turn for turn in turns_of(task) if _recorded(turn, None)]


def turn_of(case: Case) -> Turn | None:
    return next((turn for turn in turns_of(case.task) if turn.message.pk == case.message_id), None)


def expected(turn: Turn, agent: Agent | None, corrected: dict[str, Any]) -> Expected | None:
    """None if the turn is no case. Only the agent knows which calls of a transcript are writes."""
    recorded = _recorded(turn, agent)
    if "writes" in corrected:
        corrected = {"basis": "developer"} | corrected
    elif recorded is None:
        return None
    return Expected(**(recorded.model_dump() if recorded else {}) | corrected)


def _recorded(turn: Turn, agent: Agent | None) -> Expected | None:
    if not (turn.rounds or turn.is_answered) or (turn.is_last and turn.task.is_under_way):
        return None
    if turn.task.origin not in (Origin.LIVE, Origin.GATE):
        return Expected(basis="transcript", writes=list(_transcribed(turn, agent)) if agent else [])
    found = Expected(basis="decisions")
    if not all(_take_in(call, found) for call in turn.calls if call.kind == "write"):
        return None
    # By a cancel or the provider, or unreported by a session's caller: nobody knows what would have followed.
    cut_short = not (turn.is_answered or turn.rounds[-1].stop_reason)
    return None if cut_short and not (found.writes or found.rejected) else found


def _take_in(call: Proposal, found: Expected) -> bool:
    """Add what was decided of a proposed write. False if it was left undecided."""
    operation, result = operation_of(call), result_of(call)
    if operation is None:
        if result is None or result.code == Code.NOT_RUN:
            return False
        if result.source != Source.REPLAYED and result.code not in _NOT_A_CALL:
            found.tolerated += _parsed(call.tool, call.arguments)
        return True
    if operation.state in _UNJUDGED:
        return False
    final = _parsed(call.tool, operation.arguments)
    if operation.state in _TURNED_DOWN:
        found.rejected += final + (_parsed(call.tool, call.arguments) if operation.edited else [])
        return True
    found.writes += final
    # What was sent back with a question and then approved may be proposed twice again.
    found.tolerated += [write for write in found.rejected if write in final]
    if operation.by_policy:
        found.basis = "policy"
    return True


def _transcribed(turn: Turn, agent: Agent) -> Iterator[Write]:
    """A call with invalid arguments is left out where the transcript itself shows that it came to nothing."""
    calls = [call for call in turn.calls if (tool := agent.tools.get(call.tool)) and tool.kind == "write"]
    valid = [comparable(agent, call.tool, call.arguments).is_valid for call in calls]
    for at, call in enumerate(calls):
        failed = (result := result_of(call)) and result.outcome != Outcome.SUCCEEDED
        mended = any(valid[later] and calls[later].tool == call.tool for later in range(at, len(calls)))
        if valid[at] or not (failed or mended):
            yield from _parsed(call.tool, call.arguments)


def _parsed(tool: str, arguments: str | None) -> list[Write]:
    with suppress(ArgumentError):
        return [Write(tool=tool, arguments=parse_arguments(arguments or "{}"))]
    return []


def _written(round_: Round) -> int:
    return len(round_.text or "") + len(round_.reasoning or "") + sum(len(c.arguments or "") for c in round_.proposed)


def _size(entry: Entry) -> int:
    if isinstance(entry, Message):
        return len(entry.text)
    return _written(entry) + sum(len(result.text) for call in entry.proposed if (result := result_of(call)))
