"""Start and cancel eval runs. `loops.actions.trials` carries them on."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from itertools import islice

from django.db.models import Q
from django.utils import timezone

from loops.actions import access, forks, suites, trials
from loops.actions.errors import Conflict, Invalid, NotFound
from loops.evals.cases import cases_by_conversation
from loops.evals.models import SEVERAL_TEAMS, Case, Run, Suite, Trial
from loops.models import AgentSnapshot, AnyActor, Origin, Right, Task
from loops.models.db import advisory_lock, writing
from loops.runner import agent_registry
from loops.tools.agent import Agent

MAX_REPEAT = 20


def find(actor: AnyActor, run_id: int) -> Run:
    return suites.find_one(actor, Run.objects.select_related("suite", "setup", "account"), run_id)


def cases_in(actor: AnyActor, task_ids: Sequence[str], left_out: Callable[[str], object] | None = None) -> list[Case]:
    """Return the tasks' cases, unsaved, for a run that belongs to no suite.

    `left_out` is given the id of each task that holds no case.
    """
    found = suites.visible(actor, Task.objects.filter(pk__in=[each for each in task_ids if each.isprintable()]))
    by_id = {task.pk: task for task in found}
    if absent := [task_id for task_id in task_ids if task_id not in by_id]:
        raise NotFound(f"There is no task {absent[0][:80]!r}.")
    cases: list[Case] = []
    for task, turns in cases_by_conversation(by_id[task_id] for task_id in dict.fromkeys(task_ids)):
        cases += [turn.as_case() for turn in turns]
        if left_out and not turns:
            left_out(task.pk)
    return cases


def latest_cases(actor: AnyActor, agent_name: str, count: int) -> list[Case]:
    """Return the cases of the agent's newest `count` tasks. A task that holds no case is passed over."""
    newest = suites.visible(actor, Task.objects.filter(agent=agent_name, parent=None, erased_at=None)).order_by("-pk")
    agent = agent_registry.agents().get(agent_name)
    if agent and agent.team:
        newest = newest.filter(Q(team=agent.team) | ~Q(origin=Origin.TRACES))  # Anyone's trace may bear its name.
    ids = list(newest.values_list("pk", flat=True)[: 2 * suites.MAX_CASES])
    holding = (turns for _, turns in cases_by_conversation(Task.objects.get(pk=pk) for pk in ids) if turns)
    return [turn.as_case() for turns in reversed(list(islice(holding, count))) for turn in turns]


def start(
    actor: AnyActor,
    agent_name: str,
    source: Suite | Sequence[Case],
    *,
    repeat: int = 1,
    live_reads: bool = False,
    max_cost: Decimal | None = None,
    runs_on: str = "",
) -> Run:
    """Start a run of a suite, or of unsaved cases. With `runs_on`, the caller tends it and works on its forks."""
    agent = access.find_agent(actor, agent_name)
    suite = source if isinstance(source, Suite) else None
    _check(agent, repeat, max_cost)
    teams = {source.team} if isinstance(source, Suite) else {case.task.team for case in source}
    teams = {forks.team_for(team, agent) for team in teams} - {""}
    run = Run(suite=suite, agent=agent.name, setup=AgentSnapshot.of(agent), account=actor.account, runs_on=runs_on)
    if len(teams) > 1:
        run.team = SEVERAL_TEAMS
    elif teams:
        run.team = teams.pop()
    else:
        run.team = ""
    run.repeat = repeat
    run.live_reads = live_reads
    run.max_cost_text = "" if max_cost is None else str(max_cost)
    run.tended_until = trials.lease_end() if runs_on else timezone.now()
    access.require(actor, Right.DEBUG, run.team)
    with writing():
        cases = _cases_of_suite(source, run) if isinstance(source, Suite) else _saved(source)
        if not cases:
            raise Invalid("There is no case to run.")
        run.save()
        Trial.objects.bulk_create(Trial(run=run, case_id=case) for case in cases for _ in range(repeat))
    return run


def cancel(actor: AnyActor, run_id: int) -> Run:
    """Stop the run. The verdicts that are in stand, and a run that has already ended stays as it is."""
    run = find(actor, run_id)
    access.require(actor, Right.DEBUG, run.team)
    why = f"The run was cancelled by {actor.name}." if actor.name else "The run was cancelled."
    trials.give_up(run, agent_registry.model_agents().get(run.agent), why, actor)
    return run


def _check(agent: Agent, repeat: int, max_cost: Decimal | None) -> None:
    if not 1 <= repeat <= MAX_REPEAT:
        problem = f"Each case can be tried from 1 to {MAX_REPEAT} times."
        raise Invalid(problem, fields={"repeat": problem})
    if max_cost is not None and not (max_cost.is_finite() and max_cost > 0):
        raise Invalid("The cost cap must be above 0.", fields={"max_cost": "This must be above 0."})
    if max_cost is not None and not agent.model.prices:
        problem = f"A cost cap needs prices on the Model of {agent.name}."
        raise Invalid(problem, fields={"max_cost": problem})


def _cases_of_suite(suite: Suite, run: Run) -> list[int]:
    advisory_lock(f"suite {suite.pk}")
    if not run.runs_on and suite.runs.filter(agent=run.agent, ended_at=None, runs_on="").exists():
        raise Conflict(f"{run.agent} is already being tried on this suite. Let that run end, or cancel it.")
    return list(suite.cases.order_by("pk").values_list("pk", flat=True))


def _saved(cases: Sequence[Case]) -> list[int]:
    if len(cases) > suites.MAX_CASES:
        raise Invalid(f"These are {len(cases):,} cases, and a run takes at most {suites.MAX_CASES:,}.")
    their_tasks = Task.objects.filter(pk__in={case.task_id for case in cases}, erased_at=None).order_by("pk")
    unerased = set(their_tasks.select_for_update(no_key=True).values_list("pk", flat=True))
    return [case.pk for case in Case.objects.bulk_create(case for case in cases if case.task_id in unerased)]
