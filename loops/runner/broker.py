"""The Celery app, and the one message that travels on it: "look at this task"."""

import logging
import threading

from celery import Celery
from django.conf import settings

log = logging.getLogger(__name__)
WORK = "countersign.work"
worker_in_this_process = threading.Event()

# No Django fixup: it would reconnect to the database around every message.
app = Celery("countersign", broker=settings.REDIS_URL or "memory://localhost/", fixups=[])
app.conf.update(
    task_ignore_result=True,
    task_publish_retry=False,
    worker_prefetch_multiplier=1,
    worker_enable_remote_control=False,
    broker_connection_max_retries=None,
    broker_connection_retry_on_startup=True,
    broker_transport_options=(
        {"max_retries": 0, "socket_connect_timeout": 1, "socket_timeout": 5}
        if settings.REDIS_URL
        else {"polling_interval": 0.01}
    ),
)


def queue_for(agent: str) -> str:
    """On Redis a queue for each agent, so that only workers that know it get its tasks."""
    return f"countersign.{agent}" if settings.REDIS_URL else "countersign"


def wake(task_id: str, agent: str) -> None:
    """A message that cannot be sent only costs time: the sweeper finds every task that is due."""
    if not settings.REDIS_URL and not worker_in_this_process.is_set():
        return
    try:
        app.send_task(WORK, args=[task_id], queue=queue_for(agent))
    except Exception as error:
        log.warning("task=%s could not be queued: %s", task_id, type(error).__name__)
