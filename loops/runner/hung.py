"""Count the calls of each tool that are still running after their timeout.

A thread cannot be stopped, so a tool that never returns keeps one for good. Past a limit, it is given no more.
"""

import threading
import time
from collections import defaultdict
from concurrent.futures import Future
from typing import Any

MAX_HUNG = 100  # For one tool, in one process.
_lock = threading.Lock()
_deadlines: dict[str, dict[Future[Any], float]] = defaultdict(dict)


def watch(tool: str, call: Future[Any], seconds: float) -> None:
    """The call counts as hung from `seconds` on, until it ends, even if nobody waits for it any longer."""

    def forget(_: Future[Any]) -> None:
        with _lock:
            del _deadlines[tool][call]

    with _lock:
        _deadlines[tool][call] = time.monotonic() + seconds
    call.add_done_callback(forget)


def tools() -> list[str]:
    """Return the names of the tools that must not be called now."""
    with _lock:
        names = list(_deadlines)
    return [name for name in names if problem(name)]


def problem(tool: str) -> str | None:
    """Say why the tool must not be called now, or return None if it may be."""
    now = time.monotonic()
    with _lock:
        count = sum(deadline <= now for deadline in _deadlines[tool].values())
    if count < MAX_HUNG:
        return None
    return f"{count} earlier calls of {tool} are past their timeout and still running, so it is not called for now."
