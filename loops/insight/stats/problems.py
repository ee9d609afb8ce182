"""The kinds of problem that a task can have, and the version of the instructions under which it had them."""

import re
from collections import defaultdict
from collections.abc import Collection, Container, Iterator
from typing import Any

from django.db.models import Exists, F, OuterRef, Q, QuerySet

from loops.conversation import Conversation
from loops.core.digests import digest
from loops.core.vocabulary import Outcome, StopReason
from loops.insight.models import PROVIDER_ERROR, Finding
from loops.models import AgentSnapshot, Attempt, Message, Proposal, Round, Task, ToolResult
from loops.models.rounds import CUT
from loops.models.screen import as_stored
from loops.models.tasks import RECORDINGS
from loops.transcripts.answer_check import unsupported

KINDS = {
    "finding": "a finding",
    "failed": "a failed call",
    "provider": "a provider's error",
    "loop": "a loop",
    "figure": "a figure with no source",
}
# What the task list points out. A provider's error counts here only if the conversation ended in it.
TROUBLES = {"provider": "Provider error", "failed": "Failed call", "loop": "Loop"}
UNKNOWN_VERSION = "unknown"
LOOP_RULE = "repeated_call"
_MOST_CHECKED = 300_000  # Characters of source that are read for one task's answers, from the last answer back.
_NUMBERS = re.compile(r"\d+")

Place = tuple[str, int]  # A task's id, and a round's number.


def looping_calls(calls: QuerySet[Proposal]) -> QuerySet[Proposal]:
    """Of each run of rounds that make the same call, the third. Lint finds them in tasks that ran elsewhere."""

    def was_made(rounds_back: int) -> Exists:
        earlier = Round.objects.filter(
            task=OuterRef("task"),
            number=OuterRef("round__number") - rounds_back,
            proposals__tool=OuterRef("tool"),
            proposals__arguments=OuterRef("arguments"),
        )
        return Exists(earlier)

    return calls.filter(was_made(1), was_made(2), ~was_made(3))


def version_of(instructions: str, is_recorded: bool) -> str:
    """A short digest of some instructions. In a recording's, numbers do not count: many programs put the date there."""
    if not instructions:
        return UNKNOWN_VERSION
    return digest(_NUMBERS.sub("0", instructions) if is_recorded else instructions)[:12]


class Versions:
    """The instructions under which some tasks ran. A task that outlives a deploy runs under more than one."""

    def __init__(self, tasks: Collection[Task]) -> None:
        self.texts: dict[str, str] = {}  # By version.
        self.of_task: dict[str, set[str]] = defaultdict(set)
        self._latest: dict[str, str] = {}  # By task: the version for whatever has none of its own.
        self._of_round: dict[Place, str] = {}
        own = [task for task in tasks if not task.is_recording]
        rounds = list(Round.objects.filter(task__in=own).values_list("task_id", "number", "setup_id"))
        setup_ids = {setup_id for _, _, setup_id in rounds} | {task.setup_id for task in own}
        by_setup = {
            setup.pk: self._note(setup.value.get("system") or "", is_recorded=False)
            for setup in AgentSnapshot.objects.filter(pk__in=filter(None, setup_ids))
        }
        for task in own:
            self._latest[task.pk] = by_setup.get(task.setup_id or 0, UNKNOWN_VERSION)
        recorded = [task for task in tasks if task.is_recording]
        instructions = Message.objects.filter(task__in=recorded, role="system").order_by("pk")
        for task_id, text in instructions.values_list("task_id", "text"):
            if task_id not in self._latest:
                self._latest[task_id] = self._note(text, is_recorded=True)
        for task_id, number, setup_id in rounds:
            self._of_round[task_id, number] = by_setup.get(setup_id or 0, self._latest[task_id])
            self.of_task[task_id].add(self._of_round[task_id, number])
        for task in tasks:
            self.of_task[task.pk].add(self._latest.setdefault(task.pk, UNKNOWN_VERSION))

    def at(self, task_id: str, round_number: int) -> str:
        return self._of_round.get((task_id, round_number), self._latest[task_id])

    def _note(self, instructions: str, is_recorded: bool) -> str:
        version = version_of(instructions, is_recorded)
        self.texts[version] = instructions
        return version


@as_stored()
def by_version(conversations: Collection[Conversation], doubled: Container[int]) -> dict[str, dict[str, set[str]]]:
    """For the id of each conversation's lead: each version that it ran under, with the kinds of problem it had then.

    `doubled` holds the ids of the recorded calls that came to the gate.
    """
    of_task = {task: each for each in conversations for task in each.told_by}
    by_id = {task.pk: each for task, each in of_task.items()}
    versions = Versions(of_task)
    found: dict[str, dict[str, set[str]]] = {
        each.lead.pk: {version: set() for version in versions.of_task[each.fullest.pk]} for each in conversations
    }
    for kind, task_id, number in _problems(list(of_task), versions, doubled):
        conversation = by_id[task_id]  # A session knows no instructions, and its recording has one version of them.
        found[conversation.lead.pk][versions.at(conversation.fullest.pk, number)].add(kind)
    return found


def ended_in_providers_error(tasks: Collection[Task]) -> set[str]:
    """Give the ids of those of these tasks whose last request to the model brought no whole reply."""
    failed = Attempt.objects.filter(task__in=tasks, round_number__gt=F("task__requests")).exclude(error="")
    # In a task of our own, a request that a cancel or a crash cut off also leaves an error.
    failed = failed.filter(Q(task__origin__in=RECORDINGS) | Q(task__stop_reason__startswith="provider_"))
    cut = Round.objects.filter(task__in=tasks, number=F("task__requests"), finish_reason=CUT)
    return {*failed.values_list("task_id", flat=True), *cut.values_list("task_id", flat=True)}


def _problems(tasks: Collection[Task], versions: Versions, doubled: Container[int]) -> Iterator[tuple[str, str, int]]:
    """Each problem's kind, with the id of its task and the number of its round."""
    calls = Proposal.objects.filter(task__in=tasks)
    recorded = [task for task in tasks if task.is_recording]
    findings = Finding.objects.filter(task__in=recorded).exclude(severity="info").exclude(rule=PROVIDER_ERROR)
    went_wrong = Q(result__outcome=Outcome.FAILED) | Q(operation__state="failed")
    # What lint would find in a recording, validation refuses in a task of our own.
    is_invalid = Q(result__outcome=Outcome.REFUSED, result__code__in=["UNKNOWN_TOOL", "INVALID_ARGUMENTS"])
    sources: list[tuple[str, QuerySet[Any], str]] = [
        ("finding", findings.exclude(rule=LOOP_RULE), "round__number"),
        ("finding", calls.filter(is_invalid), "round__number"),
        ("provider", Attempt.objects.filter(task__in=tasks).exclude(error=""), "round_number"),
        ("loop", findings.filter(rule=LOOP_RULE), "round__number"),
        ("loop", looping_calls(calls.exclude(task__in=recorded)), "round__number"),
    ]
    for kind, rows, number in sources:
        for task_id, round_number in rows.values_list("task_id", number):
            yield kind, task_id, round_number or 0
    # The gate knows better what came of its calls: to a recording, a write that a person rejected has failed.
    for pk, task_id, round_number in calls.filter(went_wrong).values_list("pk", "task_id", "round__number"):
        if pk not in doubled:
            yield "failed", task_id, round_number
    for task_id, round_number in _unsourced_figures(tasks, versions):
        yield "figure", task_id, round_number


def _unsourced_figures(tasks: Collection[Task], versions: Versions) -> Iterator[Place]:
    """The answers in which the task's page marks a figure."""
    recorded = [task for task in tasks if task.is_recording]
    is_answer = Q(stop_reason=StopReason.FINAL_ANSWER) | Q(task__in=recorded, proposals=None)
    answers = defaultdict(list)
    rounds = Round.objects.filter(is_answer, task__in=tasks).order_by("-number")
    for task_id, number, text in rounds.values_list("task_id", "number", "text"):
        if text and ("@" in text or _NUMBERS.search(text)):
            answers[task_id].append((number, text))
    given = defaultdict(list)
    results = ToolResult.objects.filter(proposal__task__in=list(answers))
    said = Message.objects.filter(task__in=list(answers), waiting=False).exclude(role="other")
    for task_id, after, text in (
        *results.values_list("proposal__task_id", "proposal__round__number", "text"),
        *said.values_list("task_id", "after_round", "text"),
    ):
        given[task_id].append((after, text))
    for task_id, own in answers.items():
        size = sum(len(text) for _, text in given[task_id])
        for number, answer in own[: _MOST_CHECKED // (size + 1)]:
            instructions = versions.texts.get(versions.at(task_id, number), "")
            if unsupported(answer, [instructions, *(text for after, text in given[task_id] if after < number)]):
                yield task_id, number
