"""Say on an operation that its tool is still running in this process, after its outcome was called unknown.

That happens when a tool passes its timeout, or when its worker stalls and loses the task. A thread cannot be stopped,
so the tool may yet take effect, and for as long as this process says so, nobody may conclude that it did not happen.
"""

from concurrent.futures import Future
from typing import Any

from loops.core.vocabulary import State
from loops.models import Operation
from loops.models.db import writing
from loops.runner.invoke import in_seconds
from loops.runner.scheduling import versions

RENEW_SECONDS = 3
_running: set[str] = set()


def watch(operation_id: str, tool: Future[Any]) -> None:
    """Call it as the tool is entered."""
    _running.add(operation_id)
    tool.add_done_callback(lambda _: _running.discard(operation_id))


def still_running() -> dict[str, Any]:
    """The columns that say so. They lapse unless they are renewed, as when this process is restarted."""
    return {"running_until": in_seconds(4 * RENEW_SECONDS), "running_on": versions.worker_name()}


def renew() -> None:
    if not _running:
        return
    given_up_on = Operation.objects.filter(pk__in=_running.copy(), tool_ended=False).exclude(state=State.DISPATCHED)
    if given_up_on.exists():
        with writing():
            given_up_on.filter(pk__in=_running.copy()).update(**still_running())
