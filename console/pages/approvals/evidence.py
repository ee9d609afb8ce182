"""What an approver reads before deciding: the conversation, the lookups, other writes and the history.

Each part is read when a template first asks for it, in a number of queries that does not grow with the task.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any

from django.db.models import Q, QuerySet

from console.pages.approvals.queues import WAITING_SINCE
from console.pages.approvals.value_marks import ValueMarks, anchor_of_call
from loops import conversation
from loops.core import jsontext
from loops.core.masking import HIDDEN
from loops.core.state_names import name_of_state
from loops.core.vocabulary import Outcome, State, StopReason
from loops.models import Account, Message, Operation, Proposal, Revision, Round, Task, Verdict, batches
from loops.models.operations import OperationQuerySet
from loops.models.transcript import in_order, operation_of, result_of, told
from loops.policy.warnings import CUSTOMER_WROTE, STAFF_WROTE

MOST_MESSAGES = 4
MOST_LOOKUPS = 12
MOST_REPEATS = 10
_MOST_REPORTED = 40
_AT_A_GLANCE = 300  # Characters.
ERASED = "(erased)"
_BY_A_PERSON = (State.REJECTED, State.SENT_BACK)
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


@dataclass(frozen=True)
class Lookup:
    anchor: str
    tool: str
    asked: str
    found: str  # JSON.
    problem: str


@dataclass(frozen=True)
class Related:
    """Another write: of the same reply, or on the same subject."""

    operation: Operation | None  # None: it was refused before anyone was asked.
    summary: str
    note: str
    earlier: bool = False


@dataclass(frozen=True)
class Event:
    at: datetime
    what: str
    note: str = ""


def summary_of(operation: Operation) -> str:
    return operation.summary or f"{operation.tool} {ERASED}"


def approvers_of(operation: Operation) -> str:
    return " and ".join(str(decision.account) for decision in operation.approvals())


class Evidence:
    """The evidence on one operation, for one reader. The caller should prefetch `decisions__account`."""

    def __init__(self, operation: Operation, reader: Account) -> None:
        self.operation = operation
        self.task = operation.task
        self.reader = reader
        self.summary = summary_of(operation)
        self.reference = self.task.reference
        self.url = "" if HIDDEN in self.task.url else self.task.url

    @property
    def changes(self) -> dict[str, Any]:
        return self.operation.changes_by_label

    @property
    def waiting_since(self) -> datetime:
        return Operation.objects.values_list(WAITING_SINCE, flat=True).get(pk=self.operation.pk)

    @property
    def asked_again(self) -> str:
        return self.operation.reason if self.operation.is_asked_again else ""

    @cached_property
    def revisions(self) -> list[Revision]:
        return list(self.operation.revisions.select_related("editor"))

    @property
    def editors(self) -> str:
        return " and ".join(dict.fromkeys(str(revision.editor) for revision in self.revisions if revision.editor))

    @property
    def previous(self) -> tuple[str, dict[str, Any]] | None:
        """The summary and changes that were approved before it was asked again, if they read differently."""
        if not self.asked_again or len(self.revisions) < 2:
            return None
        before, now = self.revisions[-2:]
        if (before.summary, before.changes) == (now.summary, now.changes):
            return None
        return before.summary, before.changes_by_label

    @cached_property
    def conversation(self) -> list[Said]:
        """The last turns before the proposal, oldest first. The customer's latest are always among them."""
        return _with_folds(self._last_turns())

    @property
    def is_conversation_long(self) -> bool:
        """Whether it would push the exact request off a phone's screen."""
        return sum(len(said.text) for said in self.conversation if not said.is_folded) > _AT_A_GLANCE

    @cached_property
    def marks(self) -> ValueMarks | None:
        """Where the values came from. Only a request that is still to be decided has marks."""
        if self.operation.state != State.PENDING or self.task.erased_at:
            return None
        shown: list[Said | Lookup] = [*self.conversation, *self.unseen_by_model, *self.new_words, *self.lookups]
        unstored = [message for message in self._reported if message.pk is None] if self.task.is_session else []
        replies = [said.text for said in self.conversation if said.speaker == "Assistant"]
        return ValueMarks(self.operation, self.recordings, unstored, {each.anchor for each in shown}, replies)

    def _last_turns(self) -> list[Said]:
        if self.task.is_session:
            seen = [message for message in self._reported if not self._is_unseen(message)]
            customers = [at for at, message in enumerate(seen) if message.role == "user"]
            start = customers[-MOST_MESSAGES] if len(customers) > MOST_MESSAGES else 0
            return list(map(self._said, seen[start:]))
        number = self.operation.proposal.round.number
        known = self._messages.filter(waiting=False, after_round__lt=number)
        written = list(known.order_by("-id")[:MOST_MESSAGES])
        since = written[-1].after_round if written else 0
        older: list[Message] = []
        if len(written) == MOST_MESSAGES:  # Older messages are shown too: the customer's latest, and any with pictures.
            by_customer = known.filter(role="user").order_by("-id").values("pk")[:MOST_MESSAGES]
            older = list(known.filter(Q(pk__in=by_customer) | ~Q(attachments=""), id__lt=written[-1].pk))
        replies = self.task.rounds.filter(number__range=(since, number), text__gt="", stop_reason__in=_SAID)
        latest_replies = replies.only("number", "text").order_by("-number")[: 2 * MOST_MESSAGES]
        return list(map(self._said, in_order([*older, *written, *latest_replies])))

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

    def _is_new_to_reader(self, message: Message) -> bool:
        return self._approved_at is not None and message.created_at > self._approved_at

    @cached_property
    def _approved_at(self) -> datetime | None:
        """When the reader approved it, if only new messages have taken that approval away."""
        own = [d for d in self.operation.decisions.all() if d.account_id == self.reader.pk]
        last = next((decision for decision in reversed(own) if decision.verdict != Verdict.COMMENT), None)
        if self.operation.state != State.PENDING or last is None or last.verdict != Verdict.APPROVE:
            return None
        since = self.revisions[last.revision :]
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
        customers = self._messages.filter(before, role="user").order_by("-id")[:MOST_MESSAGES]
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

    @cached_property
    def lookups(self) -> list[Lookup]:
        """The latest reads before the write.

        Those of the write's own reply are left out, because the assistant proposed it without their results.
        """
        earlier = self.task.proposals.filter(kind="read", round__number__lt=self.operation.proposal.round.number)
        latest = earlier.filter(result__isnull=False).select_related("result", "round").order_by("-id")
        return [self._lookup(proposal) for proposal in reversed(latest[:MOST_LOOKUPS])]

    @cached_property
    def batch(self) -> list[Related]:
        related = []
        for proposal in batches.other_writes(self.operation).select_related("operation__task", "result"):
            other = operation_of(proposal)
            earlier = proposal.pk < self.operation.proposal_id
            if other:
                related.append(Related(other, summary_of(other), other.reason, earlier))
            else:
                related.append(Related(None, proposal.tool, self._problem(proposal), earlier))
        return related

    @cached_property
    def repeats(self) -> list[Related]:
        return self._listed(self.operation.repeats())

    @cached_property
    def related(self) -> list[Related]:
        return self._listed(self.operation.related().exclude(proposal__in=batches.other_writes(self.operation)))

    @property
    def arguments(self) -> str:
        return self.operation.exact_request

    @property
    def context(self) -> dict[str, Any]:
        return jsontext.loads(self.task.context or "{}")

    @property
    def result(self) -> str:
        """What the tool itself answered, such as the payment service's reference."""
        if late := self.operation.late_result or self.operation.settlement:
            return late
        if self.operation.state not in (State.SUCCEEDED, State.ACCEPTED) or self.operation.settled_by_person:
            return ""
        return self._data(self.operation.proposal)

    @property
    def history(self) -> list[Event]:
        return sorted(self._events(), key=lambda event: event.at)

    def _events(self) -> Iterator[Event]:
        operation = self.operation
        yield Event(operation.created_at, "The assistant proposed it")
        withdrawals = [decision for decision in operation.decisions.all() if decision.verdict == Verdict.WITHDRAW]
        for revision in self.revisions[1:]:
            if not revision.editor and not any(d.revision == revision.revision - 1 for d in withdrawals):
                yield Event(revision.created_at, "Put up again", revision.reason)
        for decision in operation.decisions.all():
            what = decision.get_verdict_display().capitalize()
            if decision.account:
                what += f" by {decision.account}"
            yield Event(decision.created_at, what, decision.note)
        if operation.dispatched_at:
            yield Event(operation.dispatched_at, "Sent")
        if operation.unknown_at:
            yield Event(operation.unknown_at, "Its outcome was unknown")
        if operation.accepted_at:
            yield Event(operation.accepted_at, "Accepted by the service")
        if operation.ended_at and not (operation.settled_by_person or operation.state in _BY_A_PERSON):
            yield Event(operation.ended_at, name_of_state(operation.state), operation.reason)

    def _listed(self, others: OperationQuerySet) -> list[Related]:
        """List other writes. Those that were sent come first, so that rejected ones cannot push them out of sight."""
        found = others.visible_to(self.reader).select_related("task").prefetch_related("decisions__account")
        first = found.alias(unsent=Q(dispatched_at=None)).order_by("unsent", "-id")[:MOST_REPEATS]
        return [Related(o, summary_of(o), _who_decided(o)) for o in first]

    def _lookup(self, proposal: Proposal) -> Lookup:
        asked = proposal.arguments or ""
        if proposal.result.outcome != Outcome.SUCCEEDED:
            return Lookup(anchor_of_call(proposal), proposal.tool, asked, "", self._problem(proposal))
        return Lookup(anchor_of_call(proposal), proposal.tool, asked, self._data(proposal), "")

    def _data(self, proposal: Proposal) -> str:
        answer = told(proposal.result)
        return jsontext.dumps(answer.get("data")) if isinstance(answer, dict) else ""

    def _problem(self, proposal: Proposal) -> str:
        return error_message(proposal) or ERASED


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


def error_message(proposal: Proposal) -> str:
    """Return the error message that the model was given for a call, or an empty string."""
    result = result_of(proposal)
    answer = told(result) if result else None
    return answer.get("error", {}).get("message", "") if isinstance(answer, dict) else ""


def _who_decided(operation: Operation) -> str:
    for decision in operation.decisions.all():
        if decision.verdict in (Verdict.REJECT, Verdict.SEND_BACK):
            return f"{decision.get_verdict_display()} by {decision.account}"
    if operation.by_policy:
        return "approved by policy"
    names = approvers_of(operation)
    return f"approved by {names}" if names else ""
