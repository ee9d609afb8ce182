"""The Celery app, and the one message that travels on it: "look at this task"."""

import logging
import ssl
import threading
import time
from urllib.parse import urlsplit

from celery import Celery
from django.conf import settings

log = logging.getLogger(__name__)
WORK = "countersign.work"
_REST_SECONDS = 2  # Nothing is sent for so long after a failure, or each caller would wait for a silent Redis.
worker_in_this_process = threading.Event()
_resting_until = 0.0

# No Django fixup: it would reconnect to the database around every message.
app = Celery("countersign", broker=settings.REDIS_URL or "memory://localhost/", fixups=[])
app.conf.update(
    task_ignore_result=True,
    task_publish_retry=False,
    worker_prefetch_multiplier=1,
    worker_enable_prefetch_count_reduction=False,
    worker_enable_remote_control=False,
    broker_connection_max_retries=None,
    broker_connection_retry_on_startup=True,
    broker_channel_error_retry=True,
)
if settings.REDIS_URL:
    app.conf.broker_transport_options = {
        "max_retries": 0,
        "socket_connect_timeout": 1,
        "socket_timeout": 2,
        "socket_keepalive": True,
    }
else:
    app.conf.broker_transport = "loops.runner.scheduling.memory_broker:Transport"
if settings.REDIS_URL.startswith("rediss:") and "ssl_" not in urlsplit(settings.REDIS_URL).query:
    app.conf.broker_use_ssl = {"ssl_cert_reqs": ssl.CERT_REQUIRED}  # Celery's default checks no certificate.


def queue_for(agent: str, *, write: bool = False) -> str:
    """Return the name of the queue for the agent's tasks, or for its approved writes.

    On Redis each agent has its own, so that only workers that know the agent get its tasks. A worker reads its queues
    in turn, so an approved write passes any backlog in the other.
    """
    kind = "countersign-writes" if write else "countersign"
    return f"{kind}.{agent}" if settings.REDIS_URL else kind


def wake(task_id: str, agent: str, *, write: bool = False) -> bool:
    return send(task_id, queue_for(agent, write=write))


def send(task_id: str, queue: str) -> bool:
    """Send the message, and return whether that worked. A failure only costs time, as the sweeper finds what is due."""
    has_listeners = settings.REDIS_URL or worker_in_this_process.is_set()
    if not has_listeners or time.monotonic() < _resting_until:
        return False
    try:
        app.send_task(WORK, args=[task_id], queue=queue)
    except Exception as error:
        _rest(error)
        return False
    return True


def backlog(queue: str) -> int | None:
    """Count the messages that wait in the queue. Return None while the broker does not answer."""
    if time.monotonic() < _resting_until:
        return None
    try:
        with app.pool.acquire(block=True) as connection:
            return connection.default_channel.queue_declare(queue).message_count
    except Exception as error:
        _rest(error)
        return None


def problem() -> str | None:
    """Say why the broker cannot be reached, or return None if it can."""
    try:
        with app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
    except Exception as error:
        return str(error)
    return None


def _rest(error: Exception) -> None:
    global _resting_until
    _resting_until = time.monotonic() + _REST_SECONDS
    log.warning("the broker does not answer: %s", type(error).__name__)
