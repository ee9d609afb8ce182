"""The leases that this process holds. One thread renews them, and notices those that were taken away."""

import logging
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache

from django.conf import settings
from django.db import connection
from django.db.models import QuerySet

from loops.models import Task
from loops.models.db import release_connection, writing
from loops.runner import tasks

log = logging.getLogger(__name__)
_BEAT_SECONDS = 0.25
draining = threading.Event()


@dataclass(frozen=True, eq=False)
class Lease:
    task_id: str
    holder: str = field(default_factory=lambda: secrets.token_hex(16))
    interrupted: threading.Event = field(default_factory=threading.Event)  # Lost, or this process is stopping.


_held: set[Lease] = set()
_starting = threading.Lock()


@contextmanager
def kept(lease: Lease) -> Iterator[None]:
    with _starting:
        _heartbeat()
    _held.add(lease)
    try:
        if draining.is_set():
            lease.interrupted.set()
        yield
    finally:
        _held.discard(lease)


def holders() -> set[str]:
    return {lease.holder for lease in _held.copy()}


def drain(seconds: float) -> int:
    """Have every run hand its task back, and wait for that. Returns how many are still in a write or a hook."""
    draining.set()
    for lease in _held.copy():
        lease.interrupted.set()
    end = time.monotonic() + seconds
    while _held and time.monotonic() < end:
        time.sleep(0.02)
    return len(_held)


@cache
def _heartbeat() -> None:
    threading.Thread(target=_beat_forever, name="heartbeat", daemon=True).start()


def _beat_forever() -> None:
    """It keeps its connection while there are leases, so that it never queues for one behind their tasks."""
    renewed, is_failing = 0.0, False
    while True:
        time.sleep(min(_BEAT_SECONDS, settings.LEASE_SECONDS / 8))
        leases = _held.copy()
        if not leases:
            release_connection()
            continue
        ours = Task.objects.filter(pk__in=[x.task_id for x in leases], holder__in=[x.holder for x in leases])
        try:
            if time.monotonic() - renewed > settings.LEASE_SECONDS / 4 and _renew(ours) == len(leases):
                renewed = time.monotonic()
            still = set(ours.values_list("holder", flat=True))
        except Exception as error:  # Whatever it is, this thread must go on.
            if not is_failing:
                log.warning("leases could not be renewed: %s", type(error).__name__)
            is_failing = True
            connection.close()
            continue
        is_failing = False
        for lease in leases:
            if lease.holder not in still:
                lease.interrupted.set()


def _renew(ours: QuerySet[Task]) -> int:
    """A locked row waits for the next beat: whoever has locked it must not cost the others their leases."""
    with writing():
        unlocked = list(ours.select_for_update(no_key=True, skip_locked=True).values_list("pk", flat=True))
        return Task.objects.filter(pk__in=unlocked).update(lease_until=tasks.lease_end())
