"""Find the task that kills its workers, and blame no other.

When a worker dies, all its tasks are lost together, and nothing shows whether one of them was the cause. So a task that
keeps being lost is next run alone, in a child process. If the child dies while the worker lives on, the task is at
fault and is stopped. If both die, as when a machine is taken away, that proves nothing, and the task is tried again.
"""

import logging
import os
import secrets
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from django.utils import timezone

from loops.models import Operation, Task
from loops.models.db import CONNECTION_LOST, release_connection
from loops.runner import agent_registry, outages, tasks
from loops.runner.scheduling import broker, leases
from loops.runner.writes.dispatch import RENEW_OVERRUNS_SECONDS, has_unrecorded_writes, renew_overruns

log = logging.getLogger(__name__)
SUSPECT_AFTER = 2  # Workers lost since the task last made progress.
_MOST_CHILDREN = 4  # For one worker. Each takes as much memory as an idle worker.
_IDLE_CHILD_SECONDS = 60  # A child that has not held its task for so long is frozen.
_CHILD = """
import django
django.setup()
from loops.runner import worker
from loops.runner.scheduling import isolation
isolation.be_the_child(worker.work_alone)
"""
_lock = threading.Lock()
_isolated: set[str] = set()


def is_needed(crashes: int) -> bool:
    """Whether the task must run alone. Only a worker isolates: a command, a test and a child run tasks themselves."""
    return crashes >= SUSPECT_AFTER and broker.worker_in_this_process.is_set()


def run_alone(task_id: str) -> bool:
    """Run the task in a child, or leave it due if there is no room for one. Return False if no child can run it."""
    with _lock:
        if task_id in _isolated or len(_isolated) >= _MOST_CHILDREN:
            return True
        _isolated.add(task_id)
    try:
        log.warning("task=%s runs in a process of its own, since it keeps losing its worker", task_id)
        holder = secrets.token_hex(16)
        status = _run_child(task_id, holder)
        if status != 0:
            time.sleep(0.5)  # Whoever is killing all our processes from outside reaches this one meanwhile.
        if _blame_if_held(task_id, holder, status) or status == 0 or leases.draining.is_set():
            return True
        log.error("task=%s could not be run in a process of its own: %s", task_id, _describe(status))
        return False
    except OSError as error:
        log.error("task=%s could not be run in a process of its own: %s", task_id, error.strerror)
        return False
    finally:
        _isolated.discard(task_id)


def wait_for_children(seconds: float) -> int:
    """Wait for the children, which drain when this worker does. Return how many are still at work."""
    end = time.monotonic() + seconds
    while _isolated and time.monotonic() < end:
        time.sleep(0.02)
    return len(_isolated)


def _run_child(task_id: str, holder: str) -> int:
    """Run the child, and return its exit status.

    Closing its input tells it to stop, and that also happens if this process dies.
    """
    command = [sys.executable, "-P", "-c", _CHILD, task_id, holder]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as child:
        assert child.stdin
        last_at_work = time.monotonic()
        while True:
            release_connection()
            try:
                return child.wait(1)
            except subprocess.TimeoutExpired:
                if leases.draining.is_set():
                    child.stdin.close()
            if _may_be_at_work(task_id, holder):
                last_at_work = time.monotonic()
            elif time.monotonic() - last_at_work > _IDLE_CHILD_SECONDS:
                child.kill()


def _blame_if_held(task_id: str, holder: str, status: int) -> bool:
    """Take the task from a child that died with its lease, and return whether there was one to take.

    A child that ends in good order has let its task go. One that dies while this worker drains is not blamed.
    """
    with tasks.locked(task_id) as task:
        if task.holder != holder:
            return False
        if leases.draining.is_set():
            tasks.abandon(task)
        else:
            blame = f"It kept losing its worker, so it was run alone, and that process died too ({_describe(status)})."
            tasks.abandon(task, blame=f"{blame} One of its tools or hooks may crash Python, or use up the memory.")
    return True


def _describe(status: int) -> str:
    return f"signal {-status}" if status < 0 else f"exit status {status}"


def _may_be_at_work(task_id: str, holder: str) -> bool:
    """Whether the child has its task, or a write that overran. While the database is away, it may hold a result."""
    has_task = Task.objects.filter(pk=task_id, holder=holder)
    has_overrun = Operation.objects.filter(task=task_id, running_until__gt=timezone.now())
    try:
        return bool(outages.problem()) or has_task.exists() or has_overrun.exists()
    except CONNECTION_LOST:
        return True


def be_the_child(work_on: Callable[[leases.Lease], None]) -> NoReturn:
    """Carry the task on until it waits or ends. If a write overruns, stay to record what it returns."""
    task_id, holder = sys.argv[1:]
    lease = leases.Lease(task_id)
    lease.holder = holder  # The worker chose it, to see afterwards whether we died holding the task.
    for number in (signal.SIGINT, signal.SIGTERM):  # These reach the worker too, which then closes our input.
        signal.signal(number, lambda *_: None)
    timeouts = [tool.timeout for agent in agent_registry.agents().values() for tool in agent.tools.values()]
    threading.Thread(target=_stop_with_the_worker, args=[max(timeouts, default=0)], daemon=True).start()
    working = threading.Thread(target=work_on, args=[lease], daemon=True)
    working.start()
    while working.is_alive():
        working.join(RENEW_OVERRUNS_SECONDS)
        outages.retry_until_stored(renew_overruns, f"task={task_id}")
    while has_unrecorded_writes():
        time.sleep(RENEW_OVERRUNS_SECONDS)
        outages.retry_until_stored(renew_overruns, f"task={task_id}")
    os._exit(0)


def _stop_with_the_worker(seconds: float) -> None:
    sys.stdin.buffer.read()
    leases.drain(seconds)
    os._exit(0)
