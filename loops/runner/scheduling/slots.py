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
    """In the order in which they are served."""

    WRITE = 0  # The task's next step is to send an approved write.
    LIVE = 1
    BACKGROUND = 2  # An eval's runs.


@dataclass
class Slot:
    task_id: str
    agent: str
    lane: Lane


_lock = threading.Lock()
_held: Counter[tuple[Lane, str]] = Counter()
_in_line: dict[tuple[Lane, str], dict[str, None]] = defaultdict(dict)  # Only a hint: the database knows what is due.


def most_threads() -> int:
    return 2 * settings.WORKER_THREADS


@contextmanager
def taken(slot: Slot) -> Iterator[bool]:
    """False if there is no room. The task is then in line, for `next_in_line`."""
    with _lock:
        admitted = _enter(slot.task_id, slot.agent, slot.lane)
    try:
        yield admitted
    finally:
        if admitted:
            with _lock:
                _held[slot.lane, slot.agent] -= 1


def may_ask_model(slot: Slot) -> bool:
    """If not, the task is in line, and must be let go. One that has sent its write needs an ordinary thread now."""
    with _lock:
        if slot.lane == Lane.BACKGROUND and _live_tasks_wait():
            _in_line[slot.lane, slot.agent][slot.task_id] = None
            return False
        if slot.lane == Lane.WRITE:
            if not _enter(slot.task_id, slot.agent, Lane.LIVE):
                return False
            _held[slot.lane, slot.agent] -= 1
            slot.lane = Lane.LIVE
        return True


def next_in_line() -> str | None:
    """A task that there is room for now: of the first lane, and of the agent that holds the fewest threads."""
    with _lock:
        ready = [key for key, ids in _in_line.items() if ids and _room(*key)]
        if not ready:
            return None
        ids = _in_line[min(ready, key=lambda key: (key[0], _held[key]))]
        del ids[task_id := next(iter(ids))]
        return task_id


def room(lane: Lane, agent: str) -> int:
    with _lock:
        return _room(lane, agent)


def _enter(task_id: str, agent: str, lane: Lane) -> bool:
    if not _room(lane, agent):
        _in_line[lane, agent][task_id] = None
        return False
    _in_line[lane, agent].pop(task_id, None)
    _held[lane, agent] += 1
    return True


def _room(lane: Lane, agent: str) -> int:
    size, own = settings.WORKER_THREADS, _held[lane, agent]
    free = size - (_count(Lane.WRITE) if lane == Lane.WRITE else _count(Lane.LIVE) + _count(Lane.BACKGROUND))
    if lane == Lane.BACKGROUND:
        return 0 if _live_tasks_wait() else max(min(free - size // 2, max(size // 4, 1) - _count(lane)), 0)
    if len(agent_registry.agents()) == 1:
        return free
    share = (own + free) * _HELD_PER_FREE // (_HELD_PER_FREE + 1)
    return max(min(max(share, 1) - own, free), 0)


def _count(lane: Lane) -> int:
    return sum(count for key, count in _held.items() if key[0] == lane)


def _live_tasks_wait() -> bool:
    return any(ids for (lane, _), ids in _in_line.items() if lane == Lane.LIVE)
