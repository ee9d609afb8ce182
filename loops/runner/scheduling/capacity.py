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
    """Adds `agent_name`, to filter or group by. Given `agent` itself, SQLite walks that index through every task."""
    return few.annotate(agent_name=Cast("agent", TextField()))


def room(agent: str) -> int:
    return max(settings.AGENT_RUNNING_TASKS - _running(agent), 0) if settings.AGENT_RUNNING_TASKS else sys.maxsize


def admits(task_id: str, lane: Lane) -> bool:
    """Ask in the transaction that claims the task. The limit spares the provider, so it holds no approved write up."""
    if not settings.AGENT_RUNNING_TASKS:
        return True
    agent = Task.objects.filter(pk=task_id).values_list("agent", flat=True).first() or ""
    advisory_lock(f"agent {agent}")
    return lane == Lane.WRITE or (room(agent) > 0 and not (lane == Lane.BACKGROUND and _live_task_is_due(agent)))


def may_ask_model(agent: str, lane: Lane) -> bool:
    """For a task that is running already. One that came in to send a write has not been counted against the limit."""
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
