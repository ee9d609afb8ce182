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

from loops.runner import agent_registry
from loops.worker.process import Worker

if TYPE_CHECKING:
    from console.server.listening import WebServer

log = logging.getLogger(__name__)
CTRL_C_SECONDS = 3
REPLY_SECONDS = 300  # How long a deploy waits for the models' replies that the proxy is passing on.
# A thread that comes back from the database waits this long for a busy one. Python's default is longer, and would be
# paid after each of a decision's many statements.
_SWITCH_SECONDS = 0.001


def allow_many_files() -> None:
    """Every connection is an open file, and the usual soft limit is 1,024."""
    with suppress(ImportError, ValueError, OSError):  # Windows has no such limit.
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 10_240 if hard == resource.RLIM_INFINITY else hard  # macOS calls it infinite, and refuses more.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def run_until_stopped(worker: Worker | None, server: "WebServer | None" = None) -> NoReturn:
    """Wait for a signal, stop the server and the worker, and end the process.

    On SIGTERM the writes and proxied replies under way may finish. Ctrl-C gives them a few seconds, and a second signal
    kills.
    """
    received: list[int] = []
    sys.setswitchinterval(_SWITCH_SECONDS)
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
        server.stop(0 if signal.SIGINT in received else REPLY_SECONDS)
    if worker:
        timeouts = [tool.timeout for agent in agent_registry.agents().values() for tool in agent.tools.values()]
        is_ctrl_c = signal.SIGINT in received and "WATCHFILES_CHANGES" not in os.environ  # `--reload` sends it too.
        worker.drain(CTRL_C_SECONDS + (0 if is_ctrl_c else max(timeouts, default=0)))
    if server:
        server.join()
    logging.shutdown()
    sys.stdout.flush()
    os._exit(1 if not received or (worker and worker.failed) else 0)
