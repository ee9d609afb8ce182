"""The leases that this process has, and the one thread that looks after them all.

A *lease* is a worker's sole right to a task. It runs out unless it is renewed, and then the sweeper gives the task to
another worker. The *heartbeat* thread renews every lease, and tells a lease's worker when the task was taken away or
has news. So a worker that waits for a tool or a model sleeps, and asks the database nothing: hundreds cost no more than
one.
"""

import logging
import secrets
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress

from django.conf import settings
from django.db import connection

from loops.models import Task
from loops.models.db import commit_mark, release_connection, writing
from loops.providers.limit import Cancellation
from loops.runner import tasks

log = logging.getLogger(__name__)
_LOOK_SECONDS = 0.025
_RETRY_SECONDS = 0.25
draining = threading.Event()


class Lease:
    """`interruption` and `news` are futures, so that a worker can wait for them together with its own work."""

    def __init__(self, task_id: str) -> None:
        self.task_id = task_id
        self.holder = secrets.token_hex(16)
        self.interrupted = Cancellation()  # The lease is lost, or this process is stopping.
        self.interruption: Future[None] = Future()  # Done once `interrupted` is set.
        self.news: Future[None] = Future()  # Done once someone else may have changed the task.

    def interrupt(self) -> None:
        self.interrupted.set()
        _finish(self.interruption)

    def await_more_news(self) -> None:
        """Call this before taking the news from the task, so that none can fall between the two."""
        self.news = Future()


def _finish(future: Future[None]) -> None:
    with suppress(InvalidStateError):  # It was done already.
        future.set_result(None)


_held: set[Lease] = set()
_any_held = threading.Event()
_lock = threading.Lock()
_heartbeat: threading.Thread | None = None


@contextmanager
def kept(lease: Lease) -> Iterator[None]:
    """Have the heartbeat look after the lease for the length of this block."""
    global _heartbeat
    with _lock:
        if _heartbeat is None:
            _heartbeat = threading.Thread(target=_beat_forever, name="heartbeat", daemon=True)
            _heartbeat.start()
        _held.add(lease)
        _any_held.set()
    try:
        if draining.is_set():
            lease.interrupt()
        yield
    finally:
        with _lock:
            _held.discard(lease)
            if not _held:
                _any_held.clear()


def holders() -> set[str]:
    return {lease.holder for lease in _held.copy()}


def drain(seconds: float) -> int:
    """Have every run hand its task back, and wait for that. Return how many are still in a write or a hook."""
    draining.set()
    for lease in _held.copy():
        lease.interrupt()
    end = time.monotonic() + seconds
    while _held and time.monotonic() < end:
        time.sleep(0.02)
    return len(_held)


def _beat_forever() -> None:
    """Be the heartbeat. It keeps its connection while there are leases, so it never queues behind their tasks."""
    renew_at = 0.0
    is_failing = False
    last_seen: object = None
    while True:
        if not _any_held.is_set():
            release_connection()
            _any_held.wait()
        time.sleep(_LOOK_SECONDS)
        leases = _held.copy()
        if not leases:
            continue
        try:
            if time.monotonic() >= renew_at:
                all_renewed = _renew(leases) == len(leases)
                renew_at = time.monotonic() + (settings.LEASE_SECONDS / 4 if all_renewed else _retry_seconds())
            seen = (commit_mark(), leases)
            if seen != last_seen:
                _tell_workers(leases)
            last_seen = seen
            is_failing = False
        except Exception as error:  # Whatever it is, this thread must go on.
            if not is_failing:
                log.warning("leases could not be renewed: %s", type(error).__name__)
            last_seen = None
            is_failing = True
            connection.close()
            time.sleep(_retry_seconds())


def _retry_seconds() -> float:
    return min(_RETRY_SECONDS, settings.LEASE_SECONDS / 8)


def _renew(leases: set[Lease]) -> int:
    """Renew the leases, and return how many were renewed.

    A locked task is left for a later beat, because whoever has locked it must not cost the others their leases.
    """
    ours = Task.objects.filter(pk__in=[x.task_id for x in leases], holder__in=[x.holder for x in leases])
    with writing():
        unlocked = list(ours.select_for_update(no_key=True, skip_locked=True).values_list("pk", flat=True))
        return Task.objects.filter(pk__in=unlocked).update(lease_until=tasks.lease_end())


def _tell_workers(leases: set[Lease]) -> None:
    """Interrupt the workers that have lost their tasks, and wake those whose tasks have news.

    A leased task that is due has news. This runs many times a second, so it is plain SQL.
    """
    query = f"SELECT holder, due_at IS NOT NULL FROM loops_task WHERE id IN ({', '.join(['%s'] * len(leases))})"
    with connection.cursor() as cursor:
        cursor.execute(query, [lease.task_id for lease in leases])
        has_news = dict(cursor.fetchall())
    for lease in leases:
        if lease.holder not in has_news:
            lease.interrupt()
        elif has_news[lease.holder]:
            _finish(lease.news)
