"""`serve --reload`: the server is a child process, which is replaced whenever the agents' code changes."""

import logging
import os
import shlex
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

from django.conf import settings

from console import cli

_PATIENCE_SECONDS = 86_400  # The server itself knows how long a write under way may take.


def serve_reloading(folder: Path, arguments: list[str], say: Callable[[str], None]) -> None:
    from watchfiles import Change, PythonFilter, run_process

    def announce(changes: set[tuple[Change, str]]) -> None:
        changed = sorted(Path(path) for _, path in changes)
        say(f"{changed[0].name} changed. Restarting, once any write under way has ended.")
        for path in changed:  # Python would take a second edit within one second, of the same size, for no edit.
            with suppress(OSError):
                Path(cache_from_source(path)).unlink()

    is_python = PythonFilter()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell starts its background jobs with it ignored.
    logging.getLogger("watchfiles").setLevel(logging.ERROR)
    say(f"Watching the Python files in {folder}")
    with suppress(KeyboardInterrupt):
        run_process(
            folder,
            target=shlex.join([sys.executable, "-P", "-m", __name__, *arguments]),
            target_type="command",
            callback=announce,
            watch_filter=lambda change, path: is_python(change, path) and not _is_test(Path(path)),
            sigint_timeout=_PATIENCE_SECONDS,
            ignore_permission_denied=True,
        )


def _is_test(path: Path) -> bool:
    """Whether pytest would take this file for a test. The agents file never counts as one, whatever its name."""
    named_so = path.match("test_*.py") or path.name == "conftest.py"
    return named_so and path.stem != Path(settings.AGENTS).stem


def _stop_with(reloader: int) -> None:
    while os.getppid() == reloader:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)


def _serve() -> None:
    os.setsid()  # So that Ctrl-C reaches it once, through the reloader. Twice would kill it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=_stop_with, args=[os.getppid()], name="reloader", daemon=True).start()
    try:
        cli.main()
    except SystemExit as ending:
        if ending.code != 130:
            print("Nothing is being served. Mend that and save, and it starts again.", flush=True)
        raise


if __name__ == "__main__":
    _serve()
