"""Where an operation stands for one reader: what came of it, and what they can do about it.

The inbox and the task page both show this. It enforces nothing. It asks the same `Review` that the actions ask, and
turns the answers into flags and sentences for the templates.
"""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from django.utils import timezone
from django.utils.text import Truncator

from console.pages.approvals.dialogue import ERASED
from console.pages.approvals.evidence import approvers_of, error_message
from loops.actions.decisions import cause_of_revision
from loops.core import jsontext
from loops.core.digests import digest
from loops.core.state_names import name_of_state
from loops.core.vocabulary import OPEN, UNDISPATCHED, UNSETTLED, State
from loops.models import Account, Decision, Operation, Verdict
from loops.models.review import RECENTLY, Review, approvers_for
from loops.policy.warnings import Caution
from loops.runner import agent_registry
from loops.runner.writes import hooks
from loops.runner.writes.reconcile import reconciler
from loops.tools.tool import WriteTool

_MOST_QUOTED = 2


@dataclass(frozen=True)
class Report:
    tone: str  # One of the stylesheet's tones.
    headline: str
    detail: str = ""


class OperationView:
    """One operation as one reader sees it. The caller should prefetch `decisions__account`."""

    def __init__(self, operation: Operation, reader: Account) -> None:
        self.operation, self.reader = operation, reader
        self._agent = agent_registry.agents().get(operation.task.agent)
        self.review = Review(operation)
        self.is_approver = not self.review.decision_blocker(reader)
        self.is_pending = operation.state == State.PENDING and operation.expires_at > timezone.now()
        self.has_approved = self.review.has_approved(reader)
        self.may_reject = self.is_pending and self.is_approver
        self.may_withdraw = self.is_approver and self.has_approved and operation.state in UNDISPATCHED
        self.may_settle = operation.state in UNSETTLED and not self.review.settlement_blocker(reader)
        self.may_acknowledge = self.is_approver and operation.is_unacknowledged
        self.may_comment = self.is_approver and not operation.task.erased_at

    @cached_property
    def may_approve(self) -> bool:
        return self.is_pending and not self.review.approval_blocker(self.reader)

    @cached_property
    def signs(self) -> bool:
        """Whether the reader's passkey is asked to sign their approval."""
        return self.may_approve and self.review.asks_signature_of(self.reader)

    @cached_property
    def should_add_passkey(self) -> bool:
        """Whether a passkey is all that the reader lacks to approve it."""
        return self.is_pending and not self.may_approve and self.review.lacks_only_a_passkey(self.reader)

    @property
    def may_edit(self) -> bool:
        return self.may_reject and self.tool is not None

    def has_form_for(self, verdict: str | None) -> bool:
        """Whether the page still has this form. If not, it must show elsewhere what was typed into it."""
        forms = {
            "approve": self.may_approve,
            "reject": self.may_reject,
            "send_back": self.may_reject,
            "settle": self.may_settle,
            "acknowledge": self.may_acknowledge,
            "comment": self.may_comment,
        }
        return forms.get(verdict or "", False)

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
    def blocker(self) -> str:
        """Why this reader cannot decide what is still to be decided."""
        if self.operation.state in UNSETTLED:
            return self.review.settlement_blocker(self.reader) or ""
        blocker = self.review.approval_blocker(self.reader) if self.is_pending else None
        if blocker and self.is_approver:
            return f"{blocker} {self.review.advice_for(self.reader)}"
        return blocker or ""

    @cached_property
    def denial_blocker(self) -> str:
        """Why this reader may say that it happened, but not that it did not."""
        return self.review.denial_blocker(self.reader) or ""

    @cached_property
    def is_needed(self) -> bool:
        """Whether nobody could approve what came of this reader's edit, rejection or question."""
        return self.may_reject and self.review.needs_the_approval_of(self.reader)

    @cached_property
    def cautions(self) -> list[Caution]:
        return list(self.review.surroundings.cautions()) if self.is_pending else []

    @cached_property
    def remarks(self) -> list[Decision]:
        """The comments, and the notes that came with approvals. The latest is first."""
        noted = (d for d in self.operation.decisions.all() if d.verdict in (Verdict.COMMENT, Verdict.APPROVE))
        return [decision for decision in noted if decision.note][::-1]

    @cached_property
    def comments_nearby(self) -> list[Decision]:
        """The latest comments on other writes on its subject. "Do not pay" still holds if the assistant asks again."""
        if not self.is_pending or not self.review.surroundings.others:
            return []
        others = (self.operation.repeats() | self.operation.related()).visible_to(self.reader)
        lately = timezone.now() - RECENTLY
        comments = Decision.objects.filter(operation__in=others, verdict=Verdict.COMMENT, created_at__gt=lately)
        unerased = comments.filter(operation__task__erased_at=None).select_related("account", "operation__task")
        return list(unerased.order_by("-pk")[:_MOST_QUOTED])

    @property
    def approval_label(self) -> str:
        """What the Approve button says. It names the amount, so that the last thing read is what is paid."""
        amount = self.operation.amount_in_words
        if self.review.surroundings.is_likely_repeat:
            return f"Approve a repeat of {amount}" if amount else "Approve a repeat"
        return f"Approve {amount}".strip()

    @cached_property
    def questions(self) -> list[Decision]:
        """What people asked when they sent earlier proposals of this tool back."""
        asked = Decision.objects.filter(operation__in=self.review.sent_back_before(), verdict=Verdict.SEND_BACK)
        return list(asked.select_related("account"))

    @cached_property
    def is_out_of_reach(self) -> bool:
        """Whether too few of today's accounts could approve it."""
        can_finish_it = self.may_approve and self.review.quorum.missing == 1
        if not self.is_pending or can_finish_it:
            return False
        return not self.review.can_be_approved(approvers_for(self.operation.team))

    @property
    def escalations(self) -> list[tuple[str, datetime]]:
        ahead = self.review.escalations() if self.operation.escalate_at else {}
        return [(" or ".join(need.escalate_to), at) for need, at in ahead.items()]

    @property
    def changed_since_my_approval(self) -> bool:
        """Whether the reader's last decision approved terms that have since been replaced."""
        mine = [
            d for d in self.operation.decisions.all() if d.account_id == self.reader.pk and d.verdict != Verdict.COMMENT
        ]
        return self.is_pending and bool(mine) and mine[-1].verdict == Verdict.APPROVE and not self.has_approved

    @cached_property
    def stamp(self) -> str:
        """A digest that changes when what the reader was shown no longer holds.

        An open page sends it back, to learn whether it is stale. A colleague's approval of the same terms does not
        change it, unless it comes with a note.
        """
        operation = self.operation
        if not self.is_pending:
            return digest([operation.digest, operation.state in UNSETTLED, operation.is_unacknowledged])
        return self._stamp_with(len(self.remarks))

    def _stamp_with(self, remarks: int) -> str:
        warnings = self.review.surroundings.seen(self.operation.task.salt)
        return digest([self.operation.digest, warnings, remarks, [comment.pk for comment in self.comments_nearby]])

    def change_since(self, shown_digest: str, shown_stamp: str = "") -> str:
        """What to tell someone whose stamp of a pending operation is out of date."""
        if shown_digest != self.operation.digest:
            return cause_of_revision(self.operation)
        for shown in range(len(self.remarks)):
            if self._stamp_with(shown) == shown_stamp:
                return " ".join(map(_quoted, self.remarks[: len(self.remarks) - shown][:_MOST_QUOTED]))
        cautions = " ".join(f"{caution.lead} {caution.text}" for caution in self.cautions)
        nearby = [f"On a related request, {_quoted(comment)}" for comment in self.comments_nearby[:1]]
        news = [cautions, *nearby] if cautions or nearby else ["A warning no longer holds."]
        return " ".join([*news, *map(_quoted, self.remarks[:1])]).strip()

    @property
    def approvals(self) -> str:
        """Who is still needed, in words."""
        quorum = self.review.quorum
        needed = self.operation.approvals_needed
        is_particular = quorum.named_groups or quorum.needs_passkey
        if needed == 1 and not is_particular:
            return "Yours is the only approval it needs." if self.may_approve else "It needs one approval."
        if is_particular:
            sentences = [f"Needs {quorum.still_needed}."]
            for name in quorum.approvers:
                group = quorum.seat_of(name)
                sentences.append(f"{name} approved for {group}." if group else f"{name} approved.")
        else:
            sentences = [f"It needs {needed} people."]
            if quorum.approvers:
                sentences.append(f"Approved by {approvers_of(self.operation)}.")
        if self.may_approve and quorum.missing == 1 and needed > 1:
            sentences.append("Yours is the last.")
        return " ".join(sentences)

    @cached_property
    def report(self) -> Report:
        """The headline and the sentence that say where the operation stands."""
        operation, why = self.operation, self.operation.why
        within = f", within the allowance {operation.allowance}" if operation.allowance else ""
        approved = f"Approved by policy{within}." if operation.by_policy else f"Approved by {approvers_of(operation)}."
        if operation.contradicted:
            return self._contradiction()
        if operation.failed_late:
            return self._late_failure()
        if settled := self._decision(Verdict.HAPPENED, Verdict.NOT_HAPPENED):
            detail = f"Settled by {settled.account}, with this evidence: {why}"
            if settled.verdict == Verdict.HAPPENED:
                return Report("good", "Succeeded", detail)
            return Report("bad", "It did not happen", detail)
        match operation.state:
            case State.PENDING:
                return self._pending(why)
            case State.APPROVED if operation.waits_its_turn:
                waits = "Policy approves it if the conversation’s earlier writes happen. Otherwise people are asked."
                return Report("busy", "Waiting for earlier writes", waits)
            case State.APPROVED if operation.by_caller:
                waits = why or "The outside agent runs it when it next asks. Otherwise it expires."
                return Report("busy", "Approved, not claimed yet", f"{approved} {waits}")
            case State.DISPATCHED if operation.by_caller:
                return Report("busy", "Claimed, and waiting for the outside agent’s report", approved)
            case State.APPROVED:
                return Report("busy", "Approved, not sent yet", f"{approved} {why or self._why_not_sent_yet()}".strip())
            case State.DISPATCHED:
                return Report("busy", "Sent, and waiting for the answer", approved)
            case State.SUCCEEDED:
                return Report("good", "Succeeded", f"{approved} {why}".strip())
            case State.FAILED:
                said = error_message(operation.proposal)
                return Report("bad", "Declined: it did not happen", f"{said} {approved}".strip())
            case State.UNKNOWN:
                return Report("doubt", "Outcome unknown", f"It was sent, and may or may not have happened. {why}")
            case State.ACCEPTED if operation.is_overdue:
                return Report("doubt", "Overdue", f"The service accepted it, and has not finished in time. {approved}")
            case State.ACCEPTED:
                return Report("busy", "Accepted, not finished yet", f"The service has taken it. {approved}")
            case State.SENT_BACK:
                question = self._decision(Verdict.SEND_BACK)
                return Report("plain", f"Sent back by {question and question.account}", why)
            case State.REJECTED:
                rejection = self._decision(Verdict.REJECT)
                return Report("plain", f"Rejected by {rejection and rejection.account}", why)
        return Report("plain", f"{name_of_state(operation.state)}: it was never sent", why)

    def _pending(self, why: str) -> Report:
        if not self.is_pending:
            return Report("plain", "Expired: it was never sent", "Nobody decided in time.")
        if self.changed_since_my_approval:
            return Report("wait", "Changed meanwhile: nothing was sent", why or "It was edited after you approved it.")
        if self.has_approved:
            quorum = self.review.quorum
            if quorum.named_groups or quorum.needs_passkey:
                whom = quorum.still_needed
            elif self.operation.approvals_needed == 2:
                whom = "a second person"
            else:
                whom = f"{quorum.missing} more"
            return Report("wait", f"Waiting for {whom}", "Your approval is recorded. Nothing has been sent yet.")
        return Report("wait", "Waiting for approval", self.approvals)

    def _why_not_sent_yet(self) -> str:
        if self.operation.task.is_session:
            return "A conversation’s writes are sent one at a time."
        earlier = self.operation.task.operations.filter(state__in=OPEN, pk__lt=self.operation.pk)
        return "It waits for an earlier write of the same reply." if earlier.exists() else ""

    def _contradiction(self) -> Report:
        settled = self._decision(Verdict.HAPPENED, Verdict.NOT_HAPPENED)
        who = settled.account if settled else "The automatic check"
        was, now = ("happened", "did not") if self.operation.state == State.SUCCEEDED else ("did not happen", "did")
        detail = f"{who} found that this {was}, which became the call's result. The tool later reported that it {now}."
        advice = "Check the service's own records, and put it right there."
        return Report("bad", "Contradicted", f"{detail} {self._acknowledgement() or advice}")

    def _late_failure(self) -> Report:
        said = jsontext.loads(self.operation.settlement or "{}").get("error", {}).get("message", "")
        advice = "The customer may have been told that it was on its way."
        return Report("bad", "Failed after it was accepted", f"{said} {self._acknowledgement() or advice}".strip())

    def _acknowledgement(self) -> str:
        done = self._decision(Verdict.ACKNOWLEDGE) if self.operation.acknowledged_at else None
        return f"Acknowledged by {done.account}: {done.note or ERASED}" if done else ""

    def _decision(self, *verdicts: Verdict) -> Decision | None:
        """Return the latest decision that has one of these verdicts."""
        return next((d for d in reversed(self.operation.decisions.all()) if d.verdict in verdicts), None)


def _quoted(remark: Decision) -> str:
    deed = "commented" if remark.verdict == Verdict.COMMENT else "approved, and noted"
    return f"{remark.account} {deed}: “{Truncator(remark.note).chars(200)}”"
