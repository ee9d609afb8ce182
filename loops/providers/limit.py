"""How long one request may go on."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


class Cancellation:
    """Like `threading.Event`, but setting it also wakes a thread that is blocked on a socket.

    So a request can sleep for as long as its provider is silent, and need not keep looking.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._is_set = False
        self._wakers: list[Callable[[], None]] = []

    def is_set(self) -> bool:
        return self._is_set

    def set(self) -> None:
        with self._lock:
            self._is_set = True
            for wake in self._wakers:
                wake()

    @contextmanager
    def waking(self, wake: Callable[[], None]) -> Iterator[None]:
        """Call `wake` if the request is cancelled during the block. It is never called after the block."""
        with self._lock:
            self._wakers.append(wake)
        try:
            yield
        finally:
            with self._lock:
                self._wakers.remove(wake)


class Interrupted(Exception):
    """The request was cancelled, or its time ran out."""


@dataclass
class Limit:
    """The time that a request has, and the means to cancel it. Whatever waits for the request asks `next_wait`."""

    seconds: float
    cancelled: Cancellation
    # This is called before each wait. It may return the seconds after which it wants to be called again.
    meanwhile: Callable[[], float | None]
    sent: bool = False  # Once a byte has been sent, the provider may be at work whether we wait for it or not.

    def __post_init__(self) -> None:
        self._deadline = time.monotonic() + self.seconds

    def next_wait(self) -> float:
        """Return the most seconds to block for. Raise Interrupted if the request is cancelled or its time is up."""
        again = self.meanwhile()
        left = self._deadline - time.monotonic()
        if self.cancelled.is_set():
            raise Interrupted("The request was cancelled.")
        if left <= 0:
            raise Interrupted(f"The provider did not finish its reply within {round(self.seconds, 1):g} seconds.")
        return min(left, again or left)
