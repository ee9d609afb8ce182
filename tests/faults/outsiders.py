"""Keep an outside agent running, as a container's restart policy would, and read its notes."""

import json
import signal
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path


class Outsiders:
    def __init__(self, product, token, seed, sessions):
        self.folder, self.sessions, self.released, self.exit_code = product.folder, sessions, 0, None
        self._command = [sys.executable, "-m", "tests.faults.caller", self.folder, str(seed), str(sessions)]
        self._env, self._over = product.env | {"COUNTERSIGN_TOKEN": token}, threading.Event()
        self._thread = threading.Thread(target=self._keep_running)

    def __enter__(self):
        (self.folder / "callers").touch()
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._over.set()
        self._thread.join()

    def release(self, share):
        """Let this share of the sessions begin."""
        while self.released < round(self.sessions * share):
            (self.folder / f"go {self.released}").touch()
            self.released += 1

    def calm(self):
        (self.folder / "calm").touch()

    @property
    def notes(self):
        return [json.loads(line) for line in (self.folder / "callers").read_text().splitlines()]

    @property
    def faults(self):
        return Counter(note["fault"] for note in self.notes if "fault" in note)

    def _keep_running(self):
        with (self.folder / "log").open("ab") as log:
            while self.exit_code is None and not self._over.is_set():
                with subprocess.Popen(
                    self._command, env=self._env, cwd=Path(__file__).parents[2], stderr=log
                ) as process:
                    while process.poll() is None:
                        if self._over.wait(0.1):
                            process.kill()
                self.exit_code = None if process.returncode == -signal.SIGKILL else process.returncode
