"""Long work in short transactions, with rests in which the rest of the installation can write."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection

from loops.core import urgency
from loops.models.db import writing

BATCH_SECONDS = 0.03
_REST = 2  # After a batch, SQLite's write lock is left free for this many times as long as it was held.


class Pace:
    """Says how much work the next batch may take on, judging by how long the last one took.

    `size` is in the caller's own units. It never falls below `least`, or a busy machine would make no headway.
    """

    def __init__(self, least: int) -> None:
        self.size = self._least = least
        self._rest_seconds = 0.0

    @contextmanager
    def batch(self, *, durable: bool = False) -> Iterator[None]:
        """A transaction for at most `size` units of work."""
        if connection.vendor == "sqlite":
            time.sleep(self._rest_seconds)
        self._rest_seconds = 0
        urgency.let_it_pass()
        with writing(durable=durable):
            began = time.perf_counter()
            yield
        seconds = time.perf_counter() - began
        self._rest_seconds = _REST * seconds
        fitting = int(self.size * BATCH_SECONDS / seconds)
        self.size = max(self._least, min(fitting, 2 * self.size))
