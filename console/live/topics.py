"""What a listener can wait on. Each topic has a version, a text that differs once the topic has changed.

A topic is a task's id, or one of the names below. Versions are read from the database alone, so every process
finds the same ones."""

from collections.abc import Callable, Collection
from itertools import islice

from django.db import connection
from django.db.models import Count, Max
from django.utils import timezone

from console.models import Presence
from loops.audit.models import Head
from loops.audit.wording import KINDS
from loops.core.digests import digest
from loops.evals.models import Run, Trial
from loops.ingest.models import Recording
from loops.insight.models import Trouble
from loops.models import ReadyCall, Task, WorkerHeartbeat
from loops.outbox.models import Delivery, Progress

OPERATIONS = "operations"  # Any operation was proposed, decided or moved.
PRESENCE = "presence"  # Who has which operation open.
TASKS = "tasks"  # Any task began, went on or ended.
SYSTEM = "system"  # The pause switch, which workers are alive, who is signed in with which rights, and erasures.
DELIVERIES = "deliveries"
EVALS = "evals"  # An eval run began, gained a verdict or ended.
READY = "ready"  # A write of any outside agent became ready.
_IDS_AT_ONCE = 5_000


def versions(topics: Collection[str]) -> dict[str, str]:
    """The present version of each topic. A task that does not exist has the version ""."""
    found = {topic: digest(repr(SHARED[topic]()))[:16] if topic in SHARED else "" for topic in topics}
    ids = iter(found.keys() - SHARED.keys())
    while some := list(islice(ids, _IDS_AT_ONCE)):
        # This is plain SQL because the ORM would spend most of its time parsing times that are only compared.
        query = f"SELECT id, CAST(updated_at AS TEXT) FROM loops_task WHERE id IN ({','.join(['%s'] * len(some))})"
        with connection.cursor() as cursor:
            cursor.execute(query, some)
            found |= cursor.fetchall()
    return found


def _operations() -> object:
    return _last_entries("operation.", "decision", "task.erase")


def _last_entries(*prefixes: str) -> object:
    """The number of the last audit entry of each kind with one of these prefixes.

    The log numbers its entries in the order of their commits, so no change can hide behind an earlier one.
    """
    kinds = [kind for kind in KINDS if kind.startswith(prefixes)]
    with connection.cursor() as cursor:
        cursor.execute(
            f"SELECT {','.join(['(SELECT MAX(number) FROM audit_entry WHERE kind = %s)'] * len(kinds))}", kinds
        )
        return cursor.fetchone()


def _presence() -> object:
    from console.pages.approvals.presence import GONE_AFTER

    present = Presence.objects.filter(seen_at__gt=timezone.now() - GONE_AFTER)
    return sorted(present.values_list("account", "operation"))


def _tasks() -> object:
    """A few cheap figures, of which one moves whenever any task does."""
    leased = Task.objects.filter(lease_until__isnull=False).aggregate(Count("pk"), Max("updated_at"))
    due = Task.objects.filter(due_at__isnull=False).aggregate(Count("due_at"), Max("due_at"))
    growing = Recording.objects.filter(is_sealed=False).aggregate(Max("task__updated_at"))
    newest = Task.objects.aggregate(Max("pk")), Trouble.objects.aggregate(Max("pk"))
    return leased, due, growing, newest, list(Head.objects.values_list("length"))


def _system() -> object:
    alive = WorkerHeartbeat.objects.filter(alive_until__gt=timezone.now())
    entries = _last_entries("writes.", "account.", "session.end", "password.", "task.erase")
    return entries, sorted(alive.values_list("name"))


def _deliveries() -> object:
    unsent = Delivery.objects.filter(progress__in=[Progress.WAITING, Progress.FAILED])
    return Delivery.objects.aggregate(Max("pk")), unsent.aggregate(
        Count("pk"), Count("due_at"), Max("tried_at"), Max("due_at")
    )


def _evals() -> object:
    under_way = sorted(Run.objects.filter(ended_at=None).values_list("pk", flat=True))
    return under_way, Trial.objects.filter(run__in=under_way, verdict="").count(), Run.objects.aggregate(Max("pk"))


def _ready() -> object:
    return ReadyCall.objects.aggregate(Max("pk"))


SHARED: dict[str, Callable[[], object]] = {
    OPERATIONS: _operations,
    PRESENCE: _presence,
    TASKS: _tasks,
    SYSTEM: _system,
    DELIVERIES: _deliveries,
    EVALS: _evals,
    READY: _ready,
}
