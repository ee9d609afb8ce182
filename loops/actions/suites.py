"""Gather cases into suites, correct them, and take them in and out as files."""

import io
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from django.db import IntegrityError
from django.db.models import Model, QuerySet

from loops.actions import access, corrections, imports, limits
from loops.actions.errors import Conflict, Invalid, NotFound, Refusal, TooLarge, require_short
from loops.audit import log as audit
from loops.conversation import tasks_of
from loops.core import jsontext
from loops.evals import files
from loops.evals.cases import Expected, cases_by_conversation, turn_of, turns_of
from loops.evals.models import Case, Suite
from loops.models import SYSTEM, AnyActor, Right, Task
from loops.models.db import writing
from loops.runner import agent_registry, tasks
from loops.tools.agent import NAME

MAX_CASES = 5000  # In a suite, and in a run.
MAX_TASKS_AT_ONCE = 500
MAX_CORRECTION = 100_000


@dataclass
class Added:
    cases: int = 0
    already_there: int = 0
    tasks_without_a_case: list[str] = field(default_factory=list)
    tasks_of_other_teams: list[str] = field(default_factory=list)
    is_full: bool = False


class NothingToAdd(Invalid):
    def __init__(self, added: Added) -> None:
        super().__init__("None of these gives the suite a case, so it was not made.")
        self.added = added


def visible(actor: AnyActor, rows: QuerySet[Any], team_field: str = "team") -> QuerySet[Any]:
    access.require(actor, Right.DEBUG)
    return rows.filter(actor.account.visibility(team_field)) if actor.account else rows


def find_one(actor: AnyActor, rows: QuerySet[Any], pk: int, team_field: str = "team") -> Any:
    """Find a suite, a case or a run among the rows that the actor's teams may see."""
    found: Model | None = visible(actor, rows, team_field).filter(pk=pk).first()
    if found is None:
        kind = access.OutOfTeam if rows.filter(pk=pk).exists() else NotFound
        raise kind(f"There is no such {rows.model._meta.verbose_name}.")
    return found


def find(actor: AnyActor, suite_id: int) -> Suite:
    return find_one(actor, Suite.objects.all(), suite_id)


def find_case(actor: AnyActor, case_id: int) -> Case:
    return find_one(actor, Case.objects.exclude(suite=None).select_related("suite", "task"), case_id, "suite__team")


def named(actor: AnyActor, name: str) -> Suite:
    """Find a suite by its name. That may be TEAM/NAME, and must be where two teams use one name."""
    suites = list(visible(actor, Suite.objects.order_by("team", "name")))
    found = [suite for suite in suites if str(suite) == name]
    if not found:
        found = [suite for suite in suites if suite.name == name]
    if len(found) > 1:
        raise Invalid(f"Several teams have a suite {name!r}. Name one of: {', '.join(map(str, found))}.")
    if not found:
        raise NotFound(f"There is no suite {name!r}. The suites are: {', '.join(map(str, suites)) or 'none'}.")
    return found[0]


def create(actor: AnyActor, name: str, team: str = "") -> Suite:
    access.require(actor, Right.DEBUG, team)
    if not NAME.fullmatch(name):
        problem = "A suite's name is 1 to 64 letters, digits, '_', '.' or '-'."
        raise Invalid(problem, fields={"name": problem})
    try:
        with writing():
            return Suite.objects.create(name=name, team=team)
    except IntegrityError:
        problem = f"There is already a suite called {name}."
        raise Conflict(problem, fields={"name": problem}) from None


def delete(actor: AnyActor, suite_id: int) -> None:
    suite = find(actor, suite_id)
    access.require(actor, Right.DEBUG, suite.team)
    with writing():
        if suite.runs.filter(ended_at=None).exists():
            raise Conflict("A run of this suite is under way. Cancel it first.")
        suite.delete()


def add(actor: AnyActor, suite_id: int, task_ids: Sequence[str], turns: Container[int] | None = None) -> Added:
    """Add every case of these tasks, or only those turns. A suite holds its own team's tasks, and those of no team."""
    suite = find(actor, suite_id)
    added = Added()
    access.require(actor, Right.DEBUG, suite.team)
    if len(task_ids) > MAX_TASKS_AT_ONCE:
        raise Invalid(f"At most {MAX_TASKS_AT_ONCE} tasks can be added at once.")
    chosen = list(visible(actor, Task.objects.filter(pk__in=task_ids).order_by("pk")))
    added.tasks_of_other_teams = [task.pk for task in chosen if task.team not in ("", suite.team)]
    for task, found in cases_by_conversation(task for task in chosen if task.team in ("", suite.team)):
        if cases := [turn.as_case(suite=suite) for turn in found if turns is None or turn.number in turns]:
            _store(suite, cases, added)
        else:
            added.tasks_without_a_case.append(task.pk)
    return added


def create_with(
    actor: AnyActor, name: str, team: str, task_ids: Sequence[str], turns: Container[int] | None = None
) -> tuple[Suite, Added]:
    """Make a new suite with these cases. If there are none, no suite is left behind to hold the name."""
    suite = create(actor, name, team)
    try:
        added = add(actor, suite.pk, task_ids, turns)
        if not added.cases:
            raise NothingToAdd(added)
    except Refusal:
        delete(actor, suite.pk)
        raise
    return suite, added


def _store(suite: Suite, cases: list[Case], added: Added) -> None:
    """Store those of one task's cases that the suite lacks.

    It may hold the same turns from another task of the conversation, such as a gate session whose recording came later.
    """
    with tasks.locked(cases[0].task_id) as task:
        if task.erased_at:
            return
        there = set(suite.cases.filter(task__in=tasks_of(task)).values_list("turn", flat=True))
        new = [case for case in cases if case.turn not in there]
        room = max(MAX_CASES - suite.cases.count(), 0)
        added.cases += len(Case.objects.bulk_create(new[:room]))
        added.already_there += len(cases) - len(new)
        added.is_full |= len(new) > room


def remove(actor: AnyActor, case_id: int) -> None:
    case = _changeable(actor, case_id)
    with writing():
        case.delete()


def correct(actor: AnyActor, case_id: int, correction: dict[str, Any], shown: Expected | None = None) -> None:
    """Replace any earlier correction by these fields of an `Expected`. Without `writes`, the record's stand.

    `shown` is what the person saw, masked. A hidden value that they left alone is taken from it.
    """
    case = _changeable(actor, case_id)
    typed = corrections.checked(correction, shown or Expected(), case.mask, case.task)
    text = jsontext.dumps(typed) if typed else ""
    require_short("correction", text, MAX_CORRECTION)
    turn = turn_of(case)
    with writing():
        limits.admit_bytes(case.task.team, jsontext.byte_size(text))
        unreviewed = bool(turn and turn.as_case(correction=text).unreviewed)
        Case.objects.filter(pk=case.pk).update(correction=text, unreviewed=unreviewed)


def _changeable(actor: AnyActor, case_id: int) -> Case:
    case = find_case(actor, case_id)
    access.require(actor, Right.DEBUG, case.suite.team if case.suite else "")
    return case


def export(actor: AnyActor, suite_id: int) -> Iterator[str]:
    """Return masked lines for `countersign eval --file`. Each task's export is logged."""
    suite = find(actor, suite_id)
    access.require(actor, Right.DEBUG, suite.team)
    cases = list(suite.cases.select_related("task__setup").order_by("task_id", "turn"))
    with writing():
        for task_id in dict.fromkeys(case.task_id for case in cases):
            audit.record("task.export", actor, task=task_id, format="case")
    return _lines(cases)


def _lines(cases: Iterable[Case]) -> Iterator[str]:
    for task, of_task in groupby(cases, lambda case: case.task):
        agents = sorted(agent_registry.agents().values(), key=lambda agent: agent.name == task.agent)
        tools = {name: tool for agent in agents for name, tool in agent.tools.items()}  # Its own agent's win.
        turns = {turn.message.pk: turn for turn in turns_of(task)}
        still_there = (case for case in of_task if case.message_id in turns)  # It may be erased during the download.
        yield from filter(None, (files.as_line(case, turns[case.message_id], tools) for case in still_there))


def import_cases(data: bytes) -> list[Case]:
    """Return a file's cases, unsaved. Each line becomes an imported task, so use a database that is thrown away."""
    if len(data) > files.MAX_BYTES:
        raise TooLarge(f"it has more than {files.MAX_BYTES:,} bytes")
    try:
        lines = list(files.read(data))
    except files.UnreadableError as error:
        raise Invalid(str(error)) from None
    if len(lines) > MAX_CASES:
        raise TooLarge(f"it has {len(lines):,} cases, and the limit is {MAX_CASES:,}")
    return [_imported(line, place) for place, line in lines]


def _imported(line: files.Line, place: str) -> Case:
    try:
        [stored] = imports.import_file(SYSTEM, io.BytesIO(jsontext.dumps({"messages": line.messages}).encode()), place)
    except Refusal as refusal:
        raise Invalid(refusal.detail if place in refusal.detail else f"{place}: {refusal.detail}") from None
    # With no identity, the next line is a task of its own even if only its context differs.
    Task.objects.filter(pk=stored.task_id).update(context=jsontext.dumps(line.context), identity=None)
    turns = turns_of(Task.objects.get(pk=stored.task_id))
    if not turns or (line.turn or 0) > len(turns):
        raise Invalid(f"{place}: there is no turn {line.turn or 1}, since it has {len(turns)} user messages")
    turn = turns[line.turn - 1] if line.turn else turns[-1]
    correction = line.expect.model_dump(exclude_unset=True)
    _require_meetable(line.expect, turn.task, place)
    if not turn.rounds:
        correction.setdefault("writes", [])
    return turn.as_case(correction=jsontext.dumps(correction), label=line.task or place)


def _require_meetable(expect: Expected, task: Task, place: str) -> None:
    """Refuse an expectation that a person wrote and that no agent could meet.

    One that was exported could be met when it was saved. If the agent has changed since, its verdict says so, as on the
    page.
    """
    is_exported = "basis" in expect.model_fields_set
    for name, problem in corrections.problems_with(expect, task):
        if not is_exported or (name == "writes" and expect.basis == "developer"):
            raise Invalid(f"{place}: expect.{name}: {problem}")
