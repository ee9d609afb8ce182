"""The threads on which views, and all else that uses the database for a request, run.

Each kind of request has a lane: threads and a queue of its own. So a flood of one kind delays no other, and above all
no decision and no health probe. A request that finds its lane's queue full gets 503, before anything is done for it.
One that was let in is never refused later, however many steps it takes.
"""

import asyncio
import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from typing import ParamSpec, TypeVar

from django.db import close_old_connections

from loops.actions.errors import Busy
from loops.core import urgency
from loops.models.db import set_low_priority

P = ParamSpec("P")
T = TypeVar("T")
_HANDOVER_SECONDS = 0.03  # From a decision's answer until a worker of this process has taken up its write.


class Lane:
    """The threads and the queue for one kind of request.

    Each thread keeps a SQLite connection. On PostgreSQL they borrow from the pool, for one step at a time.
    """

    def __init__(self, name: str, *, threads: int, queue: int, retry_after: int = 1) -> None:
        self.name = name
        self.threads = threads
        self.queue = queue
        self.retry_after = retry_after
        self.pool = ThreadPoolExecutor(threads, thread_name_prefix=name)
        self.load = 0  # The steps that run or wait. Only the event loop counts them.

    def require_room(self) -> None:
        if self.load >= self.threads + self.queue:
            detail = f"The server is busy with {self.name}, and did nothing with this request. Try again shortly."
            raise Busy(detail, self.retry_after)

    async def run(self, step: Callable[[], T]) -> T:
        self.load += 1
        try:
            return await on(self.pool, partial(self._in_its_turn, step))
        finally:
            self.load -= 1

    def _in_its_turn(self, step: Callable[[], T]) -> T:
        """Run a step. A decision is urgent, and any other step but a health probe first lets urgent work pass."""
        if self is DECISIONS:
            urgency.begin()
            try:
                return step()
            finally:
                urgency.end(linger=_HANDOVER_SECONDS)
        if self is not HEALTH:
            urgency.let_it_pass()
        # New work queues for the database with the workers, and so is taken in no faster than it is done.
        set_low_priority(self in (GATE, IMPORTS))
        return step()


HEALTH = Lane("health probes", threads=1, queue=1000)
DECISIONS = Lane("decisions", threads=4, queue=1000)
PAGES = Lane("pages", threads=8, queue=1000)
API = Lane("API requests", threads=8, queue=1000)
GATE = Lane("gated calls", threads=8, queue=250, retry_after=3)
TRACES = Lane("traces", threads=2, queue=50, retry_after=5)
IMPORTS = Lane("imports", threads=1, queue=15, retry_after=10)
# Checking a password keeps a core busy for a third of a second, by design. Half of the cores are left for the rest.
SIGN_INS = Lane("sign-ins", threads=max((os.cpu_count() or 1) // 2, 1), queue=30, retry_after=5)
LANES = (HEALTH, DECISIONS, PAGES, API, GATE, TRACES, IMPORTS, SIGN_INS)

# The first pattern that matches "METHOD PATH" gives the lane. An edit runs the tool's hooks, which may be slow, so it
# is kept off the decisions' threads.
ROUTES = [
    (r"\w+ /healthz", HEALTH),
    (r"POST /approvals/[^/]+/edit/", PAGES),
    (r"POST /api/v1/operations/[^/]+/(edit|check)", API),
    (r"POST /approvals/.+", DECISIONS),
    (r"POST /tasks/[^/]+/(writes/.+|cancel/)", DECISIONS),
    (r"POST /system/(pause|resume)/", DECISIONS),
    (r"POST /api/v1/operations/.+", DECISIONS),
    (r"POST /api/v1/tasks/[^/]+/cancel", DECISIONS),
    (r"POST /api/v1/calls/[^/]+/(claim|report|cancel)", DECISIONS),
    (r"GET /api/v1/operations.*", PAGES),  # An approver's own tool reads these before each decision.
    (r"POST /(login|password)/", SIGN_INS),
    (r"POST /(import/|api/v1/imports)", IMPORTS),
    (r"POST /v1/traces", TRACES),
    (r"POST /(api/v1/agents/.+|agents/[^/]+/mcp)", GATE),
    (r"\w+ /(api/v1|agents/[^/]+/v1)/.*", API),
]
current_lane: ContextVar[Lane] = ContextVar("lane", default=PAGES)  # Of the request that is being served.


def lane_for(method: str, path: str) -> Lane:
    for pattern, lane in ROUTES:
        if re.fullmatch(pattern, f"{method} {path}"):
            return lane
    return PAGES


async def admit(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """As `in_thread`, for a request's first step. Raises Busy if its lane is full."""
    current_lane.get().require_room()
    return await in_thread(function, *args, **kwargs)


async def in_thread(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run a function on a thread of this request's lane. Use this, and never `sync_to_async`.

    The function must not wait for anything slow, or its whole lane would wait.
    """
    return await current_lane.get().run(partial(function, *args, **kwargs))


async def on(threads: ThreadPoolExecutor, function: Callable[[], T]) -> T:
    """Run a function on one of these threads, and then let Django close or return its database connection."""

    def call() -> T:
        try:
            return function()
        finally:
            close_old_connections()

    return await asyncio.get_running_loop().run_in_executor(threads, call)
