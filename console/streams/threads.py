"""The threads on which views, and all else that uses the database for a request, run."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import ParamSpec, TypeVar

from django.db import close_old_connections

P = ParamSpec("P")
T = TypeVar("T")
WEB_THREADS = 12  # Each keeps a SQLite connection. On PostgreSQL they borrow from the pool, for one call at a time.
_pool = ThreadPoolExecutor(WEB_THREADS, thread_name_prefix="web")


async def in_thread(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Use this, never `sync_to_async`. The function must not wait for anything slow: all pages share these threads."""
    return await on(_pool, partial(function, *args, **kwargs))


async def on(threads: ThreadPoolExecutor, function: Callable[[], T]) -> T:
    def call() -> T:
        try:
            return function()
        finally:
            close_old_connections()

    return await asyncio.get_running_loop().run_in_executor(threads, call)
