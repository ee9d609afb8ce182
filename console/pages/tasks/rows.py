"""A window of a task's transcript as the page's rows, in a fixed number of queries."""

from collections import defaultdict
from dataclasses import dataclass, field

from django.db.models import Prefetch, Q

from console.pages.tasks.answers import Pieces
from console.pages.tasks.calls import Call
from console.pages.tasks.window import Window
from console.pages.tasks.writes import Effect, Write
from loops.core.vocabulary import Code, State, StopReason
from loops.insight.models import PROVIDER_ERROR, Finding
from loops.models import Account, Attempt, Decision, Message, Proposal, Round, Task
from loops.models.rounds import CUT
from loops.models.transcript import attach_proposals, in_order, operation_of

_Findings = dict[tuple[str, int | None], list[Finding]]


@dataclass
class MessageRow:
    message: Message
    findings: list[Finding]


@dataclass
class RoundRow:
    round: Round
    task: Task
    calls: list[Call]
    attempts: list[Attempt]
    findings: list[Finding]
    pieces: Pieces | None = None  # An answer's text, once it is checked.
    effects: list[Effect] = field(default_factory=list)

    @property
    def is_answer(self) -> bool:
        if self.task.ran_elsewhere:
            return bool(self.round.text) and not (self.calls or self.is_cut)
        return self.round.stop_reason == StopReason.FINAL_ANSWER

    @property
    def is_cut(self) -> bool:
        return self.task.is_recording and self.round.finish_reason == CUT

    @property
    def is_copied(self) -> bool:
        return self.round.number <= (self.task.forked_after or 0)

    @property
    def has_marks(self) -> bool:
        return len(self.pieces or ()) > 1

    @property
    def onward(self) -> tuple[str, str]:
        """The tone and words for what follows an accepted tool round."""
        states = {call.write.operation.state for call in self.calls if call.write}
        if State.UNKNOWN in states:
            return "doubt", "Waits until the outcome is known"
        if State.PENDING in states:
            return "wait", "Waits for a person"
        if not all(call.result for call in self.calls):
            return "busy", "Waits for the results"
        if self.task.is_session:
            return "plain", "Answered"
        cut_short = any(call.result and call.result.code == Code.NOT_RUN for call in self.calls)
        return "plain", "Cut short here" if cut_short and not self.task.is_fork else "Continues"


def load_rows(task: Task, window: Window, reader: Account) -> list[MessageRow | RoundRow]:
    numbers = window.numbers
    rounds = list(task.rounds.filter(number__in=numbers).defer("message"))
    decisions = Prefetch("operation__decisions", Decision.objects.select_related("account"))
    proposals = Proposal.objects.filter(round__in=rounds).select_related("result", "operation", "gate")
    attach_proposals(rounds, proposals.prefetch_related(decisions))
    messages = task.messages.filter(after_round__in=window.messages_after, waiting=False).select_related("author")
    findings = _findings(task, window)
    attempts = defaultdict(list)
    for attempt in Attempt.objects.filter(task=task, round_number__in=numbers).order_by("id"):
        attempts[attempt.round_number].append(attempt)
    rows: list[MessageRow | RoundRow] = []
    for entry in in_order([*messages, *rounds]):
        if isinstance(entry, Message):
            rows.append(MessageRow(entry, findings["message", entry.pk]))
        else:
            calls = _calls(entry, task, reader, findings)
            rows.append(RoundRow(entry, task, calls, attempts[entry.number], findings["round", entry.pk]))
    return rows


def _calls(round_: Round, task: Task, reader: Account, findings: _Findings) -> list[Call]:
    calls = []
    for proposal in round_.proposed:
        call = Call(proposal, task.ran_elsewhere, findings=findings["call", proposal.pk], recorded=task.is_recording)
        call.is_at_gate = task.is_session
        if operation := operation_of(proposal):
            operation.task = task
            call.write = Write(operation, reader)
        calls.append(call)
    return calls


def _findings(task: Task, window: Window) -> _Findings:
    """Group the window's findings by the call, round or message that each is about. A provider's error comes first."""
    placed: _Findings = defaultdict(list)
    if task.ran_elsewhere:
        shown = Q(round__number__in=window.numbers) | Q(message__after_round__in=window.messages_after)
        for finding in task.findings.filter(shown):
            if finding.proposal_id:
                placed["call", finding.proposal_id].append(finding)
            elif finding.round_id:
                placed["round", finding.round_id].append(finding)
            else:
                placed["message", finding.message_id].append(finding)
        for findings in placed.values():
            findings.sort(key=lambda finding: finding.rule != PROVIDER_ERROR)
            explained = {finding.cause for finding in findings if finding.rule == PROVIDER_ERROR}
            for finding in findings:
                finding.is_said_above = finding.rule != PROVIDER_ERROR and finding.cause in explained
    return placed
