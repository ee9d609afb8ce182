"""What was said around a write, as its approver reads it.

It has three parts: the last `turns` before the model proposed the write, what was written later and is so
`unseen_by_model`, and of that the `new_words` that came after the reader's own approval.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from django.db.models import Q, QuerySet

from loops import conversation
from loops.core.vocabulary import State, StopReason
from loops.models import Account, Message, Operation, Round, Task, Verdict
from loops.models.transcript import in_order
from loops.policy.warnings import CUSTOMER_WROTE, STAFF_WROTE

ERASED = "(erased)"
_MOST_MESSAGES = 4
_MOST_REPORTED = 40
_AT_A_GLANCE = 300  # Characters.
_SAID = ("", StopReason.FINAL_ANSWER)  # The text of a round that was stopped reached nobody.


@dataclass(frozen=True)
class Said:
    speaker: str
    text: str
    message: Message | None = None
    is_folded: bool = False

    @property
    def is_customer(self) -> bool:
        return self.speaker == "Customer"

    @property
    def anchor(self) -> str:
        return f"message-{self.message.pk}" if self.message and self.message.pk else ""


class Dialogue:
    """The caller should prefetch the operation's `decisions`."""

    def __init__(self, operation: Operation, reader: Account) -> None:
        self.operation = operation
        self.task = operation.task
        self.reader = reader

    @cached_property
    def turns(self) -> list[Said]:
        """The last turns before the proposal, oldest first. The customer's latest are always among them."""
        entries = self._last_reported() if self.task.is_session else self._last_in_transcript()
        return _with_folds([self._said(entry) for entry in entries])

    @property
    def is_long(self) -> bool:
        """Whether the turns would push the exact request off a phone's screen."""
        return sum(len(said.text) for said in self.turns if not said.is_folded) > _AT_A_GLANCE

    @property
    def only_recorded(self) -> list[Message]:
        """The messages that so far only a session's recordings hold."""
        return [message for message in self._reported if message.pk is None] if self.task.is_session else []

    @cached_property
    def recordings(self) -> list[Task]:
        return [each for each in conversation.recordings_of(self.task) if self.reader.works_for(each.team)]

    @cached_property
    def unseen_by_model(self) -> list[Said]:
        """All that was written while the write could still be stopped, and that the model did not have."""
        return [self._said(message) for message in self._later if not self._is_new_to_reader(message)]

    @cached_property
    def new_words(self) -> list[Said]:
        """What was written since the reader approved, if nothing else changed. They need read only this."""
        return [self._said(message) for message in self._later if self._is_new_to_reader(message)]

    def _last_reported(self) -> Sequence[Message]:
        """What an outside agent's model had seen, from the customer's last few messages on."""
        seen = [message for message in self._reported if not self._is_unseen(message)]
        customers = [at for at, message in enumerate(seen) if message.role == "user"]
        start = customers[-_MOST_MESSAGES] if len(customers) > _MOST_MESSAGES else 0
        return seen[start:]

    def _last_in_transcript(self) -> Sequence[Message | Round]:
        """The last few messages that our own model had seen, with its replies to them."""
        number = self.operation.proposal.round.number
        known = self._messages.filter(waiting=False, after_round__lt=number)
        written = list(known.order_by("-id")[:_MOST_MESSAGES])
        since = written[-1].after_round if written else 0
        older: list[Message] = []
        if len(written) == _MOST_MESSAGES:  # Of older messages, the customer's latest and any with pictures are shown.
            by_customer = known.filter(role="user").order_by("-id").values("pk")[:_MOST_MESSAGES]
            older = list(known.filter(Q(pk__in=by_customer) | ~Q(attachments=""), id__lt=written[-1].pk))
        replies = self.task.rounds.filter(number__range=(since, number), text__gt="", stop_reason__in=_SAID)
        latest_replies = replies.only("number", "text").order_by("-number")[: 2 * _MOST_MESSAGES]
        return in_order([*older, *written, *latest_replies])

    def _is_new_to_reader(self, message: Message) -> bool:
        return self._approved_at is not None and message.created_at > self._approved_at

    @cached_property
    def _approved_at(self) -> datetime | None:
        """When the reader approved it, if only new messages have taken that approval away."""
        own = [d for d in self.operation.decisions.all() if d.account_id == self.reader.pk]
        last = next((decision for decision in reversed(own) if decision.verdict != Verdict.COMMENT), None)
        if self.operation.state != State.PENDING or last is None or last.verdict != Verdict.APPROVE:
            return None
        since = list(self.operation.revisions.filter(revision__gt=last.revision))
        only_messages = all(revision.reason in (CUSTOMER_WROTE, STAFF_WROTE) for revision in since)
        return last.created_at if since and only_messages and not self.operation.carried_from else None

    @cached_property
    def _later(self) -> list[Message]:
        """The messages that the model did not have, up to the moment when the write was sent or ended."""
        operation = self.operation
        if self.task.is_session:
            later = [message for message in self._reported if message.role == "user" and self._is_unseen(message)]
        else:
            after = Q(waiting=True) | Q(after_round__gte=operation.proposal.round.number)
            later = list(self._messages.filter(after).order_by("id"))
        until = operation.dispatched_at or operation.ended_at
        return [message for message in later if until is None or message.created_at <= until]

    @cached_property
    def _reported(self) -> list[Message]:
        """A gate session's latest messages, followed by those that so far only its recordings hold."""
        before = Q(after_round__lt=self.operation.proposal.round.number) | Q(said_after__isnull=False)
        latest = self._messages.filter(before).order_by("-id")[:_MOST_REPORTED]
        customers = self._messages.filter(before, role="user").order_by("-id")[:_MOST_MESSAGES]
        after = self._messages.exclude(before).filter(role="user").order_by("id")
        stored = sorted({*latest, *customers, *after}, key=lambda message: message.pk)
        return [*stored, *conversation.unheard_in_recordings(self.task)]

    def _is_unseen(self, message: Message) -> bool:
        """Whether an outside agent's model proposed the write without having this message."""
        proposal = self.operation.proposal
        first_unseen = proposal.gate.first_unseen
        is_behind = first_unseen is not None and message.pk is not None and message.pk >= first_unseen
        return is_behind or message.calls_before >= proposal.round.number

    @property
    def _messages(self) -> QuerySet[Message]:
        return self.task.messages.filter(role__in=["user", "staff", "assistant"]).select_related("author")

    def _said(self, entry: Message | Round) -> Said:
        text = ERASED if self.task.erased_at else entry.text or ""
        if isinstance(entry, Round) or entry.role == "assistant":  # An outside agent reports its model's words.
            return Said("Assistant", text)
        return Said("Staff" if entry.role == "staff" else "Customer", text, entry)


def _with_folds(turns: list[Said]) -> list[Said]:
    """Fold all but what a decision turns on, so that the assistant's narration cannot bury the customer's words.

    The customer's latest message stays open, and as many before it as can be read at a glance. So do the assistant's
    last words, and those before the customer's latest, since "Yes, please" means nothing without the offer.
    """
    customers = [at for at, said in enumerate(turns) if said.is_customer]
    shown = {len(turns) - 1, *customers[-1:], *(at - 1 for at in customers[-1:])}
    room = _AT_A_GLANCE
    for at in reversed(customers):
        room -= len(turns[at].text)
        if room >= 0:
            shown.add(at)
    for at, said in enumerate(turns):
        if said.speaker == "Staff" or (said.message and said.message.attached):
            shown.add(at)
    return [replace(said, is_folded=at not in shown) for at, said in enumerate(turns)]
