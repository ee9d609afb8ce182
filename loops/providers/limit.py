"""How long one request may go on."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

_GLANCE_SECONDS = 0.2


class Interrupted(Exception):
    """The request was cancelled, or its time ran out."""


@dataclass
class Limit:
    seconds: float
    cancelled: threading.Event
    meanwhile: Callable[[], float | None]  # It may return the seconds after which it wants to be called again.
    sent: bool = False  # From here on the provider may be at work, whether we wait for it or not.

    def __post_init__(self) -> None:
        self._deadline = time.monotonic() + self.seconds

    def next_wait(self) -> float:
        """How long to block before asking again. Raises Interrupted once waiting is pointless."""
        again = self.meanwhile()
        left = self._deadline - time.monotonic()
        if self.cancelled.is_set():
            raise Interrupted("The request was cancelled.")
        if left <= 0:
            raise Interrupted(f"The provider did not finish its reply within {round(self.seconds, 1):g} seconds.")
        return min(left, again or _GLANCE_SECONDS)
