"""Run a user's tool or hook on a thread of its own, and say how it ended.

A thread cannot be stopped, so a timeout only ends our wait. `hung` counts the calls that are still running after
theirs.
"""

import asyncio
import inspect
import threading
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from django.db import connections
from django.utils import timezone

from loops.core import jsontext
from loops.core.shortening import shortened
from loops.models import Operation, Task
from loops.models.db import release_connection
from loops.models.screen import require_stored_text
from loops.runner import hung
from loops.runner.lost_contact import may_be_on_its_way
from loops.tools.contract import Context, ToolError


@dataclass(frozen=True)
class Returned:
    value: Any


@dataclass(frozen=True)
class Declined:
    """The function raised a ToolError, which says that it did nothing."""

    code: str
    message: str


@dataclass(frozen=True)
class Crashed:
    trace: str
    under_way: bool = False  # The function has ended, but what it began may not have.


@dataclass(frozen=True)
class TimedOut:
    pass


Ending = Returned | Declined | Crashed | TimedOut


def context_for(task: Task, deadline: datetime, operation: Operation | None = None) -> Context:
    """Make the context that a tool is given. Each has its own copy of the task's data, so no tool can change it for the
    next.
    """
    context = Context(
        user=task.requester.username if task.requester else "",
        data=jsontext.loads_unrounded(task.context),
        task_id=task.id,
        deadline=deadline,
        on_behalf_of=task.on_behalf_of or None,
    )
    if operation is None:
        return context
    return replace(
        context,
        operation_id=operation.id,
        dispatched_at=operation.dispatched_at,
        on_behalf_of=operation.on_behalf_of or None,
        reference=operation.accepted_reference or None,
    )


def in_seconds(seconds: float) -> datetime:
    return timezone.now() + timedelta(seconds=seconds)


def start(function: Callable[[], Any]) -> Future[Ending]:
    require_stored_text("A tool or hook is entered")
    release_connection()
    future: Future[Ending] = Future()

    def run() -> None:
        try:
            future.set_result(_ending_of(function))
        finally:
            connections.close_all()

    threading.Thread(target=run, name="tool", daemon=True).start()
    return future


def wait_for(future: Future[Ending], seconds: float) -> Ending:
    try:
        return future.result(max(seconds, 0))
    except TimeoutError:
        return TimedOut()


def call(function: Callable[[], Any], seconds: float, name: str = "") -> Ending:
    """Run the function and wait for it. One with a `name` is not called while too many of its earlier calls hang."""
    problem = hung.problem(name) if name else None
    if problem:
        return Crashed(problem)
    future = start(function)
    hung.watch(name, future, seconds)
    return wait_for(future, seconds)


def _ending_of(function: Callable[[], Any]) -> Ending:
    try:
        value = function()
        if inspect.isawaitable(value):
            value = asyncio.run(_awaited(value))
        return Returned(value)
    except ToolError as error:
        return Declined(error.code, shortened(error.message))
    except BaseException as error:  # sys.exit() in a tool is that tool's crash, too.
        return Crashed(shortened(traceback.format_exc()), under_way=may_be_on_its_way(error))


async def _awaited(value: Awaitable[Any]) -> Any:
    return await value
