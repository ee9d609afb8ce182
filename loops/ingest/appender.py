"""A transcript's turns become a task's rows. This is the one way in for files, proxied requests and spans.

An `Appender` only lays rows out in memory, so the work can be done before a transaction begins. A row may point to
another that has no key yet, and the rows are saved model by model, in an order that gives each its key in time.
`loops.ingest.files.importing` says what the rows mean.

Keep the order of the keywords that are given to `add`. `traces.rewriting` digests a row's values in that order, and
would rewrite each traced task from its start if it changed.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any

from django.db.models import Model

from loops import transcripts
from loops.core import jsontext
from loops.core.completion import Usage
from loops.core.locations import without_located_pictures
from loops.core.vocabulary import Outcome
from loops.ingest.bulk import Row, insert
from loops.ingest.credentials import entry_without_credentials
from loops.insight.models import PROVIDER_ERROR, Finding, Import, RawEntries, SubAgentMark
from loops.models import Attempt, Message, Proposal, Round, Source, Task, ToolResult

_SAVING_ORDER: tuple[Any, ...] = (
    Import,
    RawEntries,
    Message,
    Round,
    Attempt,
    Proposal,
    ToolResult,
    Finding,
    SubAgentMark,
)
_ROW_WEIGHT = 1000  # A row costs about as much to write as this many bytes.
_LONGEST_MODEL = 200
_OUR_ERROR = '{"ok": false, "error": '  # How a failed result begins if it came from Countersign.
Place = dict[str, Row | int]  # Where a finding stands: its keys, each a new row or the key of a stored one.


@dataclass
class Rows:
    """As much of one task as a transaction should write."""

    task: Task
    rows: list[Row] = field(default_factory=list)
    weight: int = 0

    @staticmethod
    def save(parts: Iterable["Rows"]) -> None:
        by_model = defaultdict(list)
        for part in parts:
            for row in part.rows:
                by_model[row.model].append(row)
        for model in _SAVING_ORDER:
            insert(by_model[model])


class Appender:
    """Adds rows to the end of a task, and moves its counters.

    The rows are in `parts`, to be saved in order. A new part begins when the last one weighs more than `heaviest`.
    """

    def __init__(self, task: Task, heaviest: float = math.inf) -> None:
        self.task = task
        self.heaviest = heaviest
        self.parts = [Rows(task)]
        self.size = 0  # About how many bytes of content were added.
        self.places: dict[object, Place] = {}  # Where a finding would stand, by its call or its message index.
        self.positions: dict[object, tuple[int, int]] = {}  # Each call's round, and its position in it.
        self.runs: dict[str, dict[str, Any]] = {}  # The columns that a sub-agent's marks share, by its thread.

    def save(self) -> None:
        Rows.save(self.parts)

    def raw_json(self, message: transcripts.Message) -> str:
        """The message's entry as it is to be stored. A subclass may take credentials out of it."""
        return message.raw_json

    def kind_of(self, call: transcripts.Call) -> str:
        """The `kind` of the call's proposal. It is empty unless a subclass knows that the tool exists."""
        return ""

    def cost_of(self, turn: transcripts.Turn) -> Decimal | None:
        """What the request for this turn cost. It is unknown unless a subclass has prices."""
        return None

    @staticmethod
    def notes_of(transcript: transcripts.Transcript) -> str:
        return "\n".join(" ".join(note.split()) for note in transcript.notes)

    def add(self, model: type[Model], size: int, /, **values: Any) -> Row:
        """Lay out one row of the task, which holds about `size` bytes of content."""
        values["task_id"] = self.task.id
        row = Row(model, values)
        if self.parts[-1].weight > self.heaviest:
            self.parts.append(Rows(self.task))
        part = self.parts[-1]
        part.rows.append(row)
        part.weight += _ROW_WEIGHT + size // 4
        self.size += size
        return row

    def when(self, moment: datetime | None) -> datetime:
        """A row's `created_at`. Where the transcript gives no time, it is exactly the task's own."""
        return moment or self.task.created_at

    def add_message(self, role: str, text: str, turn: transcripts.Turn | None = None, *keys: object) -> None:
        """Add a message. Findings that name one of `keys`, which are calls or message indexes, will stand at it."""
        when = self.when(turn.at if turn else None)
        message = self.add(Message, len(text), after_round=self.task.requests, role=role, text=text, created_at=when)
        if turn and turn.messages[0].aside_as:
            message.values["aside"] = turn.messages[0].aside_as
        if turn and turn.sub_agent:
            self.add(SubAgentMark, 0, message_id=message, **self.run_of(turn))
        for key in keys:
            self.places.setdefault(key, {"message_id": message})

    def run_of(self, turn: transcripts.Turn) -> dict[str, Any]:
        """The columns that say which run of a sub-agent this turn belongs to, and which call started that run."""
        first = turn.messages[0]
        if first.thread not in self.runs:
            number, position = self.positions.get(first.started_by, (None, None))
            self.runs[first.thread] = {
                "name": turn.sub_agent,
                "run": len(self.runs) + 1,
                "call_round": number,
                "call_position": position,
            }
        return self.runs[first.thread]

    def add_turn(self, turn: transcripts.Turn) -> None:
        """Add a turn as a round or a message. Whatever else it holds becomes further messages, so nothing is lost."""
        first = turn.messages[0]
        index = first.index
        if turn.sub_agent:  # Only a run's first turn knows its call, and it may make no row.
            self.run_of(turn)
        if first.instructions:
            self.add_message("system", first.instructions, turn)
        if first.round is not None:
            self.add_round(turn)
        elif first.role in ("user", "system") and (first.text or not (first.extras or first.calls)):
            self.add_message(turn.role, turn.text, turn, index)
        if not (len(turn.messages) > 1 or first.results or first.calls or first.extras):
            return
        for result in turn.stray_results:
            self.add_message("tool", result.text, turn, result.message_index)
        if turn.round is None:  # These calls are not the model's: a simulated user, for one, can make some.
            for call in turn.calls:
                described = {
                    "called_by": turn.role,
                    "call_id": call.call_id,
                    "tool": call.tool,
                    "arguments": call.arguments,
                    "result": call.result.text if call.result else None,
                }
                self.add_message("other", jsontext.dumps(described), turn, call, index)
        for extra in turn.extras:
            unread = without_located_pictures(jsontext.dumps(entry_without_credentials(extra)))
            self.add_message("other", unread, turn, index)

    def add_round(self, turn: transcripts.Turn, finish_reason: str = "", request: dict[str, Any] | None = None) -> None:
        """Add a reply of the model, with its calls and their results. `request` has further columns of its attempt."""
        self.task.requests += 1
        # A sub-agent's reply may be kept outside the file's own list, and then has no entry.
        entries = [self.raw_json(each) for each in turn.messages if not (each.continues and each.thread)] or ["{}"]
        raw = entries[0] if len(entries) == 1 else f"[{', '.join(entries)}]"
        round_ = self.add(
            Round,
            2 * len(raw),
            number=self.task.requests,
            created_at=self.when(turn.at),
            text=turn.text or None,
            reasoning=turn.reasoning or None,
            message=raw,
            finish_reason=finish_reason,
        )
        self.add_attempt(turn, self.task.requests, request or {})
        if turn.sub_agent:
            self.add(SubAgentMark, 0, round_id=round_, **self.run_of(turn))
        for message in turn.messages:
            self.places.setdefault(message.index, {"round_id": round_})
        for position, call in enumerate(turn.calls):
            proposal = self.add(
                Proposal,
                len(call.arguments),
                round_id=round_,
                position=position,
                call_id=call.call_id,
                tool=call.tool,
                arguments=call.arguments,
                kind=self.kind_of(call),
            )
            self.task.calls += 1
            self.positions[call] = self.task.requests, position
            self.places[call] = {"round_id": round_, "proposal_id": proposal}
            if call.result:
                self.add_result(proposal, call.result)

    def add_result(self, proposal: Row | int, result: transcripts.Result) -> None:
        self.add(
            ToolResult,
            len(result.text),
            proposal_id=proposal,
            outcome=_outcome(result),
            text=result.text,
            source=Source.RECORDED,
            created_at=self.when(result.at),
            seconds=_seconds(result.started_at, result.at),
        )

    def add_attempt(self, turn: transcripts.Turn, round_number: int, request: dict[str, Any]) -> None:
        """Add the request that brought this turn, if anything is known of it, and count its tokens."""
        usage, seconds = turn.usage, _seconds(turn.started_at, turn.at)
        if not (request or usage or turn.model or seconds is not None):
            return
        usage = usage or Usage()
        self.task.attempts += 1
        self.task.tokens += usage.total or 0
        if (cost := self.cost_of(turn)) is not None:
            self.task.cost_text = str((self.task.cost or 0) + cost)
            request = request | {"cost_text": str(cost)}
        self.add(
            Attempt,
            0,
            round_number=round_number,
            resolved_model=turn.model[:_LONGEST_MODEL],
            started_at=self.when(turn.started_at or turn.at),
            seconds=seconds,
            input_tokens=usage.input,
            cached_tokens=usage.cached_input,
            output_tokens=usage.output,
            reasoning_tokens=usage.reasoning,
            total_tokens=usage.total,
            cache_write_tokens=usage.cache_write,
            **request,
        )

    def add_finding(self, found: transcripts.Finding, entries: list[transcripts.Message]) -> None:
        self.add(
            Finding,
            0,
            message_index=found.message_index,
            is_refused=found.is_refused,
            rule=found.rule,
            severity=found.severity,
            cause=found.cause,
            mend=found.mend,
            **self.place_of(found, entries),
        )

    def add_provider_error(self, error: transcripts.ProviderError, entries: list[transcripts.Message]) -> None:
        """Add it as a finding. It stands at the message that it names, or at a call there if a finding explains it."""
        index, call = error.message_index, None
        if error.finding and error.finding.message_index == index:
            call = error.finding.call
        self.add(
            Finding,
            0,
            message_index=index,
            is_refused=True,
            provider_said=error.words,
            rule=PROVIDER_ERROR,
            severity="error",
            cause=error.cause,
            mend=error.mend,
            **self.place_of(transcripts.Finding(PROVIDER_ERROR, "error", index, "", "", call), entries),
        )

    def place_of(self, found: transcripts.Finding, entries: list[transcripts.Message]) -> Place:
        """The row at which a finding is shown. With none, it stands above the whole transcript."""
        at_call, at_entry = self.places.get(found.call), self.places.get(found.message_index)
        # A second result, or an intruder, is a message of its own: the fault is there, and not at the call.
        if at_entry and "message_id" in at_entry:
            return at_entry
        if at_call:
            return at_call
        if at_entry:
            return at_entry
        if found.message_index is not None:  # An entry of results has no row, since each stands beside its call.
            for result in entries[found.message_index].results:
                if result.call in self.places:
                    return self.places[result.call]
        return {}


def _seconds(start: datetime | None, end: datetime | None) -> float | None:
    return (end - start).total_seconds() if start and end and start <= end else None


def _outcome(result: transcripts.Result) -> Outcome:
    return Outcome.FAILED if result.is_error or result.text.startswith(_OUR_ERROR) else Outcome.SUCCEEDED
