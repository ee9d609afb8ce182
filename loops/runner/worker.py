"""Take a task's lease, and carry the task on for as long as it has work. Every Celery message ends up here."""

import logging
import traceback
from typing import Any

from django.conf import settings
from django.db import connection
from django.db.models import FilteredRelation, Q, QuerySet

from loops.core import urgency
from loops.core.budget import Stop
from loops.core.shortening import shortened
from loops.core.vocabulary import State, StopReason
from loops.models import Task
from loops.models.db import CONNECTION_LOST, cause_of, release_connection, set_low_priority
from loops.models.prepared import Prepared, given
from loops.models.tasks import EVALS
from loops.runner import agent_registry, outages, tasks
from loops.runner.gate.drive import drive as drive_session
from loops.runner.loop.drive import drive
from loops.runner.run import Released, Run
from loops.runner.scheduling import broker, isolation, leases, slots, versions
from loops.runner.scheduling.slots import Lane, Slot
from loops.tools.agent import Agent

log = logging.getLogger(__name__)


def work(task_id: str) -> None:
    """Carry a task on until it waits or ends, and then do the same for the tasks that wait for a thread.

    A task that is not due, or is another worker's, is left alone. So a doubled message does no harm.
    """
    next_id: str | None = task_id
    while next_id and not leases.draining.is_set():
        try:
            work_on(leases.Lease(next_id))
            release_connection()
        except CONNECTION_LOST as error:  # The task is still due, or its lease will run out.
            log.warning("task=%s was not taken. %s", next_id, cause_of(error))
            connection.close()
        finally:
            set_low_priority(False)
        next_id = slots.next_waiting()


def _with_its_next_write() -> QuerySet[Any]:
    """Select a task that is due and free, with its next approved or unknown write if it has one."""
    unsettled = FilteredRelation("operations", condition=Q(operations__state__in=[State.APPROVED, State.UNKNOWN]))
    free = Task.objects.filter(pk=given(Task, "id"), holder="", due_at__isnull=False)
    columns = ("agent", "origin", "runs_on", "crashes", "write__state", "write__tool", "write__fingerprint")
    return free.annotate(write=unsettled).order_by("write__state", "write__id").values_list(*columns)[:1]


_FREE_TASK = Prepared(_with_its_next_write)


def work_on(lease: leases.Lease) -> None:
    """Take the lease's task if it is free and there is room for it, and carry it on."""
    task_id = lease.task_id
    found = _FREE_TASK.first(id=task_id)
    if not found:
        return
    agent, origin, runs_on, crashes, write_state, tool, fingerprint = found
    if agent not in agent_registry.agents():
        return
    better = versions.better_worker(agent, tool, fingerprint) if write_state else None
    if better:
        if settings.REDIS_URL:  # Without Redis, that worker's own sweeper finds the task.
            broker.send(task_id, versions.queue_of(better.tools))
    elif runs_on:  # A command runs it, on threads of its own.
        _lease_and_drive(lease, None)
    elif isolation.is_needed(crashes) and isolation.run_alone(task_id):
        return
    else:
        slot = Slot(task_id, agent, _lane_for(origin, write_state))
        with slots.taken(slot) as admitted:
            if admitted:
                _lease_and_drive(lease, slot)
        if slot.lane == Lane.WRITE:
            urgency.end()


def work_alone(lease: leases.Lease) -> None:
    """Be the child that runs a task in isolation. If it ended with the lease, the task would be blamed for that."""
    try:
        work_on(lease)
    except CONNECTION_LOST as error:  # The lease may have been committed, and only the answer lost.
        _hand_back_after_outage(lease, error)


def _lane_for(origin: str, write_state: str | None) -> Lane:
    if write_state == State.APPROVED:
        return Lane.WRITE
    return Lane.BACKGROUND if origin in EVALS else Lane.LIVE


def _lease_and_drive(lease: leases.Lease, slot: Slot | None) -> None:
    task_id = lease.task_id
    agents = agent_registry.agents()
    lane = slot.lane if slot else Lane.LIVE
    release_connection()
    set_low_priority(lane != Lane.WRITE)
    if lane == Lane.WRITE:
        urgency.begin()  # It ends once the write is dispatched, or cannot be.
    if not (task := tasks.take_lease(task_id, lease.holder, list(agents), lane)):
        return
    with leases.kept(lease):
        try:
            _drive_or_give_up(Run(task, agents[task.agent], lease, slot))
        except CONNECTION_LOST as error:
            _hand_back_after_outage(lease, error)


def _hand_back_after_outage(lease: leases.Lease, error: BaseException) -> None:
    log.warning("task=%s was interrupted. %s", lease.task_id, cause_of(error))
    connection.close()
    outages.retry_until_stored(lambda: _hand_back(lease), f"task={lease.task_id}")


def _hand_back(lease: leases.Lease) -> None:
    with tasks.locked(lease.task_id) as task:
        if task.holder == lease.holder:
            tasks.hand_back(task)


def _drive_or_give_up(run: Run) -> None:
    """Give the task to its scheduler. An error in our own code stops the task, so that it cannot recur."""
    try:
        if run.task.is_session:
            drive_session(run)
        elif isinstance(run.agent, Agent):
            drive(run)
        else:
            run.stop(Stop(StopReason.AGENT_UNAVAILABLE, f"The agent {run.agent.name!r} no longer has a model here."))
    except Released:
        pass
    except CONNECTION_LOST:
        raise
    except Exception as error:
        with tasks.locked(run.task.pk) as task:
            # A worker that wakes from a freeze can trip over what its successor has stored, and that is no error.
            if task.holder != run.lease.holder:
                log.warning("task=%s is no longer this worker's, which met %s", task.pk, type(error).__name__)
                return
            # An exception's text may quote a prompt or a result, so it goes to the task's developers and not the log.
            log.error("task=%s internal error: %s", task.pk, type(error).__name__)
            tasks.abandon(task, trace=shortened(traceback.format_exc()))
