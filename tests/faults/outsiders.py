"""Keep the outside agents' process running, as a container's restart policy would, and read its notes."""

import json
import signal
import threading
from collections import Counter


class Outsiders:
    def __init__(self, installation, seed, sessions):
        self.folder, self.released, self.exit_code = installation.folder, 0, None
        self._start = lambda: installation.start("tests.faults.caller", seed, max(sessions, 1))
        self._open, self._over = set(), threading.Event()
        self._thread = threading.Thread(target=self._keep_running)

    def __enter__(self):
        (self.folder / "callers").touch()
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._over.set()
        self._thread.join()

    def release(self, story=""):
        """Let the next session begin, and return its number. With no `story`, the seed picks one."""
        number, draft = self.released, self.folder / "story"
        draft.write_text(story)
        draft.rename(self.folder / f"go {number}")
        self._open.add(number)
        self.released += 1
        return number

    def unfinished(self):
        self._open = {number for number in self._open if not (self.folder / f"done {number}").exists()}
        return {f"session {number}" for number in self._open}

    def is_away(self, number):
        return (self.folder / f"away {number}").exists()

    def call_back(self, number):
        (self.folder / f"away {number}").unlink(missing_ok=True)

    def storm(self):
        (self.folder / "storm").touch()

    def calm(self):
        """The process ends once its sessions have."""
        (self.folder / "calm").touch()

    @property
    def notes(self):
        return [json.loads(line) for line in (self.folder / "callers").read_text().split("\n")[:-1]]

    @property
    def faults(self):
        return Counter(note["fault"] for note in self.notes if "fault" in note)

    def _keep_running(self):
        process = self._start()
        while self.exit_code is None and not self._over.wait(0.25):
            if (status := process.poll()) == -signal.SIGKILL:
                process = self._start()
            else:
                self.exit_code = status
