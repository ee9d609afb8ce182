"""What an approver reads before deciding: the conversation, the lookups, other writes and the history.

Each part is read when a template first asks for it, in a number of queries that does not grow with the task.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from django.db.models import Q

from console.pages.approvals.dialogue import ERASED, Dialogue, Said
from console.pages.approvals.queues import WAITING_SINCE
from console.pages.approvals.value_marks import ValueMarks, anchor_of_call
from loops.core import jsontext
from loops.core.masking import HIDDEN
from loops.core.state_names import name_of_state
from loops.core.vocabulary import Outcome, State
from loops.models import Account, Operation, Proposal, Revision, Verdict, batches
from loops.models.operations import OperationQuerySet
from loops.models.transcript import operation_of, result_of, told

MOST_LOOKUPS = 12
MOST_REPEATS = 10
_BY_A_PERSON = (State.REJECTED, State.SENT_BACK)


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
        self.dialogue = Dialogue(operation, reader)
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
    def marks(self) -> ValueMarks | None:
        """Where the values came from. Only a request that is still to be decided has marks."""
        if self.operation.state != State.PENDING or self.task.erased_at:
            return None
        dialogue = self.dialogue
        shown: list[Said | Lookup] = [*dialogue.turns, *dialogue.unseen_by_model, *dialogue.new_words, *self.lookups]
        anchors = {each.anchor for each in shown}
        replies = [said.text for said in dialogue.turns if said.speaker == "Assistant"]
        return ValueMarks(self.operation, dialogue.recordings, dialogue.only_recorded, anchors, replies)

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
