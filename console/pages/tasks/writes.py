"""A write in its row, and the list of the writes that did and did not happen."""

from dataclasses import dataclass
from functools import cached_property

from django.db.models import Q

from console.pages.approvals.evidence import Evidence
from console.pages.approvals.operation_view import OperationView
from loops.core.vocabulary import OPEN, UNDISPATCHED, Code, Outcome, State
from loops.models import Decision, Operation, Proposal, Source, Task, Verdict
from loops.models.transcript import operation_of, result_of

MOST_REPEATS = 5
# The writes that a long task's outline points out: those that are open, did not happen or were contradicted.
TO_LOOK_AT = ~Q(state__in=[State.SUCCEEDED, State.ACCEPTED]) | Q(contradicted=True)
_AFTER_ACCEPTANCE: dict[str, tuple[str, str]] = {
    State.ACCEPTED: ("busy", "Accepted, not finished yet"),
    State.SUCCEEDED: ("good", "Happened"),
    State.FAILED: ("bad", "Failed after it was accepted"),
}


class Write(OperationView):
    """A write in its call's row. The caller should prefetch the operation's `decisions__account`."""

    @property
    def decisions(self) -> list[tuple[Decision, bool]]:
        """Each decision, and whether it is an approval that new terms have voided."""
        operation, decided = self.operation, self.operation.decisions.all()
        void = {d.pk for d in decided if d.verdict == Verdict.APPROVE} - {d.pk for d in self.review.approvals}
        return [(d, d.pk in void or (d.verdict == Verdict.POLICY and not operation.by_policy)) for d in decided]

    @cached_property
    def evidence(self) -> Evidence | None:
        """Whoever can approve it from this page is warned of values that were found nowhere, as in the inbox."""
        return Evidence(self.operation, self.reader) if self.may_approve else None

    @property
    def why(self) -> str:
        """The reason for its state, unless a decision's note already gives it."""
        why = self.operation.why
        return "" if any(decision.note == why for decision in self.operation.decisions.all()) else why

    @cached_property
    def repeats(self) -> list[Operation]:
        """The newest repeats and related writes. If there are over `MOST_REPEATS`, one extra shows it."""
        others = (self.operation.repeats() | self.operation.related()).visible_to(self.reader)
        return list(others.select_related("task").order_by("-id")[: MOST_REPEATS + 1])


@dataclass(frozen=True)
class Effect:
    """A proposed write, and whether it happened."""

    round_number: int
    anchor: str
    summary: str
    tone: str
    words: str


def effects_of(task: Task) -> list[Effect]:
    """List the task's writes and whether each happened. This comes from our records, never from the model's words."""
    writes = task.proposals.filter(kind="write").exclude(result__source=Source.REPLAYED)
    needed = ("task", "position", "tool", "round__number", "result__outcome", "result__source", "result__code")
    needed_of_operation = (
        "operation__task",
        "operation__state",
        "operation__summary",
        "operation__contradicted",
        "operation__accepted_at",
    )
    writes = writes.select_related("round", "result", "operation").only(*needed, *needed_of_operation)
    return [_effect(proposal, task) for proposal in writes.order_by("round__number", "position")]


def _effect(proposal: Proposal, task: Task) -> Effect:
    operation = operation_of(proposal)
    number = proposal.round.number
    summary = operation.summary if operation else ""
    tone, words = _fate(proposal, task)
    return Effect(number, f"call-{number}-{proposal.position + 1}", summary or proposal.tool, tone, words)


def _fate(proposal: Proposal, task: Task) -> tuple[str, str]:
    """Return the tone and the words that say whether a write happened."""
    operation, result = operation_of(proposal), result_of(proposal)
    if operation and operation.contradicted:
        return "doubt", "Contradicted"
    if operation and operation.state in UNDISPATCHED:
        return "wait", "Not run yet"
    if not result or (operation and operation.state in OPEN):
        return "doubt", "Not known yet"
    if operation and operation.accepted_at:
        return _AFTER_ACCEPTANCE[operation.state]
    if result.source == Source.SIMULATED:
        return "plain", "Simulated: did not happen"
    if result.outcome == Outcome.UNKNOWN:
        return "doubt", "Unknown in the original"
    if task.is_fork and result.source == Source.RECORDED and result.code == Code.NOT_RUN:
        return "plain", "No outcome in the original when this was forked"
    if result.outcome not in (Outcome.SUCCEEDED, Outcome.ACCEPTED):
        return "bad", f"Did not happen: {operation.state.replace('_', ' ') if operation else result.outcome}"
    if task.is_fork:
        return "plain", "Did not run in this fork"
    return "good", "Happened"
