"""Turn a transcript into unsaved rows. `loops.ingest.importing` says what they mean."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from django.db.models import Model

from loops import transcripts
from loops.core import jsontext
from loops.core.vocabulary import Outcome
from loops.ingest.bulk import Row, insert
from loops.insight.models import Finding, Import, RawEntries
from loops.models import Message, Proposal, Round, Source, Task, ToolResult

_SAVING_ORDER: tuple[Any, ...] = (Import, RawEntries, Message, Round, Proposal, ToolResult, Finding)
_ROW_WEIGHT = 1000  # A row costs about as much to write as this many bytes.
_RUN_BYTES = 200_000
_OUR_ERROR = '{"ok": false, "error": '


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


def lay_out(task: Task, transcript: transcripts.Transcript, source: str, heaviest: int) -> list[Rows]:
    """The rows in parts, to be saved in order. Sets the task's counters."""
    layout = _Layout(task, transcript, heaviest)
    layout.add_source(source)
    if transcript.request.instructions:
        layout.add_message("system", transcript.request.instructions)
    for turn in transcript.turns():
        layout.add_turn(turn)
    for finding in transcripts.lint(transcript):
        layout.add_finding(finding)
    return layout.parts


class _Layout:
    def __init__(self, task: Task, transcript: transcripts.Transcript, heaviest: int) -> None:
        self.task, self.transcript, self.heaviest = task, transcript, heaviest
        self.parts = [Rows(task)]
        self.raw = [message.raw_json for message in transcript.messages]
        self.places: dict[object, dict[str, Row]] = {}  # A finding's keys, by call and by message index.

    def add(self, model: type[Model], size: int, /, **values: Any) -> Row:
        row = Row(model, {"task_id": self.task.id, **values})
        if self.parts[-1].weight > self.heaviest:
            self.parts.append(Rows(self.task))
        self.parts[-1].rows.append(row)
        self.parts[-1].weight += _ROW_WEIGHT + size // 4
        return row

    def add_source(self, source: str) -> None:
        transcript, request = self.transcript, self.transcript.request
        tools, envelope = jsontext.dumps(request.tools) if request.tools else "", jsontext.dumps(transcript.envelope)
        facts = {"format": transcript.format, "source": source, "model": request.model}
        self.add(Import, len(tools) + len(envelope), tools=tools, envelope=envelope, **facts)
        first = size = 0
        for end, line in enumerate(self.raw, 1):
            size += len(line)
            if size > _RUN_BYTES or end == len(self.raw):
                self.add(RawEntries, size, first_index=first, lines="\n".join(self.raw[first:end]))
                first, size = end, 0

    def add_message(self, role: str, text: str, *keys: object) -> None:
        message = self.add(Message, len(text), after_round=self.task.requests, role=role, text=text)
        for key in keys:
            self.places.setdefault(key, {"message_id": message})

    def add_turn(self, turn: transcripts.Turn) -> None:
        index = turn.messages[0].index
        if turn.round is not None:
            self.add_round(turn)
        elif turn.role in ("user", "system") and (turn.text or not (turn.extras or turn.calls)):
            self.add_message(turn.role, turn.text, index)
        for result in turn.stray_results:
            self.add_message("tool", result.text, result.message_index)
        for call in turn.calls if turn.round is None else ():
            made = {"called_by": turn.role, "call_id": call.call_id, "tool": call.tool, "arguments": call.arguments}
            made["result"] = call.result.text if call.result else None
            self.add_message("other", jsontext.dumps(made), call, index)
        for extra in turn.extras:
            self.add_message("other", jsontext.dumps(extra), index)

    def add_round(self, turn: transcripts.Turn) -> None:
        self.task.requests += 1
        entries = [self.raw[message.index] for message in turn.messages]
        raw = entries[0] if len(entries) == 1 else f"[{', '.join(entries)}]"
        said = {"text": turn.text or None, "reasoning": turn.reasoning or None, "message": raw}
        round_ = self.add(Round, 2 * len(raw), number=self.task.requests, **said)
        for message in turn.messages:
            self.places[message.index] = {"round_id": round_}
        for position, call in enumerate(turn.calls):
            made = {"call_id": call.call_id, "tool": call.tool, "arguments": call.arguments}
            proposal = self.add(Proposal, 0, round_id=round_, position=position, **made)
            self.task.calls += 1
            self.places[call] = {"round_id": round_, "proposal_id": proposal}
            if call.result:
                told = {"outcome": _outcome(call.result), "text": call.result.text, "source": Source.RECORDED}
                self.add(ToolResult, len(call.result.text), proposal_id=proposal, **told)

    def add_finding(self, found: transcripts.Finding) -> None:
        at_call, at_entry = self.places.get(found.call), self.places.get(found.message_index)
        # A second result, or an intruder, is a message of its own: the fault is there, and not at the call.
        place = at_entry if at_entry and "message_id" in at_entry else at_call or at_entry
        if not place and found.message_index is not None:
            results = self.transcript.messages[found.message_index].results
            place = next((self.places[result.call] for result in results if result.call in self.places), None)
        words = {"rule": found.rule, "severity": found.severity, "cause": found.cause, "mend": found.mend}
        self.add(Finding, 0, message_index=found.message_index, **words, **place or {})


def _outcome(result: transcripts.Result) -> Outcome:
    return Outcome.FAILED if result.is_error or result.text.startswith(_OUR_ERROR) else Outcome.SUCCEEDED
