"""A worker process: the Celery worker, and the periodic jobs that run beside it."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connection

from loops.core import urgency
from loops.models.db import CONNECTION_LOST, cause_of, release_connection
from loops.runner import agent_registry, worker
from loops.runner.scheduling import broker, isolation, leases, slots, sweeper, versions
from loops.worker import periodic

log = logging.getLogger(__name__)
_SPARE_THREADS = 8  # They read messages, and note which tasks wait, while every slot is taken.


@broker.app.task(name=broker.WORK)
def work(task_id: str) -> None:
    worker.work(task_id)


class Worker:
    """The worker runs on daemon threads, so it works the same beside the web server as alone."""

    def __init__(self) -> None:
        self._sweeper = sweeper.Sweeper()
        self.failed = False

    def start(self) -> None:
        if problem := broker.problem():
            raise ImproperlyConfigured(f"The Redis of REDIS_URL cannot be used: {problem}")
        names = agent_registry.agents() or [""]
        queues = {broker.queue_for(name, write=write) for name in names for write in (False, True)}
        if settings.REDIS_URL:
            queues.add(versions.queue_of(versions.fingerprints()))
        self._celery = broker.app.WorkController(
            pool_cls="threads",
            concurrency=slots.most_threads() + _SPARE_THREADS,
            queues=sorted(queues),
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )
        broker.worker_in_this_process.set()
        threading.Thread(target=self._consume, name="celery", daemon=True).start()
        for job, seconds in periodic.jobs(self._sweeper).items():
            threading.Thread(target=_repeat, args=[job, seconds], name=job.__name__, daemon=True).start()

    def drain(self, seconds: float) -> None:
        """Hand every task back. Afterwards leave with os._exit, as Celery's pool would wait for its threads."""
        if settings.REDIS_URL and self._celery.consumer.task_consumer:
            consumer = self._celery.consumer
            consumer.call_soon(consumer.task_consumer.cancel)  # Leave new messages to the other workers.
        end = time.monotonic() + seconds
        busy = leases.drain(seconds) + isolation.wait_for_children(end - time.monotonic())
        if busy:
            log.warning("stopping with %d tasks still held: a write among them will be recorded as unknown", busy)
        self._sweeper.sign_off()

    def _consume(self) -> None:
        """Run Celery, which reconnects by itself. If it gives up, stop the process, which must not look healthy."""
        try:
            self._celery.start()
        finally:
            log.critical("the Celery worker has ended, so this process stops")
            self.failed = True
            if not leases.draining.is_set():
                os.kill(os.getpid(), signal.SIGTERM)


def _repeat(job: Callable[[], object], seconds: float) -> None:
    while not leases.draining.is_set():
        urgency.let_it_pass()
        try:
            job()
            release_connection()
        except Exception as error:
            cause = cause_of(error) if isinstance(error, CONNECTION_LOST) else type(error).__name__
            log.error("job=%s failed: %s", job.__name__, cause)
            connection.close()
        time.sleep(seconds)
