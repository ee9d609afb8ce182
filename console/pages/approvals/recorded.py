"""The conversation behind a gated write, where its caller's requests or traces were recorded."""

from dataclasses import dataclass

from loops.ingest import links
from loops.models import Message, Operation, Proposal, Round, Task
from loops.models.transcript import in_order

MOST_MESSAGES = 4


@dataclass(frozen=True)
class Recorded:
    task: Task
    said: list[dict[str, str]]


def recorded_conversation(operation: Operation) -> Recorded | None:
    """Up to the call, if the recording holds it, and otherwise up to now."""
    if (task := links.recordings_of(operation.task).first()) is None:
        return None
    pairs = links.gated_calls(task, operation.task)
    made = Proposal.objects.filter(pk__in=[own for own, gated in pairs.items() if gated == operation.proposal_id])
    number = made.values_list("round__number", flat=True).first() or task.requests + 1
    asked = task.messages.filter(role="user", after_round__lt=number, sub_agent=None).order_by("-after_round", "-pk")
    written = list(asked[:MOST_MESSAGES])
    since = written[-1].after_round if written else 0
    replies = task.rounds.filter(number__range=(since, number), text__gt="", sub_agent=None).only("number", "text")
    entries: list[Message | Round] = in_order([*written, *replies.order_by("-number")[: 2 * MOST_MESSAGES]])
    said = [
        {
            "speaker": "Assistant" if isinstance(each, Round) else "Customer",
            "text": each.text or "",
        }
        for each in entries
    ]
    return Recorded(task, said)
