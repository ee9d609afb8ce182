"""One thread in each web process looks for changes, and wakes all who wait for them.

A `Listener` names some topics, and keeps the version of each that it last saw. The watcher asks the database, many
times a second, whether anything at all was committed. Only then does it read the versions of the topics that have
listeners, and wake those whose version differs. So the number of queries does not grow with the number of waiters.

We poll, instead of using PostgreSQL's LISTEN and NOTIFY or Redis, because polling works on SQLite and through
PgBouncer, needs no broker, adds nothing to a worker's commit, and cannot lose a message.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from django.conf import settings
from django.db import connection

from console.live import topics
from console.server import tokens
from console.server.threads import in_thread
from loops.models.db import CONNECTION_LOST, commit_mark, release_connection
from loops.runner import signals
from loops.runner.scheduling import broker

log = logging.getLogger(__name__)
LOOK_SECONDS = 0.03
FIRST_LOOK_SECONDS = 0.002  # Many a wait is short, such as a gated read's. From here the looks slow down.
SHARED_SECONDS = 0.1  # The shared topics and the tokens cost more to read, and are less urgent.
CLOCK_SECONDS = 2  # Some topics change with no commit, as when a worker's sign of life or a token runs out.
RETRY_SECONDS = 0.5
# The thread outlives its last listener by this long. A new one needs a connection, which costs more than a gated read.
LINGER_SECONDS = 2


class Listener:
    """One waiter. It holds no thread and no database connection, and belongs to the event loop that made it."""

    def __init__(self, seen: dict[str, str | None], stopping: threading.Event) -> None:
        self.seen = seen  # The last version of each topic that the watcher has passed on.
        self._stopping = stopping
        self._loop = asyncio.get_running_loop()
        self._news = asyncio.Event()

    @property
    def must_end(self) -> bool:
        """The server is stopping: give the last answer, or end the stream."""
        return self._stopping.is_set()

    async def changed(self, seconds: float) -> bool:
        """Wait until a topic may have changed since the last call. False after `seconds`, or once `must_end`."""
        if not self.must_end:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._news.wait()
        has_news = self._news.is_set() and not self.must_end
        self._news.clear()
        return has_news

    def wake(self) -> None:
        """End its wait. Any thread may call this."""
        with suppress(RuntimeError):  # Its loop has closed.
            self._loop.call_soon_threadsafe(self._news.set)


class Watcher:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._listeners: dict[str, set[Listener]] = {}
        self._unread: set[str] = set()  # The topics with a listener that is new since the last look.
        self._thread: threading.Thread | None = None
        self._stopping = threading.Event()
        self._has_newcomer = threading.Event()
        self._pause = LOOK_SECONDS
        self.is_failing = False  # The last look did not reach the database.

    @contextmanager
    def listen(self, *wanted: str, seen: dict[str, str] | None = None) -> Iterator[Listener]:
        """Listen to some topics for the length of the block.

        Listen first, then read, and then await `changed`, so that no change can fall between. A topic whose version is
        not given in `seen` counts as changed once, at the start.
        """
        listener = Listener({**dict.fromkeys(wanted), **(seen or {})}, self._stopping)
        with self._lock:
            for topic in listener.seen:
                self._listeners.setdefault(topic, set()).add(listener)
            self._unread.update(listener.seen)
            self._has_newcomer.set()
            if not self._thread:
                self._thread = threading.Thread(target=self._watch, name="watcher", daemon=True)
                self._thread.start()
        try:
            yield listener
        finally:
            with self._lock:
                for topic in listener.seen:
                    self._listeners[topic].discard(listener)
                    if not self._listeners[topic]:
                        del self._listeners[topic]

    async def until(self, task_id: str, condition: Callable[[], object], seconds: float) -> bool:
        """Ask `condition`, on a thread, at the start and whenever the task changes. False if the time ran out."""
        end = time.monotonic() + seconds
        if settings.REDIS_URL or not broker.worker_in_this_process.is_set():  # Otherwise `hear_step` tells of it.
            self._pause = FIRST_LOOK_SECONDS
        with self.listen(task_id) as listener:
            listener.wake()
            while await listener.changed(end - time.monotonic()):
                with suppress(*CONNECTION_LOST):  # Everyone is woken when the database is back.
                    if await in_thread(condition):
                        return True
        return False

    def hear_step(self, task_id: str, **_: object) -> None:
        """Wake a session's listeners ahead of the next look, when a worker of this process has done a step of it."""
        with self._lock:
            listeners = tuple(self._listeners.get(task_id, ()))
        for listener in listeners:
            listener.wake()

    def stop(self) -> None:
        """End every wait, now and until `start`."""
        self._stopping.set()
        self._has_newcomer.set()  # Or its thread would linger.
        self._wake_everyone()

    def start(self) -> None:
        self._stopping.clear()

    def _wake_everyone(self) -> None:
        with self._lock:
            everyone = set().union(*self._listeners.values())
        for listener in everyone:
            listener.wake()

    def _watch(self) -> None:
        """The thread's work. It ends soon after the last listener, so a process that nobody waits on asks nothing."""
        reader = _Reader()
        while self._is_needed():
            began = time.monotonic()
            try:
                self._look(reader)
            except Exception as error:
                if not self.is_failing:
                    log.warning("changes cannot be watched for now: %s", type(error).__name__)
                connection.close()
                reader = _Reader()
                self.is_failing = True
                time.sleep(RETRY_SECONDS)
                continue
            if self.is_failing:
                self.is_failing = False
                self._wake_everyone()
            if settings.DATABASE_CONNECTIONS < 4:  # Otherwise it keeps its own, and never queues behind the workers.
                release_connection()
            taken = time.monotonic() - began
            self._pause = min(self._pause * 1.2, LOOK_SECONDS)
            time.sleep(max(self._pause - taken, min(2 * taken, LOOK_SECONDS / 2)))  # Slow looks leave time for others.
        connection.close()

    def _is_needed(self) -> bool:
        """Whether anyone listens, after lingering for a newcomer. If not, the next listener starts a new thread."""
        self._has_newcomer.clear()
        if not self._listeners and not self._stopping.is_set():
            self._has_newcomer.wait(LINGER_SECONDS)
        with self._lock:
            if not self._listeners:
                self._thread = None
                self._unread.clear()
            return self._thread is not None

    def _look(self, reader: "_Reader") -> None:
        """Read the topics that may have changed, and wake each listener that has not seen their present version."""
        with self._lock:
            unread, self._unread = self._unread, set()
        due = reader.due(self._listeners) | unread
        with self._lock:  # One who comes after this may have seen a newer version than is about to be read.
            listening = {topic: tuple(self._listeners[topic]) for topic in due if topic in self._listeners}
        of_tokens = tokens.among(listening)
        versions = topics.versions(listening.keys() - of_tokens) | tokens.versions(of_tokens)
        for topic, version in versions.items():
            for listener in listening[topic]:
                if listener.seen[topic] != version:
                    listener.seen[topic] = version
                    listener.wake()


class _Reader:
    """Knows which topics are worth reading again."""

    def __init__(self) -> None:
        self._mark: object = None
        self._shared_mark: object = None
        self._shared_at = 0.0

    def due(self, listened: dict[str, set[Listener]]) -> set[str]:
        """Tasks are due after any commit. Shared topics and tokens are due less often, and also with no commit."""
        mark = commit_mark()
        due: set[str] = set()
        if mark != self._mark:
            self._mark = mark
            due = set(listened.copy()) - topics.SHARED.keys()  # It is copied since other threads change it.
            due -= tokens.among(due)
        interval = SHARED_SECONDS if mark != self._shared_mark else CLOCK_SECONDS
        if time.monotonic() - self._shared_at >= interval:
            self._shared_mark = mark
            self._shared_at = time.monotonic()
            due |= topics.SHARED.keys() | tokens.among(listened.copy())
        return due


watcher = Watcher()
signals.step_ended.connect(watcher.hear_step)
