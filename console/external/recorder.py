"""Records one proxied request beside its path. Nothing that goes wrong here reaches the client."""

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
_LEAST_WEIGHT = 50_000
# One caller's requests keep to one thread, and so to their order: a reply is stored before the request that follows it.
_lanes = [ThreadPoolExecutor(1, thread_name_prefix="recorder") for _ in range(4)]
_chores = ThreadPoolExecutor(1, thread_name_prefix="recorder")
_at_work: dict[asyncio.Task[None], int] = {}  # With the weight of each.


class Recorder:
    def __init__(self, caller: recording.Caller, path: str, body: bytes, session: str) -> None:
        self._caller, self._path, self._body, self._session = caller, path, body, session
        self._lane = _lanes[hash((caller.account.pk, caller.agent.name)) % len(_lanes)]
        self._started_at = timezone.now()
        self._request: Request | None = None
        self._begun: Begun | None = None
        self._patience_ends = 0.0
        self._ending: Ending | None = None
        loop = asyncio.get_running_loop()
        self._beginning, self._queued = loop.create_future(), loop.create_future()
        if sum(_at_work.values()) > _MOST_HELD_BYTES:
            failures["backlog"] += 1
            self._beginning.set_result(None)
            self._work = self._beginning
        else:
            self._work = work = loop.create_task(self._record())
            _at_work[work] = max(len(body), _LEAST_WEIGHT)
            work.add_done_callback(_at_work.pop)

    async def task_id(self) -> str:
        """Empty if the request could not be recorded, or not yet."""
        if not self._beginning.done():
            await self._wait_for(self._beginning)
        return self._begun.task_id if self._begun else ""

    @property
    def has_ended(self) -> bool:
        return self._ending is not None

    def end(self, ending: Ending) -> None:
        """Call it once, before the reply's last byte is sent."""
        self._ending = replace(ending, at=timezone.now())
        # At once, if it can be, so that it stands in the lane before the client's next request.
        self._queued.set_result(self._run(self._finish) if self._request and self._beginning.done() else None)

    async def stored(self) -> None:
        await self._wait_for(self._work)

    async def _wait_for(self, step: asyncio.Future[None]) -> None:
        """All the waits of one request share its patience."""
        self._patience_ends = self._patience_ends or time.monotonic() + PATIENCE_SECONDS
        await asyncio.wait([step], timeout=max(self._patience_ends - time.monotonic(), 0))

    async def _record(self) -> None:
        give_up_at = time.monotonic() + _PENDING_SECONDS
        while not await self._run(partial(self._begin, time.monotonic() < give_up_at)):
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)
        self._beginning.set_result(None)
        await (await self._queued or self._run(self._finish))

    def _begin(self, patient: bool) -> None:
        self._request = self._request or recording.read_request(self._caller, self._path, self._body)
        self._begun = recording.begin(self._caller, self._request, self._session, self._started_at, patient=patient)

    def _finish(self) -> None:
        if self._request and self._ending:
            recording.finish(self._caller, self._request, self._begun, self._ending)

    def _run(self, step: Callable[[], None]) -> asyncio.Future[bool]:
        return asyncio.get_running_loop().run_in_executor(self._lane, _guarded, step)


def aside(step: Callable[[], None]) -> None:
    """A write that no request should wait for."""
    _chores.submit(_guarded, step)


async def drain() -> None:
    """Store what is still in line, before the server stops."""
    if _at_work:
        await asyncio.wait(list(_at_work), timeout=PATIENCE_SECONDS)


def _guarded(step: Callable[[], None]) -> bool:
    """False if it must be tried again."""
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
