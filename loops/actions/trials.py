"""Carry eval runs on: fork the next cases, judge the forks that have ended, and end the run.

All of it is in the database, so any worker that serves the agent can do the next step, also after a restart.
"""

import logging
from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import Exists, OuterRef
from django.utils import timezone

from loops import masks
from loops.actions import access, forks
from loops.actions.errors import Refusal
from loops.core import jsontext
from loops.core.budget import Stop
from loops.core.vocabulary import ENDED, UNDER_WAY, StopReason
from loops.evals import spending, verdicts
from loops.evals.cases import expected, turn_of
from loops.evals.models import CAP_REACHED, Run, Trial
from loops.evals.verdicts import Difference, not_judged
from loops.models import SYSTEM, Actor, AgentSnapshot, AnyActor, Origin, Right, Task
from loops.models.db import writing
from loops.models.transcript import attach_proposals
from loops.runner import agent_registry, tasks
from loops.runner.scheduling import pacing
from loops.runner.scheduling.sweeper import AGENT_PATIENCE
from loops.tools.agent import Agent

log = logging.getLogger(__name__)
_STARTED_AT_ONCE = 8  # In one step, so that forks do not all come back from the model at the same moment.
_AGENT_CHANGED = "The agent changed while the run was under way."


class _Overtaken(Exception):
    """Another process has started this trial, or has given it up."""


def lease_end() -> datetime:
    """A process has a lease on a run while it tends it. The column `tended_until` says when that runs out."""
    return timezone.now() + timedelta(seconds=settings.LEASE_SECONDS)


def tend_all() -> None:
    """Take one step of each run that no other process is tending. With no run, it costs one read of an empty index."""
    for run in Run.objects.filter(ended_at=None, tended_until__lte=timezone.now()).order_by("pk"):
        agent = agent_registry.model_agents().get(run.agent)
        if run.runs_on:
            give_up(run, None, "The command that ran it was stopped.")
        elif agent:
            _take_a_step(run, agent)
        elif run.tended_until < timezone.now() - AGENT_PATIENCE:
            give_up(run, None, f"No worker serves the agent {run.agent!r}.")


def _take_a_step(run: Run, agent: Agent) -> None:
    this = Run.objects.filter(pk=run.pk)
    with writing():
        if not this.filter(tended_until=run.tended_until).update(tended_until=lease_end()):
            return
    try:
        tend(run, agent)
    finally:
        with writing():
            this.update(tended_until=timezone.now())


def keep_in_hand(run: Run) -> None:
    """Renew a command's lease on its run. If the command dies, the lease runs out and a worker ends the run."""
    with writing():
        Run.objects.filter(pk=run.pk).update(tended_until=lease_end())


def tend(run: Run, agent: Agent) -> None:
    run.refresh_from_db()
    setup = None if run.stopped_because else AgentSnapshot.of(agent)
    if setup and setup.pk != run.setup_id:
        if run.trials.exclude(fork=None).exists():
            give_up(run, agent, _AGENT_CHANGED)
            return
        with writing():  # The version that counts is the workers', which the web process need not have.
            run.setup = setup
            run.save(update_fields=["setup"])
    _judge_ended(run, agent)
    if not run.stopped_because and run.has_reached_its_cap() and run.trials.filter(verdict="", fork=None).exists():
        _start_no_more(run, CAP_REACHED)  # A request that is paid for may still bring its answer.
    if not run.stopped_because:
        _start_next(run, agent)
    _end_if_done(run)


def give_up(run: Run, agent: Agent | None, why: str, actor: AnyActor = SYSTEM) -> None:
    _start_no_more(run, why)
    under_way = run.trials.filter(verdict="", fork__status__in=UNDER_WAY).values_list("fork_id", flat=True)
    for fork_id in list(under_way):
        with tasks.locked(fork_id) as fork:
            if fork.is_under_way:
                tasks.stop(fork, Stop(StopReason.CANCELLED, why), actor)
    _judge_ended(run, agent)
    _end_if_done(run)


def _start_no_more(run: Run, why: str) -> None:
    with writing():
        Run.objects.filter(pk=run.pk, ended_at=None, stopped_because="").update(stopped_because=why)
        run.refresh_from_db(fields=["stopped_because"])
        run.trials.filter(verdict="", fork=None).update(**_columns(not_judged(run.stopped_because)))


def _start_next(run: Run, agent: Agent) -> None:
    """Fork the next trials that there is room for.

    The tries of one case go one after another, so that the later ones find the provider's cache warm.
    """
    under_way = Trial.objects.filter(verdict="", fork__isnull=False)
    sharing = Run.objects.filter(ended_at=None, runs_on=run.runs_on).count() or 1
    most = spending.affordable(run, max(settings.EVAL_CASES_AT_ONCE // sharing, 1))
    room = min(most - under_way.filter(run=run).count(), _STARTED_AT_ONCE)
    waiting = run.trials.filter(verdict="", fork=None).exclude(Exists(under_way.filter(run=run, case=OuterRef("case"))))
    next_up = waiting.select_related("case__task", "case__message").order_by("pk")[: max(room, 0) * run.repeat]
    first_of_each_case: dict[int, Trial] = {}
    for trial in next_up:
        first_of_each_case.setdefault(trial.case_id, trial)
    for trial in list(first_of_each_case.values())[:room]:
        pacing.let_live_work_pass()
        try:
            _fork(run, agent, trial)
        except _Overtaken:
            pass
        except Refusal as refusal:
            _record(run, trial, not_judged(trial.case.mask.text(refusal.detail)))
        except Exception as error:  # One case that cannot be copied must not hold up the rest for good.
            log.error("trial=%s could not be forked: %s", trial.pk, type(error).__name__)
            _record(run, trial, not_judged(f"The task could not be forked ({type(error).__name__})."))


def _fork(run: Run, agent: Agent, trial: Trial) -> None:
    actor = Actor(run.account) if run.account else SYSTEM
    access.require(actor, Right.DEBUG, run.team)
    origin = Origin.LIVE_EVAL if run.live_reads else Origin.EVAL
    fork = Task(origin=origin, forked_after=trial.case.message.after_round, runs_on=run.runs_on)

    def admit() -> None:
        if not Trial.objects.filter(pk=trial.pk, verdict="", fork=None).update(fork=fork.pk):
            raise _Overtaken

    forks.start(actor, fork, trial.case.task, agent, forks.Changes(up_to=trial.case.message), admit)


def _judge_ended(run: Run, agent: Agent | None) -> None:
    for trial in run.trials.filter(verdict="", fork__status__in=ENDED).select_related("fork", "case__task"):
        assert trial.fork
        pacing.let_live_work_pass()
        try:
            found = _differences(run, agent, trial, trial.fork)
        except Exception as error:
            log.error("trial=%s could not be judged: %s", trial.pk, type(error).__name__)
            found = not_judged(f"The fork could not be judged ({type(error).__name__}).")
        _record(run, trial, found)


def _differences(run: Run, agent: Agent | None, trial: Trial, fork: Task) -> list[Difference]:
    if fork.erased_at:
        return not_judged("The fork was erased.")
    if agent is None or fork.setup_id != run.setup_id:
        return not_judged(run.stopped_because or _AGENT_CHANGED)
    turn = turn_of(trial.case)
    wanted = expected(turn, agent, trial.case.corrected) if turn else None
    if not wanted:
        return not_judged("The record no longer says what this turn should write.")
    own = list(fork.rounds.filter(number__gt=fork.forked_after or 0).order_by("number"))
    attach_proposals(own, fork.proposals.filter(round__in=own).select_related("result"))
    # A correction may hold secrets of its own.
    mask = masks.mask_of(fork).learn((), jsontext.dumps(wanted.model_dump()))
    return verdicts.judge(wanted, fork, own, agent, mask)


def _record(run: Run, trial: Trial, found: list[Difference]) -> None:
    with writing():
        totals = Run.objects.select_for_update(no_key=True).get(pk=run.pk)
        judged = Trial.objects.filter(pk=trial.pk, verdict="", fork=trial.fork_id).update(**_columns(found))
        fork = trial.fork
        if judged and fork:
            run.tokens = totals.tokens + fork.tokens
            run.cost_text = totals.cost_text if fork.cost is None else str((totals.cost or 0) + fork.cost)
            run.save(update_fields=["tokens", "cost_text"])


def _columns(found: list[Difference]) -> dict[str, str]:
    listed = [{"kind": each.kind, "tool": each.tool, "text": each.text} for each in found]
    return {"verdict": verdicts.verdict_of(found).value, "differences": jsontext.dumps(listed) if listed else ""}


def _end_if_done(run: Run) -> None:
    if not run.trials.filter(verdict="").exists():
        with writing():
            Run.objects.filter(pk=run.pk, ended_at=None).update(ended_at=timezone.now())
        run.refresh_from_db()
