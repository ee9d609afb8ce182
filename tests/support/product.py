"""The installed program, run as its users run it."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx

from tests.support import database, preloaded
from tests.support.provider import Provider

PROGRAM = str(Path(sys.executable).with_name("countersign"))
_ONLY_FOR_TESTS = ("DJANGO_SETTINGS_MODULE", "DJANGO_ALLOW_ASYNC_UNSAFE", "DATABASE_URL")


def eventually(condition, seconds=60):
    """The condition's first true value. The limit is only there so that a broken test ends."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, f"still not so after {seconds} s"
        time.sleep(min(0.02 + waited / 20, 0.25))  # Asking costs the processor time that the program needs.
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Product:
    PASSWORD = preloaded.PASSWORD
    from_nothing = False  # Set it to have the program make its own database, as on a first start.

    def __init__(self, folder):
        self.folder, self.processes, self.port = folder, [], free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = {k: v for k, v in os.environ.items() if k not in _ONLY_FOR_TESTS}
        self.env.update(COUNTERSIGN_HOME=str(folder / "data"), COUNTERSIGN_URL=self.url, NO_PROXY="127.0.0.1")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def write_agents(self, source, provider=None):
        """The source finds the provider's address in os.environ["PROVIDER_URL"]."""
        (self.folder / "agents.py").write_text(source)
        self.env["COUNTERSIGN_AGENTS"] = str(self.folder / "agents.py")
        if provider:
            self.env.update(PROVIDER_URL=provider.url, DEEPSEEK_API_KEY=Provider.KEY)

    def command(self, *args, stdin=""):
        options = {"env": self.env, "cwd": self.folder, "capture_output": True, "text": True, "timeout": 180}
        return subprocess.run([PROGRAM, *map(str, args)], input=stdin, **options)

    def spawn(self, *args):
        return self._spawn(PROGRAM, *args)

    def spawn_python(self, source):
        """Run the source with the program's settings."""
        set_up = "import os, django; os.environ['DJANGO_SETTINGS_MODULE'] = 'console.settings'; django.setup()"
        return self._spawn(sys.executable, "-c", f"{set_up}\n{source}")

    def _spawn(self, *command):
        with (self.folder / "log").open("ab") as log:
            options = {"env": self.env, "cwd": self.folder, "stdout": log, "stderr": log, "start_new_session": True}
            self.processes.append(subprocess.Popen(list(map(str, command)), **options))
        return self.processes[-1]

    def serve(self, *flags):
        self._skip_migrating(demo="--demo" in flags)
        process = self.spawn("serve", "--port", self.port, *flags)

        def ready():
            assert process.poll() is None, self.log
            with suppress(httpx.TransportError):
                return client.get("/healthz").is_success

        with httpx.Client(base_url=self.url, trust_env=False) as client:
            eventually(ready)
        return process

    def kill(self):
        """SIGKILL all that was started."""
        while self.processes:
            process = self.processes.pop()
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def add_user(self, name, *roles, teams=(), groups=()):
        self._skip_migrating()
        flags = ["--role", *roles, *(["--team", *teams] if teams else []), *(f"--group={name}" for name in groups)]
        preloaded.run(["adduser", name, *flags, "--password-stdin"], env=self.env, cwd=self.folder, stdin=self.PASSWORD)

    def api(self, name):
        """An HTTP client for /api/v1, with a new token that may decide."""
        token = preloaded.run(["token", name, "--may-decide"], env=self.env, cwd=self.folder).strip()
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.Client(base_url=f"{self.url}/api/v1", headers=headers, trust_env=False, timeout=60)

    def _skip_migrating(self, demo=False):
        """Start from a migrated file, which saves seconds."""
        file = Path(self.env["COUNTERSIGN_HOME"], "demo" if demo else "", database.FILE_NAME)
        if not (self.from_nothing or self.env.get("DATABASE_URL") or file.exists()):
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            shutil.copy(database.sqlite_template(), file)

    @property
    def log(self):
        return (self.folder / "log").read_text()
