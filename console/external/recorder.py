"""Records proxied requests, on threads beside the relay. Nothing that goes wrong here reaches the client.

A request is stored in two steps: `_begin` as soon as it arrives, and `_finish` once its reply has ended. The relay
waits for them only briefly, to name the task in a header. A step that fails is counted for the metrics, and is dropped.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from django.db import close_old_connections
from django.utils import timezone

from loops.actions import recording
from loops.actions.errors import TooLarge
from loops.ingest.proxy.bodies import Ending, Request
from loops.ingest.proxy.exchanges import Begun
from loops.ingest.proxy.matching import ReplyPending
from loops.ingest.recordings import failures
from loops.models.db import CONNECTION_LOST, cause_of

log = logging.getLogger(__name__)
PATIENCE_SECONDS = 3  # How long a reply is held for its task's id, if the database is slow.
_PENDING_SECONDS = 1  # How long a request waits for the reply before it, which another process may be storing.
_LOOK_AGAIN_SECONDS = 0.02
_MOST_HELD_BYTES = 500_000_000  # Of requests that are under way, or wait to be recorded.
_LEAST_WEIGHT = 50_000  # Each request counts as at least this many bytes.
# One caller's requests keep to one thread, and so to their order: a reply is stored before the request that follows it.
_threads = [ThreadPoolExecutor(1, thread_name_prefix="recorder") for _ in range(4)]
_chores = ThreadPoolExecutor(1, thread_name_prefix="recorder")
_at_work: dict[asyncio.Task[None], int] = {}  # Each request that is being recorded, with its weight in bytes.


class Recorder:
    def __init__(self, caller: recording.Caller, path: str, body: bytes, session: str) -> None:
        self._caller, self._path, self._body, self._session = caller, path, body, session
        self._thread = _threads[hash((caller.account.pk, caller.agent.name)) % len(_threads)]
        self._started_at = timezone.now()
        self._request: Request | None = None
        self._begun: Begun | None = None
        self._patience_ends = 0.0
        self._ending: Ending | None = None
        loop = asyncio.get_running_loop()
        self._beginning = loop.create_future()  # Done once `_begin` has run, or has been given up.
        self._queued = loop.create_future()  # Set by `end`: the running `_finish`, or None if it could not start yet.
        if sum(_at_work.values()) > _MOST_HELD_BYTES:
            failures["backlog"] += 1
            self._beginning.set_result(None)
            self._work = self._beginning
        else:
            self._work = work = loop.create_task(self._record())
            _at_work[work] = max(len(body), _LEAST_WEIGHT)
            work.add_done_callback(_at_work.pop)

    async def task_id(self) -> str:
        """The id of the request's task. It is empty if the request could not be recorded, or not in time."""
        if not self._beginning.done():
            await self._wait_for(self._beginning)
        return self._begun.task_id if self._begun else ""

    @property
    def has_ended(self) -> bool:
        return self._ending is not None

    def end(self, ending: Ending) -> None:
        """Say how the request ended. Call it once, before the reply's last byte is sent."""
        self._ending = replace(ending, at=timezone.now())
        finishing = None
        if self._request and self._beginning.done():
            # It is queued at once, so that it stands before the client's next request on their thread.
            finishing = self._run(self._finish)
        self._queued.set_result(finishing)

    async def stored(self) -> None:
        """Wait a short while for both steps to be done."""
        await self._wait_for(self._work)

    async def _wait_for(self, step: asyncio.Future[None]) -> None:
        """Wait for a step. All the waits of one request together last at most `PATIENCE_SECONDS`."""
        if not self._patience_ends:
            self._patience_ends = time.monotonic() + PATIENCE_SECONDS
        await asyncio.wait([step], timeout=max(self._patience_ends - time.monotonic(), 0))

    async def _record(self) -> None:
        give_up_at = time.monotonic() + _PENDING_SECONDS
        while not await self._run(partial(self._begin, time.monotonic() < give_up_at)):
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)
        self._beginning.set_result(None)
        finishing = await self._queued
        if finishing is None:
            finishing = self._run(self._finish)
        await finishing

    def _begin(self, patient: bool) -> None:
        if self._request is None:
            self._request = recording.read_request(self._caller, self._path, self._body)
        self._begun = recording.begin(self._caller, self._request, self._session, self._started_at, patient=patient)

    def _finish(self) -> None:
        if self._request and self._ending:
            recording.finish(self._caller, self._request, self._begun, self._ending)

    def _run(self, step: Callable[[], None]) -> asyncio.Future[bool]:
        return asyncio.get_running_loop().run_in_executor(self._thread, _guarded, step)


def in_background(step: Callable[[], None]) -> None:
    """Run a write that no request should wait for, such as noting that a token was used."""
    _chores.submit(_guarded, step)


async def drain() -> None:
    """Store what is still queued, before the server stops."""
    if _at_work:
        await asyncio.wait(list(_at_work), timeout=PATIENCE_SECONDS)


def _guarded(step: Callable[[], None]) -> bool:
    """Run a step, and count its failure instead of raising it. Returns False if it must be tried again."""
    try:
        step()
    except ReplyPending:
        return False
    except TooLarge:
        failures["storage_limit"] += 1
    except CONNECTION_LOST as error:
        failures["database"] += 1
        log.error("a request was not recorded. %s", cause_of(error))
    except Exception as error:
        failures["error"] += 1
        log.error("a request was not recorded", exc_info=error)
    finally:
        close_old_connections()
    return True
