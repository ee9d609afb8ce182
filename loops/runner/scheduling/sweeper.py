"""Find the work that no message announced: operations that expire or escalate, lost workers, and tasks that are due.

This is why a Celery message may be lost, and why every deadline and retry time can be a plain column.
"""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta

from django.conf import settings
from django.db import Error as DatabaseError
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from loops.core.budget import Stop
from loops.core.vocabulary import IN_DOUBT, UNDISPATCHED, State, StopReason
from loops.models import Operation, Task, WorkerHeartbeat, WriteSwitch
from loops.models.db import CONNECTION_LOST, release_connection, writing
from loops.models.tasks import EVALS
from loops.runner import agent_registry, hung, tasks
from loops.runner.scheduling import broker, capacity, leases, slots, versions
from loops.runner.scheduling.capacity import by_agent
from loops.runner.scheduling.slots import Lane
from loops.runner.writes import decide, moves

AGENT_PATIENCE = timedelta(minutes=10)
_AT_ONCE = 500
_RESEND_SECONDS = 2


def expire_operations() -> None:
    overdue = Operation.objects.filter(state__in=UNDISPATCHED, expires_at__lte=timezone.now())
    # In a database that has gone back in time they may have run, so they must stay open for the restore to find.
    overdue = overdue.filter(~Exists(WriteSwitch.objects.exclude(needs_restore="")))
    for task_id in dict.fromkeys(overdue.values_list("task_id", flat=True)[:_AT_ONCE]):
        with tasks.locked(task_id) as task:
            expired = list(task.operations.filter(pk__in=overdue.filter(task=task)).order_by("id"))
            for operation in expired:
                decide.expire(operation)
            if expired:
                tasks.resume(task)


def escalate_operations() -> None:
    """Widen who may approve a request that has waited too long. Nothing is ever approved by waiting."""
    due = Operation.objects.filter(escalate_at__lte=timezone.now())
    for task_id in dict.fromkeys(due.values_list("task_id", flat=True)[:_AT_ONCE]):
        with tasks.locked(task_id) as task:
            for operation in task.operations.filter(escalate_at__lte=timezone.now()).order_by("id"):
                decide.escalate(operation)
            tasks.resume(task)


def wake_queued_writes() -> None:
    """Wake the writes that sleep behind something that is gone, as after a crash between a resume and its wake-up.

    One query looks for them all, so a queued write needs no timer of its own.
    """
    if WriteSwitch.is_paused():
        return
    # The column `claim` is an operation's hold on its subject.
    others = Operation.objects.exclude(pk=OuterRef("pk"))
    holding = others.filter(Q(claim__isnull=False) | Q(state__in=IN_DOUBT), repeatable=False)
    subject_is_free = ~Q(subject_key="") & ~Exists(holding.filter(subject_key=OuterRef("subject_key")))
    equals_are_over = Q(subject_key="") & ~Exists(holding.filter(repeat_key=OuterRef("repeat_key")))
    queued = Operation.objects.filter(state=State.APPROVED, queued_at__isnull=False).exclude(tool__in=hung.tools())
    free = queued.filter(Q(repeatable=True) | Q(claim__isnull=False) | subject_is_free | equals_are_over)
    if ids := list(free.values_list("pk", flat=True)[:_AT_ONCE]):
        moves.wake_approved_writes(pk__in=ids)


def recover_tasks(lapsed: Iterable[tuple[str, datetime | None]] | None = None) -> None:
    """Take tasks from lost workers. One that is locked is left for later: its worker may be the one at work on it."""
    for task_id, lease_until in _lapsed_leases() if lapsed is None else lapsed:
        with writing():
            unrenewed = Task.objects.filter(pk=task_id, lease_until=lease_until)
            if task := unrenewed.select_for_update(no_key=True, skip_locked=True).first():
                tasks.abandon(task)


def _lapsed_leases() -> list[tuple[str, datetime | None]]:
    """Return the leases that have run out. This process's own are left out, since their workers are known to live."""
    lapsed = Task.objects.filter(lease_until__lte=timezone.now()).values_list("pk", "lease_until", "holder")[:_AT_ONCE]
    own = leases.holders()
    return [(task_id, lease_until) for task_id, lease_until, holder in lapsed if holder not in own]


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
        self._name = versions.worker_name()
        # When each task was last sent, by its id and due time.
        self._sent: dict[tuple[str, datetime | None], float] = {}
        # When each lapsed lease was first seen, by its task's id and its end.
        self._lapsed: dict[tuple[str, datetime | None], float] = {}
        self._outage_ended = -math.inf  # It is infinitely far ahead while an outage of the database lasts.

    def sweep(self) -> None:
        with self._noting_outage():
            self._recover()
            expire_operations()
            self._wake_due()

    def send_heartbeat(self) -> None:
        with self._noting_outage(), writing():
            WorkerHeartbeat.objects.filter(alive_until__lt=timezone.now() - timedelta(days=1)).delete()
            WorkerHeartbeat(
                name=self._name,
                agents=list(agent_registry.agents()),
                tools=versions.fingerprints(),
                alive_until=timezone.now() + versions.heartbeat_lasts(),
            ).save()
        self._outage_ended = min(self._outage_ended, time.monotonic())

    def sign_off(self) -> None:
        with suppress(DatabaseError):  # Then the heartbeat runs out by itself.
            WorkerHeartbeat.objects.filter(pk=self._name).delete()

    @contextmanager
    def _noting_outage(self) -> Iterator[None]:
        try:
            yield
        except CONNECTION_LOST:
            self._outage_ended = math.inf
            raise

    def _recover(self) -> None:
        """Take tasks from workers whose leases have lapsed, after a time of grace.

        After a stall of the database every lease has lapsed, so living workers get a moment to renew theirs. After an
        outage they get a whole lease's time, since each must first connect again.
        """
        lapsed = _lapsed_leases()
        now = time.monotonic()
        self._lapsed = {lease: self._lapsed.get(lease, now) for lease in lapsed}
        grace = min(1, settings.LEASE_SECONDS / 2)
        if now - self._outage_ended >= settings.LEASE_SECONDS:
            recover_tasks([lease for lease, since in self._lapsed.items() if now - since >= grace])

    def _wake_due(self) -> None:
        now = time.monotonic()
        self._sent = {key: sent for key, sent in self._sent.items() if now - sent < _RESEND_SECONDS}
        due = by_agent(Task.objects.filter(due_at__lte=timezone.now(), holder="", runs_on=""))
        approved = Exists(Operation.objects.filter(task=OuterRef("pk"), state=State.APPROVED))
        for agent in agent_registry.agents().keys() & due.values_list("agent_name", flat=True).distinct():
            own = due.filter(agent_name=agent).order_by("due_at")
            self._top_up(agent, Lane.WRITE, own.filter(approved))
            self._top_up(agent, Lane.LIVE, own.filter(~approved).exclude(origin__in=EVALS))
            self._top_up(agent, Lane.BACKGROUND, own.filter(origin__in=EVALS))

    def _top_up(self, agent: str, lane: Lane, due: QuerySet[Task]) -> None:
        """Send messages for the oldest due tasks that there is room for.

        A queue is only topped up, so it stays short however many sweepers watch a backlog. Where this process has no
        room, one task is sent all the same, so that background work sees that it must step aside.
        """
        room = min(max(slots.room(lane, agent), 1), _AT_ONCE)
        if lane != Lane.WRITE:
            room = min(room, capacity.room(agent))
        oldest = due.values_list("pk", "due_at")[:room]
        unsent = [each for each in oldest if each not in self._sent]
        if not unsent:
            return
        release_connection()
        queue = broker.queue_for(agent, write=lane == Lane.WRITE)
        backlog = broker.backlog(queue)
        if backlog is None:
            return
        for task_id, due_at in unsent[: max(_AT_ONCE - backlog, 0)]:
            if broker.send(task_id, queue):
                self._sent[task_id, due_at] = time.monotonic()
