"""`serve --reload`: the server is a child process, which is replaced whenever the agents' code changes."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path
from types import FrameType

from django.conf import settings

from console import cli


class Reloader:
    def __init__(self, arguments: list[str], say: Callable[[str], None]) -> None:
        self._command = [sys.executable, "-P", "-m", __name__, *arguments]
        self._say = say
        self._server: subprocess.Popen[bytes] | None = None
        self._stopping = threading.Event()

    def run(self, folder: Path) -> None:
        from watchfiles import PythonFilter, watch

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._pass_on)
        self._say(f"Watching the Python files in {folder}")
        is_python = PythonFilter()
        # The first start waits for the first quiet tick, when the watch is in place, so that no edit is missed.
        is_wanted = True
        for changes in watch(
            folder,
            watch_filter=lambda change, path: is_python(change, path) and not _is_test(Path(path)),
            stop_event=self._stopping,
            rust_timeout=100,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        ):
            if changes:
                self._replace(sorted({Path(path) for _, path in changes}))
            if (changes or is_wanted) and not self._stopping.is_set():
                # In a session of its own, Ctrl-C reaches it once, through us. Twice would kill it.
                self._server = subprocess.Popen(self._command, stdin=subprocess.PIPE, start_new_session=True)
                is_wanted = False
            elif self._server and self._server.poll() is not None and not self._stopping.is_set():
                self._server = None
                self._say("Nothing is being served. Mend that and save, and it starts again.")
        if self._server:
            self._server.wait()

    def _replace(self, changed: list[Path]) -> None:
        self._say(f"{changed[0].name} changed. Restarting, once any write under way has ended.")
        if self._server:
            self._server.terminate()
            self._server.wait()
        for path in changed:  # Python would take a second edit within one second, of the same size, for no edit.
            with suppress(OSError):
                Path(cache_from_source(path)).unlink()

    def _pass_on(self, number: int, frame: FrameType | None) -> None:
        self._stopping.set()
        if self._server:
            self._server.send_signal(number)


def _is_test(path: Path) -> bool:
    """By pytest's names. The agents file itself may have one."""
    named_so = path.match("test_*.py") or path.name == "conftest.py"
    return named_so and path.stem != Path(settings.AGENTS).stem


def _stop_with_the_reloader() -> None:
    os.read(sys.stdin.fileno(), 1)  # Nothing is ever written, so this returns when the reloader is gone.
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_stop_with_the_reloader, name="reloader", daemon=True).start()
    cli.main()
