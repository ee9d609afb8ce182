"""Find what no message announced: expired operations, lost workers, and tasks that are due."""

import os
import socket
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta

from django.conf import settings
from django.db import Error as DatabaseError
from django.utils import timezone

from loops.core.budget import Stop
from loops.core.vocabulary import UNDISPATCHED, StopReason
from loops.models import Operation, Task, WorkerHeartbeat
from loops.models.db import release_connection, writing
from loops.runner import agent_registry, broker, capacity, tasks
from loops.runner.capacity import by_agent
from loops.runner.writes import operations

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


def recover_tasks(lapsed: Iterable[tuple[str, datetime | None]] | None = None) -> None:
    """Take tasks from lost workers. One that is locked is left for later: its worker may be the one at work on it."""
    for task_id, lease_until in _lapsed_leases() if lapsed is None else lapsed:
        with writing():
            unrenewed = Task.objects.filter(pk=task_id, lease_until=lease_until)
            if task := unrenewed.select_for_update(no_key=True, skip_locked=True).first():
                tasks.abandon(task)


def _lapsed_leases() -> list[tuple[str, datetime | None]]:
    return list(Task.objects.filter(lease_until__lte=timezone.now()).values_list("pk", "lease_until")[:_AT_ONCE])


def stop_orphans() -> None:
    """Give up on tasks whose agent no living worker knows."""
    living = WorkerHeartbeat.objects.filter(alive_until__gt=timezone.now()).values_list("agents", flat=True)
    known = {*agent_registry.agents(), *(name for names in living for name in names)}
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
        self._lapsed: dict[tuple[str, datetime | None], float] = {}

    def sweep(self) -> None:
        self._recover()
        expire_operations()
        self._wake_due()

    def send_heartbeat(self) -> None:
        alive_until = timezone.now() + timedelta(seconds=max(settings.LEASE_SECONDS, 15))
        with writing():
            WorkerHeartbeat.objects.filter(alive_until__lt=timezone.now() - timedelta(days=1)).delete()
            WorkerHeartbeat(self._name, list(agent_registry.agents()), alive_until).save()

    def sign_off(self) -> None:
        with suppress(DatabaseError):  # Then the sign runs out by itself.
            WorkerHeartbeat.objects.filter(pk=self._name).delete()

    def _recover(self) -> None:
        """After a stall of the database every lease has lapsed, so living workers get a moment to renew theirs."""
        lapsed, now = _lapsed_leases(), time.monotonic()
        self._lapsed = {lease: self._lapsed.get(lease, now) for lease in lapsed}
        grace = min(1, settings.LEASE_SECONDS / 2)
        recover_tasks([lease for lease, since in self._lapsed.items() if now - since >= grace])

    def _wake_due(self) -> None:
        now = time.monotonic()
        self._sent = {key: sent for key, sent in self._sent.items() if now - sent < _RESEND_SECONDS}
        due = by_agent(Task.objects.filter(due_at__lte=timezone.now(), holder="", runs_on=""))
        for agent in agent_registry.agents().keys() & due.values_list("agent_name", flat=True).distinct():
            # A queue is only topped up, so it stays short however many sweepers watch a backlog.
            if (backlog := broker.backlog(agent)) is not None and backlog < _AT_ONCE:
                oldest = due.filter(agent_name=agent).order_by("due_at")[
                    : min(_AT_ONCE - backlog, capacity.room(agent))
                ]
                self._send(agent, list(oldest.values_list("pk", "due_at")))

    def _send(self, agent: str, due: list[tuple[str, datetime | None]]) -> None:
        release_connection()
        for task_id, due_at in due:
            if (task_id, due_at) not in self._sent and broker.wake(task_id, agent):
                self._sent[task_id, due_at] = time.monotonic()
