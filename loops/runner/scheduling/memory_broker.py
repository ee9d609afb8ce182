"""Kombu's broker in memory, with a consumer that a new message wakes.

Kombu's own consumer looks at its queues at intervals. That delays every gated call and every approved write by half an
interval, and keeps an idle process busy.
"""

import threading
import time
from queue import Empty
from typing import Any

from kombu.transport import memory

_LOOK_SECONDS = 0.1  # Nothing wakes a consumer that had taken all it may, and has room again.
_arrived = threading.Event()


class Channel(memory.Channel):
    def _put(self, queue: str, message: Any, **options: Any) -> None:
        super()._put(queue, message, **options)
        _arrived.set()


class Transport(memory.Transport):
    Channel = Channel

    def drain_events(self, connection: Any, timeout: float | None = None, **_: Any) -> None:
        """Deliver one message, or raise TimeoutError."""
        began = time.monotonic()
        channels: Any = self.cycle
        while True:
            _arrived.clear()
            try:
                channels.get(self._deliver, timeout=timeout)
                return
            except Empty:
                if timeout is not None and time.monotonic() - began >= timeout:
                    raise TimeoutError from None
                _arrived.wait(_LOOK_SECONDS)
