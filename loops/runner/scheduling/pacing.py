"""Keep evals off the processor while live work wants it.

Threads share one interpreter, so a live round takes twice as long for each eval's step that runs beside it. Live work
comes in short bursts. Background work therefore waits between its steps until the burst is over."""

import threading
import time
from typing import Any

from django.db import transaction

from loops.core import urgency
from loops.core.transitions import Move

_QUIET_SECONDS = 0.05  # After a live step, the next is expected within this time.
_LONGEST_WAIT = 0.25  # So that on a server that is never quiet an eval is slow, and still ends.
_GAP_SECONDS = 0.004  # Those that waited go on one by one.
_ENTERING_SECONDS = 0.005  # From a dispatch until its tool is entered.
_waiters = threading.Lock()
_busy_until = 0.0


def note_live_work(**_: Any) -> None:
    global _busy_until
    _busy_until = time.monotonic() + _QUIET_SECONDS


def end_urgency_at_dispatch(move: Move | None, **_: Any) -> None:
    if move == Move.DISPATCH:
        transaction.on_commit(lambda: urgency.end(linger=_ENTERING_SECONDS))


def let_live_work_pass() -> None:
    """Make an eval's thread wait until the present burst of live work is over. Call it outside any transaction."""
    latest = time.monotonic() + _LONGEST_WAIT
    if time.monotonic() > _busy_until and not _waiters.locked():
        return
    with _waiters:
        while True:
            left = min(_busy_until, latest) - time.monotonic()
            if left <= 0:
                break
            time.sleep(left)
        time.sleep(_GAP_SECONDS)
