"""The limit on an agent's running tasks. Those past it stay queued."""

import sys

from django.conf import settings

from loops.models import Task
from loops.models.db import take_turns


def room(agent: str) -> int:
    if not settings.AGENT_RUNNING_TASKS:
        return sys.maxsize
    running = Task.objects.filter(lease_until__isnull=False, agent=agent).count()
    return max(settings.AGENT_RUNNING_TASKS - running, 0)


def admits(task_id: str) -> bool:
    """Ask in the transaction that claims the task."""
    if not settings.AGENT_RUNNING_TASKS:
        return True
    agent = Task.objects.filter(pk=task_id).values_list("agent", flat=True).first() or ""
    take_turns(f"agent {agent}")
    return room(agent) > 0
