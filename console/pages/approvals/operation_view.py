"""Where an operation stands for one reader: what came of it, and what they can do about it."""

from dataclasses import dataclass
from functools import cached_property

from django.utils import timezone

from console.pages.approvals.evidence import approvers_of, error_message
from loops.core.digests import digest
from loops.core.vocabulary import OPEN, State
from loops.models import Account, Decision, Operation, Right, Verdict
from loops.runner import agent_registry
from loops.runner.writes import hooks
from loops.runner.writes.reconcile import reconciler
from loops.tools.tool import WriteTool


@dataclass(frozen=True)
class Report:
    tone: str  # One of the stylesheet's tones.
    headline: str
    detail: str = ""


class OperationView:
    """Prefetch the operation's `decisions__account`."""

    def __init__(self, operation: Operation, reader: Account) -> None:
        self.operation, self.reader, self._mask = operation, reader, operation.task.mask
        self._agent = agent_registry.agents().get(operation.task.agent)
        self.is_approver = reader.may(Right.DECIDE) and reader.works_for(operation.team)
        self.is_pending = operation.state == State.PENDING and operation.expires_at > timezone.now()
        self.has_approved = any(decision.account_id == reader.pk for decision in operation.approvals())
        self.may_reject = self.is_pending and self.is_approver
        self.may_settle = operation.state == State.UNKNOWN and self.is_approver

    @property
    def may_approve(self) -> bool:
        return self.may_reject and not self.has_approved and not self.bar

    @property
    def may_edit(self) -> bool:
        return self.may_reject and self.tool is not None

    @property
    def came_to_nothing(self) -> bool:
        operation = self.operation
        return operation.ended_at is not None and operation.state != State.SUCCEEDED and not operation.contradicted

    @property
    def has_check(self) -> bool:
        return self._agent is not None and reconciler(self._agent, self.operation) is not None

    @property
    def tool(self) -> WriteTool | None:
        return hooks.declared_tool(self._agent, self.operation) if self._agent else None

    @cached_property
    def bar(self) -> str:
        """Why this reader cannot decide what is still to be decided."""
        if not self.is_pending and self.operation.state != State.UNKNOWN:
            return ""
        if not self.reader.may(Right.DECIDE):
            return "You can read this, but only an approver can decide it."
        if not self.is_approver:
            return f"You can read this, but only an approver in the team {self.operation.team} can decide it."
        if self.is_pending and self.operation.approval_blocker(self.reader):
            return "You asked for this or edited it, so someone else must approve it."
        return ""

    @property
    def changed_since_my_approval(self) -> bool:
        """The reader's last word was an approval, of terms that have since been replaced."""
        mine = [d for d in self.operation.decisions.all() if d.account_id == self.reader.pk]
        return self.is_pending and bool(mine) and mine[-1].verdict == Verdict.APPROVE and not self.has_approved

    @cached_property
    def stamp(self) -> str:
        """Changes when what was read no longer holds. A colleague's approval of the same terms leaves it alone."""
        operation = self.operation
        if not self.is_pending:
            return digest([operation.digest, operation.state == State.UNKNOWN])
        return digest([operation.digest, operation.count_sent_repeats(), operation.count_earlier_failed_writes()])

    def change_since(self, shown_digest: str) -> str:
        """What to tell someone whose stamp of a pending operation is out of date."""
        operation = self.operation
        if shown_digest == operation.digest:
            return "A write like this one was just sent, or an earlier write of the same reply did not happen."
        last = operation.decisions.filter(revision=operation.revision - 1, verdict=Verdict.EDIT).first()
        return f"{last.account} edited it." if last else self._mask.text(operation.reason)

    @property
    def approvals(self) -> str:
        needed, names = self.operation.approvals_needed, approvers_of(self.operation)
        if needed == 1:
            return "Yours is the only approval it needs." if self.may_approve else "It needs one approval."
        last = self.may_approve and len(self.operation.approvals()) == needed - 1
        so_far = f" Approved by {names}." if names else ""
        return f"It needs {needed} people.{so_far}{' Yours is the last.' * last}"

    @cached_property
    def report(self) -> Report:
        operation, why = self.operation, self._mask.text(self.operation.why)
        approved = "Approved by policy." if operation.by_policy else f"Approved by {approvers_of(operation)}."
        if operation.contradicted:
            return self._contradiction()
        if settled := self._decision(Verdict.HAPPENED, Verdict.NOT_HAPPENED):
            tone, headline = ("good", "Done") if settled.verdict == Verdict.HAPPENED else ("bad", "It did not happen")
            return Report(tone, headline, f"Settled by {settled.account}, with this evidence: {why}")
        match operation.state:
            case State.PENDING:
                return self._pending(why)
            case State.APPROVED:
                return Report("busy", "Approved, not sent yet", f"{approved} {why or self._turn()}".strip())
            case State.DISPATCHED:
                return Report("busy", "Sent, and waiting for the answer", approved)
            case State.SUCCEEDED:
                return Report("good", "Done", f"{approved} {why}".strip())
            case State.FAILED:
                said = self._mask.text(error_message(operation.proposal))
                return Report("bad", "Declined: it did not happen", f"{said} {approved}".strip())
            case State.UNKNOWN:
                return Report("doubt", "Outcome unknown", f"It was sent, and may or may not have happened. {why}")
            case State.REJECTED:
                rejection = self._decision(Verdict.REJECT)
                return Report("plain", f"Rejected by {rejection and rejection.account}", why)
        return Report("plain", f"{operation.state.capitalize()}: it was never sent", why)

    def _pending(self, why: str) -> Report:
        if not self.is_pending:
            return Report("plain", "Expired: it was never sent", "Nobody decided in time.")
        if self.changed_since_my_approval:
            return Report("wait", "Changed meanwhile: nothing was sent", why or "It was edited after you approved it.")
        missing = self.operation.approvals_needed - len(self.operation.approvals())
        if self.has_approved:
            whom = "a second person" if self.operation.approvals_needed == 2 else f"{missing} more"
            return Report("wait", f"Waiting for {whom}", "Your approval is recorded. Nothing has been sent yet.")
        return Report("wait", "Waiting for approval", self.approvals)

    def _turn(self) -> str:
        earlier = self.operation.task.operations.filter(state__in=OPEN, pk__lt=self.operation.pk)
        return "It waits for an earlier write of the same reply." if earlier.exists() else ""

    def _contradiction(self) -> Report:
        settled = self._decision(Verdict.HAPPENED, Verdict.NOT_HAPPENED)
        who = settled.account if settled else "The automatic check"
        was, now = ("happened", "did not") if self.operation.state == State.SUCCEEDED else ("did not happen", "did")
        detail = f"{who} found that this {was}, and the assistant was told so. The tool later reported that it {now}."
        return Report("bad", "Contradicted", f"{detail} Check the service's own records, and put it right there.")

    def _decision(self, *verdicts: Verdict) -> Decision | None:
        return next((d for d in self.operation.decisions.all() if d.verdict in verdicts), None)
