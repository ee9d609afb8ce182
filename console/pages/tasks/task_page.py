"""Everything that the task page shows, for one reader."""

import secrets
import time
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

from django.db.models import Case, Count, When, prefetch_related_objects

from console.pages.tasks import answers, recording
from console.pages.tasks.draft import draft_of
from console.pages.tasks.rows import MessageRow, RoundRow, load_rows
from console.pages.tasks.timeline import recorded_timeline, timeline
from console.pages.tasks.window import Window
from console.pages.tasks.writes import effects_of
from console.templatetags.task_page import LONGEST_PROSE
from loops.actions.reveal import hides_something, may_reveal
from loops.core.masking import HIDDEN
from loops.core.vocabulary import PROVIDER_STOPS, Status
from loops.ingest import links, recordings
from loops.insight.models import Finding
from loops.models import Account, AgentSnapshot, Attempt, Message, Right, Task

MOST_FINDINGS = 10
_REFRESH_SECONDS = 30  # Waiting time and other tasks' writes change while this task does not.


def version_of(task: Task) -> str:
    return f"{task.updated_at.timestamp()}-{time.time() // _REFRESH_SECONDS:.0f}"


@dataclass(frozen=True)
class Meter:
    label: str
    used: int | Decimal | None
    limit: int | Decimal | float | None

    @property
    def tone(self) -> str:
        return "wait" if self.used and self.limit and self.used >= self.limit else "plain"


class TaskPage:
    def __init__(self, task: Task, reader: Account, window: Window, *, is_revealed: bool = False) -> None:
        self.task, self.reader, self.window, self.version = task, reader, window, version_of(task)
        self.imported = task.ran_elsewhere
        self.rows = load_rows(task, window, reader)
        self.rounds = [row for row in self.rows if isinstance(row, RoundRow)]
        self.effects = effects_of(task)
        self.timeline = recorded_timeline(task) if self.imported else timeline(task)
        if self.imported:
            self._load_sub_agents()
        self.kin = recording.kin_of(task)
        if self.kin and self.kin.session:
            recording.attach_gated((call for row in self.rounds for call in row.calls), task, self.kin.session, reader)
        self.is_revealed = is_revealed
        self.draft = draft_of(task)
        self._annotate_answers()

    def _load_sub_agents(self) -> None:
        prefetch_related_objects([row.round for row in self.rounds], "sub_agent")
        prefetch_related_objects([row.message for row in self.rows if isinstance(row, MessageRow)], "sub_agent")

    def _annotate_answers(self) -> None:
        found = [row for row in self.rounds if row.is_answer]
        if not found:
            return
        setups = AgentSnapshot.objects.in_bulk(
            {row.round.setup_id for row in found}
        )  # A deploy may have changed the model.
        for row in found:
            row.round.setup = setups.get(row.round.setup_id)
            row.effects = [effect for effect in self.effects if effect.round_number < row.round.number]
        sources = answers.Sources(self.task, found[-1].round.number)
        affordable = answers.EFFORT // (sources.size() + 1)
        texts = sources.load() if affordable else []
        for row in found[::-1][:affordable]:
            if len(row.round.text or "") <= LONGEST_PROSE:
                row.pieces = answers.marked(row.round, texts)

    @property
    def is_live(self) -> bool:
        """A poll would bring the mask back, so a revealed page stands still."""
        may_change = self.task.is_under_way or (self.task.is_recording and not self.task.erased_at)
        return may_change and not self.is_revealed

    @cached_property
    def recordings(self) -> list[Task]:
        return list(links.recordings_of(self.task))

    @cached_property
    def fault(self) -> Finding | None:
        return recordings.fault_of(self.task)

    @property
    def may_steer(self) -> bool:
        right = Right.DEBUG if self.task.is_fork else Right.START
        return self.reader.may(right) and self.reader.works_for(self.task.team) and not self.task.erased_at

    @property
    def may_write(self) -> bool:
        return self.may_steer and not self.task.is_session and (self.task.has_ended or self.task.is_under_way)

    @property
    def form_key(self) -> str:
        return secrets.token_urlsafe()

    @cached_property
    def waiting_messages(self) -> list[Message]:
        waiting = self.task.messages.filter(waiting=True).select_related("author").order_by("pk")
        return list(waiting) if self.task.has_waiting_messages else []

    @property
    def may_retry(self) -> bool:
        return self.may_steer and self.task.stop_reason in PROVIDER_STOPS

    @cached_property
    def may_reveal(self) -> bool:
        return hides_something(self.task) and may_reveal(self.reader, self.task)

    @property
    def link(self) -> str:
        """The task's address in the caller's system, unless following it would show a hidden value."""
        return "" if HIDDEN in self.task.url else self.task.url

    @cached_property
    def meters(self) -> list[Meter]:
        task = self.task
        if not task.setup or task.is_session:
            return []
        budget = task.setup.value["budget"]
        return [
            Meter("Requests", task.turn_requests, budget["requests"]),
            Meter("Calls", task.turn_calls, budget["calls"]),
            Meter("Tokens", task.tokens, budget["tokens"]),
            Meter("Cost", task.cost, budget["cost"]),
        ]

    @property
    def stopped_between_rounds(self) -> bool:
        """No round carries the reason why this task stopped."""
        last = self.rows[-1] if self.rows else None
        carried = isinstance(last, RoundRow) and last.round.stop_reason == self.task.stop_reason
        return self.task.status == Status.STOPPED and not carried

    @property
    def awaits_the_model(self) -> bool:
        if self.task.is_recording:
            return bool(self.task.asking_since or self.failed_attempts)
        answered = all(call.result for row in self.rounds[-1:] for call in row.calls)
        return self.task.is_under_way and answered and not self.task.is_session

    @cached_property
    def failed_attempts(self) -> list[Attempt]:
        """At the round that has not come."""
        return list(Attempt.objects.filter(task=self.task, round_number=self.task.requests + 1).order_by("id"))

    @cached_property
    def finding_counts(self) -> dict[str, int]:
        return dict(self.task.findings.order_by("severity").values_list("severity").annotate(Count("pk")))

    @cached_property
    def first_findings(self) -> list[Finding]:
        """The gravest, and all those about the request as a whole, which no row shows."""
        gravity = Case(When(severity="error", then=0), When(severity="warning", then=1), default=2)
        findings = self.task.findings.order_by(gravity, "id")
        unplaced = findings.filter(round=None, message=None)
        return [*unplaced, *findings.exclude(round=None, message=None)[:MOST_FINDINGS]]

    @property
    def further_findings(self) -> int:
        return sum(self.finding_counts.values()) - len(self.first_findings)
