"""The limit on an agent's running tasks, over all workers. Those past it stay queued."""

import sys
from typing import Any

from django.conf import settings
from django.db.models import QuerySet, TextField
from django.db.models.functions import Cast
from django.utils import timezone

from loops.models import Task
from loops.models.db import advisory_lock
from loops.models.tasks import EVALS
from loops.runner.scheduling.slots import Lane


def by_agent(few: QuerySet[Task]) -> QuerySet[Any]:
    """Add `agent_name`, to filter or group by. Given `agent` itself, SQLite would walk its index through every task."""
    return few.annotate(agent_name=Cast("agent", TextField()))


def room(agent: str) -> int:
    """Return how many more of the agent's tasks may start."""
    if not settings.AGENT_RUNNING_TASKS:
        return sys.maxsize
    return max(settings.AGENT_RUNNING_TASKS - _running(agent), 0)


def admits(task_id: str, lane: Lane) -> bool:
    """Whether the task may start. Ask in the transaction that takes its lease.

    The limit is there to spare the provider, so it holds up no approved write. An eval's run waits while a live task is
    due.
    """
    if not settings.AGENT_RUNNING_TASKS:
        return True
    agent = Task.objects.filter(pk=task_id).values_list("agent", flat=True).first() or ""
    advisory_lock(f"agent {agent}")
    if lane == Lane.WRITE:
        return True
    if room(agent) == 0:
        return False
    return lane == Lane.LIVE or not _live_task_is_due(agent)


def may_ask_model(agent: str, lane: Lane) -> bool:
    """Whether a task that is running already may ask its model again.

    One that came in to send a write was let past the limit, so it is checked now. An eval's run makes room for a live
    task.
    """
    if not settings.AGENT_RUNNING_TASKS or lane == Lane.LIVE:
        return True
    if lane == Lane.WRITE:
        return _running(agent) <= settings.AGENT_RUNNING_TASKS
    return room(agent) > 0 or not _live_task_is_due(agent)


def _running(agent: str) -> int:
    return by_agent(Task.objects.filter(lease_until__isnull=False)).filter(agent_name=agent).count()


def _live_task_is_due(agent: str) -> bool:
    due = by_agent(Task.objects.filter(due_at__lte=timezone.now(), holder="")).filter(agent_name=agent)
    return due.exclude(origin__in=EVALS).exists()
