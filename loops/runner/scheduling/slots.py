"""How one worker process shares its threads between tasks.

A thread that waits for a silent provider is lost to everyone else, so there are three rules. Approved writes have
threads of their own. No agent gets all the threads of either kind. Background work gets only what nobody else wants."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum

from django.conf import settings

from loops.runner import agent_registry

# An agent holds at most this many threads for each one that stays free. Of 256, a first agent that hangs gets 224,
# a second 28 and a third 3.
_HELD_PER_FREE = 7


class Lane(IntEnum):
    """The kinds of work, in the order in which they are served."""

    WRITE = 0  # The task's next step is to send an approved write.
    LIVE = 1
    BACKGROUND = 2  # An eval's runs.


@dataclass
class Slot:
    """One task's use of one of the process's threads."""

    task_id: str
    agent: str
    lane: Lane


_lock = threading.Lock()
_held: Counter[tuple[Lane, str]] = Counter()
# The ids of the tasks that found no room, oldest first. This is only a hint: the database knows what is due.
_waiting: dict[tuple[Lane, str], dict[str, None]] = defaultdict(dict)


def most_threads() -> int:
    return 2 * settings.WORKER_THREADS


@contextmanager
def taken(slot: Slot) -> Iterator[bool]:
    """Take the slot for the length of this block. Yield False if there is no room, and keep the task for
    `next_waiting`.
    """
    with _lock:
        admitted = _enter(slot.task_id, slot.agent, slot.lane)
    try:
        yield admitted
    finally:
        if admitted:
            with _lock:
                _held[slot.lane, slot.agent] -= 1


def may_ask_model(slot: Slot) -> bool:
    """Whether the task may keep its thread for a request to its model. If not, it is noted as waiting, and must be let
    go.

    A task that has sent its write needs an ordinary thread now, and background work makes room for live tasks.
    """
    with _lock:
        if slot.lane == Lane.BACKGROUND and _live_tasks_wait():
            _waiting[slot.lane, slot.agent][slot.task_id] = None
            return False
        if slot.lane == Lane.WRITE:
            if not _enter(slot.task_id, slot.agent, Lane.LIVE):
                return False
            _held[slot.lane, slot.agent] -= 1
            slot.lane = Lane.LIVE
        return True


def next_waiting() -> str | None:
    """Take a waiting task that there is room for: of the first lane, and of the agent with the fewest threads."""
    with _lock:
        ready = [key for key, ids in _waiting.items() if ids and _room(*key)]
        if not ready:
            return None
        ids = _waiting[min(ready, key=lambda key: (key[0], _held[key]))]
        oldest = next(iter(ids))
        del ids[oldest]
        return oldest


def room(lane: Lane, agent: str) -> int:
    with _lock:
        return _room(lane, agent)


def _enter(task_id: str, agent: str, lane: Lane) -> bool:
    if not _room(lane, agent):
        _waiting[lane, agent][task_id] = None
        return False
    _waiting[lane, agent].pop(task_id, None)
    _held[lane, agent] += 1
    return True


def _room(lane: Lane, agent: str) -> int:
    """Return how many more threads the agent may take in this lane."""
    size = settings.WORKER_THREADS
    own = _held[lane, agent]
    sharing = [Lane.WRITE] if lane == Lane.WRITE else [Lane.LIVE, Lane.BACKGROUND]
    free = size - sum(map(_count, sharing))
    if lane == Lane.BACKGROUND:
        if _live_tasks_wait():
            return 0
        # Background work leaves half of the threads free, and takes at most a quarter.
        beyond_half = free - size // 2
        rest_of_quarter = max(size // 4, 1) - _count(lane)
        return max(min(beyond_half, rest_of_quarter), 0)
    if len(agent_registry.agents()) == 1:
        return free
    share = (own + free) * _HELD_PER_FREE // (_HELD_PER_FREE + 1)
    return max(min(max(share, 1) - own, free), 0)


def _count(lane: Lane) -> int:
    return sum(count for key, count in _held.items() if key[0] == lane)


def _live_tasks_wait() -> bool:
    return any(ids for (lane, _), ids in _waiting.items() if lane == Lane.LIVE)
