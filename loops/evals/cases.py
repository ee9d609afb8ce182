"""Cut a task into turns, and read from its record what each turn should write.

A conversation that was both gated and recorded has two tasks. Its turns are the recording's, which holds all that the
model was told, and they expect what people decided in the gate's session.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, StringConstraints

from loops import conversation
from loops.core import jsontext
from loops.core.arguments import ArgumentError, parse_arguments
from loops.core.vocabulary import Code, Outcome, State
from loops.evals.models import Case
from loops.models import Message, Origin, Proposal, Round, Source, Task
from loops.models.rounds import CUT
from loops.models.transcript import Entry, operation_of, result_of, rounds_of
from loops.replay.sendable import main_conversation, spoken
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
    """What a case expects of the agent."""

    model_config = ConfigDict(extra="forbid")

    # Who stands behind `writes`: people's decisions, policy alone, another program's transcript, or a correction.
    # With "mixed", some were decided at the gate, and others stand only in a recording.
    basis: Literal["decisions", "policy", "transcript", "mixed", "developer"] = "developer"
    writes: list[Write] = []
    rejected: list[Write] = []
    tolerated: list[Write] = []  # Neither wanted nor wrong, such as a write that its tool's own check refused.
    # Recorded calls that never came to the gate. Those that are writes of the agent under test join `writes`.
    ungated: list[Write] = []
    made_up: list[str] = []  # In a file, the values that stand for sensitive ones.
    must_call: list[Words] = []
    must_not_call: list[Words] = []
    must_say: list[Words] = []
    must_not_say: list[Words] = []

    @property
    def unreviewed(self) -> bool:
        return self.basis in ("policy", "transcript", "mixed")


def plain_words(text: str) -> str:
    """Return the text as the checks compare it, without regard to letter case and line breaks."""
    return " ".join(text.casefold().split())


@dataclass
class Turn:
    """A message of the user's, and all that the agent did until the next one."""

    task: Task
    number: int
    message: Message
    before: int  # Characters in the history, up to and with the message.
    rounds: list[Round] = field(default_factory=list)
    is_last: bool = False
    is_answered: bool = False  # An agent that runs elsewhere has replied, after its last call.
    # These are set for a recording's turn if its conversation also has a gate session.
    session: Task | None = None
    gated: list[Proposal] = field(default_factory=list)  # The session's calls that belong to this turn.
    ungated: list[Proposal] = field(default_factory=list)  # The turn's own calls that never came to the gate.

    @property
    def calls(self) -> list[Proposal]:
        return [call for round_ in self.rounds for call in round_.proposed]

    def as_case(self, **columns: Any) -> Case:
        """Return an unsaved case for this turn, with the sizes from which a run's cost is estimated."""
        case = Case(task=self.task, turn=self.number, message=self.message, **columns)
        case.requests = max(len(self.rounds), 1)
        history = self.before  # Each request reads all that came before it.
        for round_ in self.rounds:
            case.characters_read += history
            case.characters_written += _written(round_)
            history += _size(round_)
        case.unreviewed = (expected(self, None, case.corrected) or Expected()).unreviewed
        return case


def turns_of(task: Task) -> list[Turn]:
    turns: list[Turn] = []
    size = 0
    entries = main_conversation(task)
    for entry in spoken(entries):
        size += _size(entry)
        if isinstance(entry, Round):
            if turns:
                turns[-1].rounds.append(entry)
        elif entry.role == "user":
            turns.append(Turn(task, len(turns) + 1, entry, size))
    if not turns:
        return []
    turns[-1].is_last = True
    _note_answers(turns, entries)
    if task.is_recording and (session := conversation.of(task).session):
        _add_gate_calls(turns, session)
    return turns


def _note_answers(turns: list[Turn], entries: list[Entry]) -> None:
    """Mark the turns that an outside agent has answered.

    A recording holds the answer as a round. In a gate session it is a message, which the caller reported.
    """
    replies = [entry for entry in entries if isinstance(entry, Message) and entry.role == "assistant"]
    for turn, following in zip(turns, [*turns[1:], None], strict=True):
        if not turn.rounds:
            continue
        last = turn.rounds[-1]
        if turn.task.is_recording:
            turn.is_answered = not last.proposed and last.finish_reason != CUT
        elif turn.task.is_session:
            in_turn = (reply for reply in replies if following is None or reply.pk < following.message.pk)
            turn.is_answered = any(reply.after_round >= last.number for reply in in_turn)


def _add_gate_calls(turns: list[Turn], session: Task) -> None:
    """Give each of the session's calls to a turn of the recording.

    A call that the recording does not show belongs to the turn during which it came to the gate.
    """
    at_the_gate = conversation.gated_calls(turns[0].task, session)
    turn_by_call = {}
    for turn in turns:
        turn.session = session
        for call in turn.calls:
            if call.pk in at_the_gate:
                turn_by_call[at_the_gate[call.pk]] = turn
            else:
                turn.ungated.append(call)
    for round_ in rounds_of(main_conversation(session)):
        begun = [turn for turn in turns if turn.message.created_at <= round_.created_at] or turns[:1]
        for call in round_.proposed:
            turn_by_call.get(call.pk, begun[-1]).gated.append(call)


def cases_of(task: Task) -> list[Turn]:
    """Return the turns for which the record says what to write. Every task of a conversation gives the same ones."""
    if task.is_fork or task.erased_at:
        return []
    for each in sorted(conversation.of(task).tasks, key=lambda each: each.is_session):
        if turns := turns_of(each):
            return [turn for turn in turns if _recorded(turn, None)]
    return []


def cases_by_conversation(tasks: Iterable[Task]) -> Iterator[tuple[Task, list[Turn]]]:
    """Each task with its cases. A task is passed over if an earlier one was of the same conversation."""
    seen: set[str] = set()
    for task in tasks:
        if task.pk not in seen:
            seen.update(each.pk for each in conversation.of(task).tasks)
            yield task, cases_of(task)


def turn_of(case: Case) -> Turn | None:
    return next((turn for turn in turns_of(case.task) if turn.message.pk == case.message_id), None)


def expected(turn: Turn, agent: Agent | None, corrected: dict[str, Any]) -> Expected | None:
    """Return what the turn expects, with a developer's corrections applied, or None if the turn is not a case.

    Without an agent, calls that nobody decided on are not among the writes, since only the agent knows its tools'
    kinds.
    """
    recorded = _recorded(turn, agent)
    if "writes" in corrected:
        corrected = {"basis": "developer", "ungated": []} | corrected
    elif recorded is None:
        return None
    fields = recorded.model_dump() if recorded else {}
    found = Expected(**(fields | corrected))
    if found.basis == "developer":
        found.rejected = [write for write in found.rejected if write not in found.writes]
    if agent:
        undecided = [write for write in found.ungated if _is_a_write_of(agent, write)]
        found.ungated = []
        if undecided:
            found.writes = [*found.writes, *undecided]
            found.basis = "mixed"
    return found


def _is_a_write_of(agent: Agent, write: Write) -> bool:
    tool = agent.tools.get(write.tool)
    return tool is not None and tool.kind == "write" and comparable(agent, write.tool, write.text).is_valid


def _recorded(turn: Turn, agent: Agent | None) -> Expected | None:
    """Return what the record alone expects of a turn, or None if the turn is unfinished or a write is undecided."""
    decided_in = turn.session or turn.task
    if not turn.rounds or (turn.is_last and decided_in.is_under_way and not turn.is_answered):
        return None
    if decided_in.origin not in (Origin.LIVE, Origin.GATE):
        return Expected(basis="transcript", writes=list(_transcribed(turn, agent)) if agent else [])
    found = Expected(basis="decisions")
    calls = turn.gated if turn.session else turn.calls
    for call in calls:
        if call.kind == "write":
            is_decided = _add_decision(call, found)
            if not is_decided:
                return None
    for call in turn.ungated:
        if call.kind != "read":
            found.ungated += _parsed(call.tool, call.arguments)
        if call.kind == "write":
            found.basis = "mixed"
    # If the turn was cancelled, its provider failed, or a session's caller reported no answer, then nobody knows what
    # would have followed. So the lack of a write says nothing.
    cut_short = not (turn.is_answered or turn.rounds[-1].stop_reason)
    if cut_short and not (found.writes or found.rejected):
        return None
    return found


def _add_decision(call: Proposal, found: Expected) -> bool:
    """Add what was decided of a proposed write. False if it was left undecided."""
    operation = operation_of(call)
    result = result_of(call)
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
        found.rejected += final
        if operation.edited:
            found.rejected += _parsed(call.tool, call.arguments)
        return True
    found.writes += final
    # What was sent back with a question and then approved may be proposed twice again.
    found.tolerated += [write for write in found.rejected if write in final]
    if operation.by_policy:
        found.basis = "policy"
    return True


def _transcribed(turn: Turn, agent: Agent) -> Iterator[Write]:
    """Yield a transcript's calls to the agent's write tools.

    A call with invalid arguments is left out if the transcript shows that it failed, or that a valid call followed.
    """
    write_tools = {name for name, tool in agent.tools.items() if tool.kind == "write"}
    calls = [call for call in turn.calls if call.tool in write_tools]
    valid = [comparable(agent, call.tool, call.arguments).is_valid for call in calls]
    for at, call in enumerate(calls):
        result = result_of(call)
        failed = result is not None and result.outcome != Outcome.SUCCEEDED
        mended = any(valid[later] and calls[later].tool == call.tool for later in range(at, len(calls)))
        if valid[at] or not (failed or mended):
            yield from _parsed(call.tool, call.arguments)


def _parsed(tool: str, arguments: str | None) -> list[Write]:
    """Return the write in a list, which is empty if its arguments are not a JSON object."""
    with suppress(ArgumentError):
        return [Write(tool=tool, arguments=parse_arguments(arguments or "{}"))]
    return []


def _written(round_: Round) -> int:
    return len(round_.text or "") + len(round_.reasoning or "") + sum(len(c.arguments or "") for c in round_.proposed)


def _size(entry: Entry) -> int:
    if isinstance(entry, Message):
        return len(entry.text)
    results = [result_of(call) for call in entry.proposed]
    return _written(entry) + sum(len(result.text) for result in results if result)
