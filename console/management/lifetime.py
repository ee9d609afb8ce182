"""How a long-running command starts and stops."""

import gc
import logging
import os
import signal
import sys
import time
from contextlib import suppress
from types import FrameType
from typing import TYPE_CHECKING, NoReturn

from loops.jobs import Worker
from loops.runner import agent_registry

if TYPE_CHECKING:
    from console.streams.server import WebServer

log = logging.getLogger(__name__)
CTRL_C_SECONDS = 3


def allow_many_files() -> None:
    """Every connection is an open file, and the usual soft limit is 1,024."""
    with suppress(ImportError, ValueError, OSError):  # Windows has no such limit.
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 10_240 if hard == resource.RLIM_INFINITY else hard  # macOS calls it infinite, and refuses more.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def run_until_stopped(worker: Worker | None, server: "WebServer | None" = None) -> NoReturn:
    """On SIGTERM a write under way gets its whole timeout; on Ctrl-C, a few seconds. A second signal kills."""
    received: list[int] = []
    gc.freeze()  # What is loaded by now stays, and a collector that walks it all would stall a request.

    def stop(number: int, frame: FrameType | None) -> None:
        received.append(number)
        for each in (signal.SIGINT, signal.SIGTERM):
            signal.signal(each, signal.SIG_DFL)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    while not received and (not server or server.is_alive):
        time.sleep(0.1)
    if not received:
        log.critical("the web server has ended, so this process stops")
    if server:
        server.stop()
    if worker:
        timeouts = [tool.timeout for agent in agent_registry.agents().values() for tool in agent.tools.values()]
        is_ctrl_c = signal.SIGINT in received and "WATCHFILES_CHANGES" not in os.environ  # `--reload` sends it too.
        worker.drain(CTRL_C_SECONDS + (0 if is_ctrl_c else max(timeouts, default=0)))
    if server:
        server.join()
    logging.shutdown()
    sys.stdout.flush()
    os._exit(1 if not received or (worker and worker.failed) else 0)
