"""Pause a process's other work for a decision, and for the write that the decision releases.

A process's threads share one interpreter. Threads of their own keep a decision out of every queue, but it would still
share the processor with every busy thread. So other work stands still, between two of its steps, while urgent work is
under way. Such a pause is short, and is followed by as long a time with none, so a stream of decisions can slow the
rest down to half and no further.
"""

import threading
import time

LONGEST_PAUSE = 0.15  # Seconds.
_changed = threading.Condition()
_began = _ends = 0.0  # When the present pause, or else the last, began and ends.


def begin() -> None:
    """Start a pause for urgent work, or keep the present one going. It does nothing too soon after the last."""
    global _began, _ends
    with _changed:
        now = time.monotonic()
        last_pause = _ends - _began
        if now < _ends:
            _ends = _began + LONGEST_PAUSE
        elif now >= _ends + last_pause:
            _began, _ends = now, now + LONGEST_PAUSE


def end(linger: float = 0) -> None:
    """The urgent work is done. `linger` keeps the way clear for that many seconds more, for the step that follows."""
    global _ends
    with _changed:
        _ends = min(_ends, time.monotonic() + linger)
        _changed.notify_all()


def let_it_pass() -> None:
    """Stand still while urgent work is under way. Call it outside any transaction."""
    if time.monotonic() < _ends:
        with _changed:
            while time.monotonic() < _ends:
                _changed.wait(max(_ends - time.monotonic(), 0))
