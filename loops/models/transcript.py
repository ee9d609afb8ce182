"""Read a task's transcript, in a fixed number of queries."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from django.db.models import QuerySet

from loops.core import jsontext
from loops.core.completion import AnsweredCall, AssistantTurn, Picture, StaffTurn, Turn, UserTurn
from loops.core.vocabulary import Outcome, State, Status, StopReason
from loops.models.operations import Operation
from loops.models.pictures import Attachment
from loops.models.rounds import Message, Proposal, Round, Source, ToolResult
from loops.models.tasks import Origin, Task
from loops.providers.pictures import sendable_picture

Entry = Message | Round
_MOST_READINGS = 5  # A task that changes all the time must still be answered for.


def load_transcript(task: Task) -> list[Entry]:
    """Messages and rounds in order. Each round's `proposed` holds its calls, with their results and operations."""
    if task.origin != Origin.TRACES:  # Its transcript only grows, so what was read first stays true.
        return _read_transcript(task)
    # A late span replaces rounds. If it did so between two of our queries, the rounds would lack their calls.
    version = Task.objects.filter(pk=task.pk).values_list("updated_at", flat=True)
    for _ in range(_MOST_READINGS):
        before = version.first()
        entries = _read_transcript(task)
        if version.first() == before:
            break
    return entries


def _read_transcript(task: Task) -> list[Entry]:
    rounds = list(task.rounds.order_by("number"))
    attach_proposals(rounds, task.proposals.select_related("result", "operation"))
    return in_order([*task.messages.filter(waiting=False), *rounds])


def attach_proposals(rounds: Sequence[Round], proposals: QuerySet[Proposal]) -> None:
    """Set each round's `proposed` to its own calls among these, in order."""
    by_id = {round_.pk: round_ for round_ in rounds}
    for round_ in rounds:
        round_.proposed = []
    for proposal in proposals.order_by("round_id", "position"):
        if proposal.round_id in by_id:  # A worker may have added a round since the rounds were read.
            proposal.round = by_id[proposal.round_id]
            proposal.round.proposed.append(proposal)


def in_order(entries: Iterable[Entry]) -> list[Entry]:
    """Sort the rounds by number, each followed by the messages that came after it."""

    def position(entry: Entry) -> tuple[int, int]:
        return (entry.number, 0) if isinstance(entry, Round) else (entry.after_round, entry.pk)

    return sorted(entries, key=position)


def rounds_of(entries: Iterable[Entry]) -> list[Round]:
    return [entry for entry in entries if isinstance(entry, Round)]


def result_of(proposal: Proposal) -> ToolResult | None:
    return getattr(proposal, "result", None)


def operation_of(proposal: Proposal) -> Operation | None:
    return getattr(proposal, "operation", None)


def answer_of(task: Task, rounds: Sequence[Round]) -> str | None:
    answered = task.status == Status.COMPLETED and rounds and rounds[-1].stop_reason == StopReason.FINAL_ANSWER
    return rounds[-1].text if answered else None


def turns(entries: Iterable[Entry], *, with_pictures: bool = False) -> Iterator[Turn]:
    """What the model is sent. Every call of an accepted round must have its result.

    Without `with_pictures`, a few words stand in for each picture's bytes."""
    for entry in entries:
        if isinstance(entry, Message):
            if entry.role in ("user", "notice"):
                yield UserTurn(entry.text, tuple(_picture(entry, each, with_pictures) for each in entry.attached))
            elif entry.role == "staff":
                yield StaffTurn(entry.speaker, entry.text)
            elif entry.role == "assistant":
                yield AssistantTurn(entry.text)
        elif entry.is_accepted:
            calls = tuple(map(_answered, entry.proposed))
            yield AssistantTurn(entry.text, calls, entry.reasoning, entry.message, entry.reasoning_scope)


def picture_in_base64(message: Message, attachment: Attachment) -> str:
    return base64.b64encode(message.task.pictures.get(digest=attachment.digest).data).decode()


def _picture(message: Message, attachment: Attachment, whole: bool) -> Picture:
    if whole:
        data = message.task.pictures.get(digest=attachment.digest).data
        return sendable_picture(attachment.media_type, bytes(data))
    return Picture(attachment.media_type, f"({attachment.size:,} bytes, left out here)")


def _answered(call: Proposal) -> AnsweredCall:
    failed = call.result.outcome in (Outcome.REFUSED, Outcome.FAILED)
    return AnsweredCall(call.wire_id, call.tool, call.arguments, call.result.text, failed)


def describe_call(proposal: Proposal) -> dict[str, Any]:
    """A call as the API and the `verify` hook give it."""
    result = result_of(proposal)
    operation = operation_of(proposal)
    outcome = None
    if result:
        outcome = result.outcome
    elif operation and operation.state == State.UNKNOWN:
        outcome = Outcome.UNKNOWN.value
    return {
        "call_id": proposal.call_id or proposal.alias,
        "tool": proposal.tool,
        "arguments": proposal.arguments,
        "outcome": outcome,
        "code": result.code if result and result.code else None,
        "replayed": result is not None and result.source == Source.REPLAYED,
        "result": told(result) if result else None,
        "operation": operation.id if operation else None,
    }


def told(result: ToolResult) -> Any:
    """What the model was told, decoded. An imported or erased result need not be JSON, and then stays text."""
    try:
        return jsontext.loads(result.text)
    except (ValueError, ArithmeticError, RecursionError):
        return result.text
