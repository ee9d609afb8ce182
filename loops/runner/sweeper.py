"""Find what no message announced: expired operations, lost workers, and tasks that are due."""

import os
import socket
import time
from contextlib import suppress
from datetime import datetime, timedelta

from django.conf import settings
from django.db import Error as DatabaseError
from django.utils import timezone

from loops.core.budget import Stop
from loops.core.vocabulary import UNDISPATCHED, StopReason
from loops.models import Operation, Task, WorkerSign
from loops.models.db import release_connection, writing
from loops.runner import broker, capacity, operations, served, tasks

AGENT_PATIENCE = timedelta(minutes=10)
_AT_ONCE = 500
_RESEND_SECONDS = 3


def expire_operations() -> None:
    overdue = Operation.objects.filter(state__in=UNDISPATCHED, expires_at__lte=timezone.now())
    for task_id in dict.fromkeys(overdue.values_list("task_id", flat=True)[:_AT_ONCE]):
        with tasks.locked(task_id) as task:
            expired = list(task.operations.filter(pk__in=overdue.filter(task=task)).order_by("id"))
            for operation in expired:
                operations.expire(operation)
            if expired:
                tasks.resume(task)


def recover_tasks() -> None:
    for task_id in Task.objects.filter(lease_until__lte=timezone.now()).values_list("pk", flat=True)[:_AT_ONCE]:
        with tasks.locked(task_id) as task:
            if task.lease_until and task.lease_until <= timezone.now():
                tasks.abandon(task)


def stop_orphans() -> None:
    """Give up on tasks whose agent no living worker knows."""
    living = WorkerSign.objects.filter(alive_until__gt=timezone.now()).values_list("agents", flat=True)
    known = {*served.agents(), *(name for names in living for name in names)}
    orphans = Task.objects.filter(due_at__lte=timezone.now() - AGENT_PATIENCE, holder="", stopping="")
    for task_id in orphans.exclude(agent__in=known).values_list("pk", flat=True)[:_AT_ONCE]:
        with tasks.locked(task_id) as task:
            if orphans.filter(pk=task_id).exists():
                tasks.stop(task, Stop(StopReason.AGENT_UNAVAILABLE, f"No worker serves the agent {task.agent!r}."))


class Sweeper:
    """Every worker process has one. They need not agree: a doubled message does nothing."""

    def __init__(self) -> None:
        self._name = f"{socket.gethostname()}:{os.getpid()}"
        self._sent: dict[tuple[str, datetime | None], float] = {}

    def sweep(self) -> None:
        recover_tasks()
        expire_operations()
        self._wake_due()

    def show_life(self) -> None:
        alive_until = timezone.now() + timedelta(seconds=max(settings.LEASE_SECONDS, 15))
        with writing():
            WorkerSign.objects.filter(alive_until__lt=timezone.now() - timedelta(days=1)).delete()
            WorkerSign(self._name, list(served.agents()), alive_until).save()

    def sign_off(self) -> None:
        with suppress(DatabaseError):  # Then the sign runs out by itself.
            WorkerSign.objects.filter(pk=self._name).delete()

    def _wake_due(self) -> None:
        now = time.monotonic()
        self._sent = {key: sent for key, sent in self._sent.items() if now - sent < _RESEND_SECONDS}
        due = Task.objects.filter(due_at__lte=timezone.now(), holder="", agent__in=list(served.agents()))
        for agent in set(due.values_list("agent", flat=True).distinct()):
            # A queue is only topped up, so it stays short however many sweepers watch a backlog.
            if (backlog := broker.backlog(agent)) is not None and backlog < _AT_ONCE:
                oldest = due.filter(agent=agent).order_by("due_at")[: min(_AT_ONCE - backlog, capacity.room(agent))]
                self._send(agent, list(oldest.values_list("pk", "due_at")))

    def _send(self, agent: str, due: list[tuple[str, datetime | None]]) -> None:
        release_connection()
        for task_id, due_at in due:
            if (task_id, due_at) not in self._sent and broker.wake(task_id, agent):
                self._sent[task_id, due_at] = time.monotonic()
