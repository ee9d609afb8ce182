"""A round's request, rebuilt from the stored messages by the code that sent it."""

import base64
from typing import NamedTuple

from loops import masks
from loops.actions.errors import NotFound
from loops.core import jsontext
from loops.core.completion import Picture, UserTurn
from loops.core.masking import Mask
from loops.models import Account, AgentSnapshot, Attempt, Message, Right, Task
from loops.models.transcript import attach_proposals, in_order, result_of, turns
from loops.providers import Conversation
from loops.runner.loop import copies
from loops.runner.loop.history import user_key


class Exchange(NamedTuple):
    attempts: list[Attempt]
    setup: AgentSnapshot | None
    sent: str | None  # These two are for developers only.
    reply: str | None


def load_exchange(task: Task, number: int, reader: Account) -> Exchange:
    round_ = task.rounds.filter(number=number).first()
    attempts = list(Attempt.objects.filter(task=task, round_number=number).order_by("id"))
    if not round_ and not attempts:
        raise NotFound("There is no such round.")
    setup = round_.setup if round_ else task.setup
    if not reader.may(Right.DEBUG) or task.erased_at:
        return Exchange(attempts, setup, None, None)
    sent = request_for(task, number, setup) if setup and attempts else None
    if sent:
        sent = _masked_request(sent, masks.mask_of(task))
    return Exchange(attempts, setup, sent, round_.message if round_ else None)


@masks.as_stored()
def request_for(task: Task, number: int, setup: AgentSnapshot) -> str | None:
    """Rebuild the body of a round's request, without its pictures' data.

    Returns None if it cannot have been sent, because an earlier call still has no result.
    """
    rounds = list(task.rounds.filter(number__lt=number))
    attach_proposals(rounds, task.proposals.filter(round__number__lt=number).select_related("result"))
    if not all(result_of(proposal) for round_ in rounds for proposal in round_.proposed):
        return None
    own = in_order([*task.messages.filter(after_round__lt=number, waiting=False), *rounds])
    entries = [*copies.inherited(task), *own]
    conversation = Conversation(setup.model, setup.value["system"], setup.specs, user_key(task))
    pictures: list[Picture] = []
    for turn in turns(entries, with_pictures=setup.model.vision):  # Which reasoning was sent depends on them too.
        conversation.add(turn)
        if isinstance(turn, UserTurn) and setup.model.vision:
            pictures += turn.pictures
    first = any(isinstance(e, Message) and (e.role, e.after_round) == ("user", number - 1) for e in entries)
    sent = conversation.body(first=first).decode()
    for picture in pictures:
        sent = sent.replace(picture.data, f"({len(base64.b64decode(picture.data)):,} bytes, left out here)")
    return sent


def _masked_request(text: str, mask: Mask) -> str:
    """Mask a request's body, except its tools: their schemas name the sensitive fields, but hold no values."""
    body = jsontext.loads(text)
    shown = {key: value if key == "tools" else mask.value(value) for key, value in body.items()}
    return text if shown == body else jsontext.dumps(shown)
