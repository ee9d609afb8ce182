"""How a long-running command stops."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import NoReturn

from loops.jobs import Worker
from loops.runner import agent_registry

CTRL_C_SECONDS = 3


def run_until_stopped(wait: Callable[[], object], worker: Worker | None) -> NoReturn:
    """On SIGTERM a write under way gets its whole timeout; on Ctrl-C, a few seconds. A second signal kills."""
    received: list[int] = []
    gc.freeze()  # What is loaded by now stays, and a collector that walks it all would stall a request.

    def stop(number: int, frame: FrameType | None) -> NoReturn:
        received.append(number)
        for each in (signal.SIGINT, signal.SIGTERM):
            signal.signal(each, signal.SIG_DFL)
        raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, stop)
        wait()
    if worker:
        timeouts = [tool.timeout for agent in agent_registry.agents().values() for tool in agent.tools.values()]
        worker.drain(CTRL_C_SECONDS + (max(timeouts, default=0) if signal.SIGTERM in received else 0))
    logging.shutdown()
    sys.stdout.flush()
    os._exit(1 if worker and worker.failed else 0)
