"""The campaign's times. A slow machine must give the same verdict as a fast one, only later.

So nothing is judged by the clock. The campaign waits for the product, and gives up only on work that stands still.
"""

import time

LEASE = WRITE_TIMEOUT = 3
OUTAGE = 25  # Longer than a lease, a tool's timeout, and the wait for a connection.
BACKLOG = 12  # No more work is started, and no more faults strike, while more conversations than this are unfinished.
STUCK_SECONDS = 240  # Work that has not moved at all for this long is stuck, and not merely slow.


class Stuck(Exception):
    """Work has stopped moving. That is a violation, and the campaign goes straight on to its verdict."""


def wait_for_work(outstanding, *, down_to=0, stuck_seconds=STUCK_SECONDS):
    """Wait until `outstanding()` gives a set of at most `down_to` things, for as long as some of them get done."""
    before, last_moved = set(), time.monotonic()
    while len(now := outstanding()) > down_to:
        if before - now:
            last_moved = time.monotonic()
        waited = time.monotonic() - last_moved
        if waited > stuck_seconds:
            raise Stuck(f"stuck for {waited:.0f} s: {', '.join(sorted(map(str, now)))}")
        before = now
        time.sleep(min(0.1 + waited / 10, 1))
