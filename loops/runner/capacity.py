"""The limit on an agent's running tasks. Those past it stay queued."""

import sys
from typing import Any

from django.conf import settings
from django.db.models import QuerySet, TextField
from django.db.models.functions import Cast

from loops.models import Task
from loops.models.db import advisory_lock


def by_agent(few: QuerySet[Task]) -> QuerySet[Any]:
    """Adds `agent_name`, to filter or group by. Given `agent` itself, SQLite walks that index through every task."""
    return few.annotate(agent_name=Cast("agent", TextField()))


def room(agent: str) -> int:
    if not settings.AGENT_RUNNING_TASKS:
        return sys.maxsize
    running = by_agent(Task.objects.filter(lease_until__isnull=False)).filter(agent_name=agent).count()
    return max(settings.AGENT_RUNNING_TASKS - running, 0)


def admits(task_id: str) -> bool:
    """Ask in the transaction that claims the task."""
    if not settings.AGENT_RUNNING_TASKS:
        return True
    agent = Task.objects.filter(pk=task_id).values_list("agent", flat=True).first() or ""
    advisory_lock(f"agent {agent}")
    return room(agent) > 0
