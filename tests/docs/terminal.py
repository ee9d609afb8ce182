"""A reader's terminal, into which a page's shell commands are pasted."""

import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx

from tests.support.product import eventually

# The test types the password, and port 8000 may be taken.
_AS_A_READER = """
set -e
countersign() {
    case "$* " in
        *" --no-password "*) command countersign "$@" ;;
        "adduser "*) echo "$TEST_PASSWORD" | command countersign "$@" --password-stdin ;;
        "serve "*) command countersign "$@" --port "$TEST_PORT" ;;
        *) command countersign "$@" ;;
    esac
}
"""
_REMEMBER = (
    """python -c 'import json, os; json.dump([os.getcwd(), {**os.environ}], open(os.getenv("TEST_STATE"), "w"))'"""
)


class Terminal:
    """The folder and the variables carry over from one paste to the next."""

    def __init__(self, product):
        self.product, self.folder, self._state = product, product.folder, product.folder / "state"
        self.env = {name: value for name, value in product.env.items() if not name.endswith("_API_KEY")}
        self.env |= {"TEST_PASSWORD": product.PASSWORD, "TEST_PORT": str(product.port), "TEST_STATE": str(self._state)}
        self.env |= {"PATH": f"{Path(sys.executable).parent}:{self.env['PATH']}", "PYTHONUNBUFFERED": "1"}
        self.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"

    def run(self, commands):
        """Returns what they printed."""
        process, printed = self.start(f"{commands}\n{_REMEMBER}")
        assert process.wait(180) == 0, printed()
        folder, self.env = json.loads(self._state.read_text())
        self.folder = Path(folder)
        return printed()

    def start(self, commands):
        """Returns the process, and a function that gives what it has printed so far."""
        log = self.product.folder / f"output-{len(self.product.processes)}"
        with log.open("w") as output:
            options = {"env": self.env, "cwd": self.folder, "stdout": output, "stderr": output}
            process = subprocess.Popen(
                ["bash", "-c", _AS_A_READER + self._here(commands)], start_new_session=True, **options
            )
        self.product.processes.append(process)
        return process, log.read_text

    def serve(self, commands):
        process, printed = self.start(commands)

        def ready():
            assert process.poll() is None, printed()
            with suppress(httpx.TransportError):
                return httpx.get(f"{self.product.url}/healthz", trust_env=False).is_success

        eventually(ready)

    def save(self, name, text):
        (self.folder / name).write_text(self._here(text))

    def append(self, name, text):
        self.save(name, f"{(self.folder / name).read_text()}\n\n{text}")

    def replace(self, name, old, new):
        text = (self.folder / name).read_text()
        assert text.count(old) == 1
        self.save(name, text.replace(old, new))

    def _here(self, text):
        return text.replace("http://127.0.0.1:8000", self.product.url).replace(
            "http://localhost:8000", self.product.url
        )
