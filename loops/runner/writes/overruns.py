"""Writes whose tools have passed their timeout in this process, and have still not returned.

A thread cannot be stopped, so such a tool may yet take effect. For as long as this process lives it says so on the
operation, and nobody is told that the write is no longer on its way.
"""

from concurrent.futures import Future
from datetime import datetime
from typing import Any

from loops.models import Operation
from loops.models.db import writing
from loops.runner.invoke import in_seconds

RENEW_SECONDS = 3
_running: dict[str, Future[Any]] = {}


def watch(operation_id: str, tool: Future[Any]) -> datetime:
    """Returns the operation's first `running_until`."""
    _running[operation_id] = tool
    tool.add_done_callback(lambda _: _running.pop(operation_id, None))
    return _known_until()


def renew() -> None:
    if running := list(_running):
        with writing():
            Operation.objects.filter(pk__in=running, running_until__isnull=False).update(running_until=_known_until())


def _known_until() -> datetime:
    return in_seconds(4 * RENEW_SECONDS)
