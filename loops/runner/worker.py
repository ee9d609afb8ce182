"""Claim a task, and carry it on for as long as it has work."""

import logging
import traceback

from django.db import connection

from loops.models.db import CONNECTION_LOST, release_connection
from loops.runner import agent_registry, leases, tasks
from loops.runner.loop.drive import drive
from loops.runner.run import Released, Run

log = logging.getLogger(__name__)


def work(task_id: str) -> None:
    """Carry a task on until it waits or ends. If it is not due, or is another worker's, nothing happens."""
    lease, agents = leases.Lease(task_id), agent_registry.model_agents()
    try:
        if not leases.draining.is_set() and (task := tasks.claim(task_id, lease.holder, list(agents))):
            with leases.kept(lease):
                _drive_or_give_up(Run(task, agents[task.agent], lease))
        release_connection()
    except CONNECTION_LOST as error:
        # The lease will run out, and the sweeper will pass the task on.
        log.warning("task=%s lost the database: %s", task_id, type(error).__name__)
        connection.close()


def _drive_or_give_up(run: Run) -> None:
    try:
        drive(run)
    except Released:
        pass
    except CONNECTION_LOST:
        raise
    except Exception as error:
        # An exception's text may quote a prompt or a result, so it goes to the task's developers and not to the log.
        log.error("task=%s internal error: %s", run.task.pk, type(error).__name__)
        with tasks.locked(run.task.pk) as task:
            if task.holder == run.lease.holder:
                tasks.abandon(task, trace=traceback.format_exc())
