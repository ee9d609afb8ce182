"""Everything that the task page shows, for one reader.

A task may have thousands of rounds, so the page holds only a `Window` of them, as `rows`. What concerns the whole task,
such as its `outline` and the effects of its writes, is found by the database. Long values and each round's request are
loaded on demand, by `parts`.
"""

import secrets
import time
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

from django.db.models import Case, Count, QuerySet, When
from django.http import QueryDict
from django.urls import reverse

from console.live.topics import OPERATIONS
from console.pages.tasks import answers, recording
from console.pages.tasks.calls import Call
from console.pages.tasks.draft import draft_of
from console.pages.tasks.find import LONGEST_QUERY, MOST_HITS, find
from console.pages.tasks.gate import GateSide
from console.pages.tasks.outline import FEWEST_ROUNDS, Mark, Outline, Turn
from console.pages.tasks.rows import RoundRow, load_rows
from console.pages.tasks.sub_agents import stretches_of
from console.pages.tasks.summaries import ANSWERED, titles_for
from console.pages.tasks.timeline import timeline_of
from console.pages.tasks.window import LARGEST, Window
from console.pages.tasks.writes import effects_of
from console.templatetags.task_page import LONGEST_PROSE
from loops import conversation
from loops.actions.reveal import hides_something, may_reveal
from loops.conversation import Conversation
from loops.core.digests import digest
from loops.core.masking import HIDDEN
from loops.core.vocabulary import RETRYABLE_STOPS, State, Status
from loops.insight.models import PROVIDER_ERROR, Finding
from loops.models import Account, AgentSnapshot, Attempt, Message, Operation, Origin, Right, Task
from loops.models.lookups import ID
from loops.models.review import Review

MOST_FINDINGS = 10
MOST_FORKS = 10
_REFRESH_SECONDS = 30  # Waiting time changes while the task does not.
_MOST_FOLLOWED = 20  # The warnings of any further requests are renewed with the waiting time.


def version_of(shown: Conversation) -> str:
    """Return a text that changes whenever an open page of this conversation should be fetched again."""
    task = shown.lead
    period = int(time.time() // _REFRESH_SECONDS) if task.is_under_way else 0
    warnings = [Review(operation).seen for operation in _requests_of(task)[:_MOST_FOLLOWED]]
    return digest([[each.updated_at.isoformat() for each in shown.told_by], period, warnings])[:32]


def _requests_of(task: Task) -> QuerySet[Operation]:
    return task.operations.filter(state=State.PENDING).order_by("id") if task.is_under_way else task.operations.none()


def _final_provider_error(task: Task) -> Finding | None:
    """Return the provider's error on which an import or a recording ended. It leads the page.

    A recording may have gone on after an error, so there only an error at its latest request counts.
    """
    if not task.ran_elsewhere:
        return None
    errors = Finding.objects.filter(rule=PROVIDER_ERROR, task=task).order_by("-pk")
    if task.is_recording:
        last = Attempt.objects.filter(task=task, round_number=task.requests + 1).order_by("-pk")
        errors = errors.filter(provider_said=last.values("error")[:1])
    return errors.first()


@dataclass(frozen=True)
class Meter:
    label: str
    used: int | Decimal | None
    limit: int | Decimal | float | None

    @property
    def tone(self) -> str:
        return "wait" if self.used and self.limit and self.used >= self.limit else "plain"


class TaskPage:
    def __init__(
        self, shown: Conversation, reader: Account, query: QueryDict, *, is_alone: bool, is_revealed: bool
    ) -> None:
        task = shown.fullest
        self.shown = shown
        self.task = task
        self.is_alone = is_alone
        self.url = reverse("task_alone" if is_alone else "task", args=[task.pk])
        self.gate = GateSide(task, shown.session) if shown.session and task.is_recording else None
        self.status = ANSWERED if conversation.answered_among([shown.lead]) else shown.lead.status
        self.reader = reader
        self.version = version_of(shown)
        self.imported = task.ran_elsewhere
        self.outline = Outline(task, self.gate)
        self.fault = _final_provider_error(task)
        self.opens_at_fault = not query
        self.wanted = query.get("q", "").strip()[:LONGEST_QUERY]
        hits = find(task, reader, self.wanted) if self.wanted else []
        self.hits = hits[:MOST_HITS]
        self.has_more_hits = len(hits) > MOST_HITS
        problems = sorted({mark.round for mark in self.outline.marks})
        if self.gate and (write := ID.fullmatch(query.get("at", ""))):
            query = query.copy()
            query["at"] = self.gate.anchor_of_write(write[0])
        self.window = Window.asked(task, query, problems, self._opening_anchor())
        self.rows = load_rows(task, self.window, reader)
        self.rounds = [row for row in self.rows if isinstance(row, RoundRow)]
        self.stretches = stretches_of(task, self.rows)
        self.effects = [] if self.imported else effects_of(task)
        self.is_long = task.requests > LARGEST  # What would read every round then waits to be asked for.
        self.timeline = [] if self.is_long else timeline_of(task)
        if not self.imported:
            for row in self.rounds:
                for call in row.calls:
                    call.is_looping = call.anchor in self.outline.loops
        self.kin = recording.related_tasks(task)
        self.unrecorded: list[Call | Message] = []
        self.has_more_unrecorded = False
        if self.gate:
            self.gate.attach((call for row in self.rounds for call in row.calls), reader)
            self.effects = self.gate.effects()
            if self.window.at_end:
                self.unrecorded, self.has_more_unrecorded = self.gate.unrecorded(reader)
        self.is_revealed = is_revealed
        self.draft = draft_of(task)
        self._annotate_answers()

    def _opening_anchor(self) -> str:
        if self.hits:
            return self.hits[0].anchor
        return f"finding-{self.fault.pk}" if self.fault else ""

    @cached_property
    def title(self) -> str:
        return titles_for([self.shown])[self.task.pk]

    @property
    def has_outline(self) -> bool:
        return self.task.requests >= FEWEST_ROUNDS and not self.task.erased_at

    @property
    def turns(self) -> list[Turn]:
        """Where the whole task is on the page, only the turns with problems are listed, so nothing is said twice."""
        turns = self.outline.turns(self.window.first)
        return [turn for turn in turns if turn.marks] if self.window.is_whole else turns

    @property
    def next_problem(self) -> Mark | None:
        return self.outline.next_after(self.window.first, self.window.last)

    @cached_property
    def forks(self) -> list[Task]:
        """The newest first. An eval's tries are listed by its run."""
        own = self.task.forks.visible_to(self.reader).filter(origin__in=[Origin.FORK, Origin.LIVE_FORK])
        return list(own.order_by("-pk")[: MOST_FORKS + 1])

    def _annotate_answers(self) -> None:
        """Give each answer the writes that came before it, and check as many of the latest as can be afforded."""
        found = [row for row in self.rounds if row.is_answer]
        if not found:
            return
        # Each round has its own setup, since a deploy may have changed the model.
        setups = AgentSnapshot.objects.in_bulk({row.round.setup_id for row in found})
        for row in found:
            row.round.setup = setups.get(row.round.setup_id)
            row.effects = [effect for effect in self.effects if effect.round_number < row.round.number]
        sources = answers.Sources(self.task, found[-1].round.number)
        is_far = found[-1].round.number > answers.MOST_ROUNDS
        affordable = 0 if is_far else answers.EFFORT // (sources.size() + 1)
        texts = sources.load() if affordable else []
        for row in found[::-1][:affordable]:
            if len(row.round.text or "") <= LONGEST_PROSE:
                row.pieces = answers.marked(row.round, texts)

    @property
    def topics(self) -> list[str]:
        """What an open page listens to.

        Other tasks' writes can change the warnings of a request, and a named recording may yet be joined by a session.
        """
        may_be_joined = self.task.conversation_key and not self.shown.session and not self.is_alone
        follows_writes = may_be_joined or _requests_of(self.shown.lead).exists()
        return [task.pk for task in self.shown.told_by] + ([OPERATIONS] if follows_writes else [])

    @property
    def shows_session_end(self) -> bool:
        """Whether the session's state and its writes close the page. An answer that stands last has said it all."""
        if self.gate is None:
            return self.task.is_session
        last = self.rows[-1] if self.rows else None
        ends_in_answer = isinstance(last, RoundRow) and last.is_answer and last.effects == self.effects
        return not ends_in_answer or self.gate.session.status == Status.STOPPED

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
        return self.may_steer and self.task.stop_reason in RETRYABLE_STOPS

    @cached_property
    def may_reveal(self) -> bool:
        return hides_something(self.task) and bool(self.revealable)

    @cached_property
    def revealable(self) -> list[str]:
        return [task.pk for task in self.shown.told_by if may_reveal(self.reader, task)]

    @property
    def link(self) -> str:
        """The task's address in the caller's system, unless following it would show a hidden value."""
        return "" if HIDDEN in self.shown.lead.url else self.shown.lead.url

    @cached_property
    def meters(self) -> list[Meter]:
        task = self.task
        if not task.setup or task.is_session:
            return []
        budget = task.setup.value["budget"]
        return [
            Meter("Rounds", task.turn_requests, budget["requests"]),
            Meter("Calls", task.turn_calls, budget["calls"]),
            Meter("Tokens", task.tokens, budget["tokens"]),
            Meter("Cost", task.cost, budget["cost"]),
        ]

    @property
    def stopped_between_rounds(self) -> bool:
        """Whether the task stopped for a reason that none of its rounds shows."""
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
        """The attempts at the next round, which has not been received."""
        return list(Attempt.objects.filter(task=self.task, round_number=self.task.requests + 1).order_by("id"))

    @cached_property
    def finding_counts(self) -> dict[str, int]:
        findings = self.task.findings.exclude(rule=PROVIDER_ERROR)
        return dict(findings.order_by("severity").values_list("severity").annotate(Count("pk")))

    @cached_property
    def first_findings(self) -> list[Finding]:
        """The findings that head the page.

        All those about the request as a whole are listed, since no row shows them. Of the rest, those that a provider
        would refuse come first, and then the gravest.
        """
        gravity = Case(When(severity="error", then=0), When(severity="warning", then=1), default=2)
        findings = self.task.findings.exclude(rule=PROVIDER_ERROR).order_by("-is_refused", gravity, "id")
        unplaced = findings.filter(round=None, message=None)
        return [*unplaced, *findings.exclude(round=None, message=None)[:MOST_FINDINGS]]

    @property
    def further_findings(self) -> int:
        return sum(self.finding_counts.values()) - len(self.first_findings)
