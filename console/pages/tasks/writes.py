"""A write in its row, and the list of the writes that did and did not happen."""

from dataclasses import dataclass
from functools import cached_property

from django.utils import timezone

from loops.core.vocabulary import OPEN, Code, Outcome, State
from loops.models import Account, Decision, Operation, Proposal, Right, Source, Task, Verdict
from loops.models.transcript import operation_of, result_of

MOST_REPEATS = 5


@dataclass
class Write:
    """Prefetch the operation's `decisions__account`."""

    operation: Operation
    reader: Account
    follows_a_failure: bool  # An earlier write of its reply did not happen.

    @property
    def is_pending(self) -> bool:
        return self.operation.state == State.PENDING

    @property
    def is_approver(self) -> bool:
        return self.reader.may(Right.DECIDE) and self.reader.works_for(self.operation.team)

    @property
    def may_reject(self) -> bool:
        return self.is_approver and self.operation.expires_at > timezone.now()

    @cached_property
    def bar(self) -> str:
        """Why the reader cannot approve this pending write."""
        if self.operation.expires_at <= timezone.now():
            return "This has expired, and will not run."
        if not self.is_approver:
            return "An approver must decide this."
        if any(decision.account_id == self.reader.pk for decision in self.operation.approvals()):
            return "You have approved this. It needs another person."
        return self.operation.approval_blocker(self.reader) or ""

    @property
    def decisions(self) -> list[tuple[Decision, bool]]:
        """Each decision, and whether it is an approval that new terms have voided."""
        revision, approvals = self.operation.revision, (Verdict.APPROVE, Verdict.POLICY)
        return [(d, d.verdict in approvals and d.revision != revision) for d in self.operation.decisions.all()]

    @property
    def why(self) -> str:
        """The reason for its state, unless a decision's note already gives it."""
        why = self.operation.why
        return "" if any(decision.note == why for decision in self.operation.decisions.all()) else why

    @cached_property
    def repeats(self) -> list[Operation]:
        """The newest, and one more if there are more."""
        return list(self.operation.repeats().select_related("task").order_by("-id")[: MOST_REPEATS + 1])


@dataclass(frozen=True)
class Effect:
    """A proposed write, and whether it happened."""

    round_number: int
    anchor: str
    summary: str
    tone: str
    words: str


def effects_of(task: Task) -> list[Effect]:
    """From the records alone: nothing that the model says goes into this."""
    writes = task.proposals.filter(kind="write").exclude(result__source=Source.REPLAYED)
    needed = ("task", "position", "tool", "round__number", "result__outcome", "result__source", "result__code")
    needed_of_operation = ("operation__state", "operation__summary", "operation__contradicted")
    writes = writes.select_related("round", "result", "operation").only(*needed, *needed_of_operation)
    return [_effect(proposal, task) for proposal in writes.order_by("round__number", "position")]


def _effect(proposal: Proposal, task: Task) -> Effect:
    operation, number = operation_of(proposal), proposal.round.number
    summary = (operation and operation.summary) or proposal.tool
    return Effect(number, f"call-{number}-{proposal.position + 1}", summary, *_fate(proposal, task))


def _fate(proposal: Proposal, task: Task) -> tuple[str, str]:
    operation, result = operation_of(proposal), result_of(proposal)
    if operation and operation.contradicted:
        return "doubt", "Contradicted"
    if not result or (operation and operation.state in OPEN):
        return "doubt", "Not known yet"
    if result.source == Source.SIMULATED:
        return "plain", "Simulated: did not happen"
    if result.outcome == Outcome.UNKNOWN:
        return "doubt", "Unknown in the original"
    if task.is_fork and result.source == Source.RECORDED and result.code == Code.NOT_RUN:
        return "plain", "No outcome in the original when this was forked"
    if result.outcome != Outcome.SUCCEEDED:
        return "bad", f"Did not happen: {operation.state if operation else result.outcome}"
    if task.is_fork:
        return "plain", "Did not run in this fork"
    return "good", "Happened"
