"""Start processes as forks of one that has the product's code loaded, and has done nothing else.

A campaign starts hundreds, and loading the code would be most of its cost. Each fork runs a module as `python -m`
would, and leads a process group of its own.
"""

import gc
import json
import os
import runpy
import signal
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from importlib import import_module

from tests.support.product import eventually

_MODULES = """console.cli console.urls console.management.commands.serve console.management.commands.worker
    console.external.mcp_server celery.worker.consumer celery.concurrency.thread kombu.transport.redis loops.client"""


class Forks:
    def __init__(self, env, cwd):
        """The product's settings are read once, from this `env`."""
        env = env | {"DJANGO_SETTINGS_MODULE": "console.settings"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, "-m", __name__]
        self._parent = subprocess.Popen(command, env=env, cwd=cwd, start_new_session=True, **pipes)
        self._turn = threading.Lock()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._parent.communicate()

    def start(self, module, arguments, *, env, cwd, output, stdin=os.devnull):
        return Fork(self, self.ask("start", module, list(map(str, arguments)), env, str(cwd), str(output), str(stdin)))

    def ask(self, *request):
        with self._turn:
            print(json.dumps(request), file=self._parent.stdin, flush=True)
            return json.loads(self._parent.stdout.readline())


class Fork:
    def __init__(self, forks, pid):
        self._forks, self.pid, self.returncode = forks, pid, None

    def poll(self):
        if self.returncode is None:
            self.returncode = self._forks.ask("poll", self.pid)
        return self.returncode

    def wait(self):
        eventually(lambda: self.poll() is not None, 3600)  # To verify a long campaign's log takes its time.
        return self.returncode

    def send_signal(self, number):
        """It reaches the fork's children too, as it would in a container."""
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)
        self.wait()


def _load_the_product():
    import django
    from django.db.migrations.loader import MigrationLoader

    django.setup()
    for name in _MODULES.split():
        import_module(name)
    MigrationLoader(None)
    gc.freeze()
    assert threading.active_count() == 1, "a fork would lack the threads that loading has started"


def _be_the_fork(module, arguments, env, cwd, output, stdin):
    status = 0
    try:
        os.setpgid(0, 0)
        written = os.open(output, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        for source, number in ((os.open(stdin, os.O_RDONLY), 0), (written, 1), (written, 2)):
            os.dup2(source, number)
        os.environ.update(env)
        os.chdir(cwd)
        sys.argv[1:] = arguments
        if module == "countersign":
            import_module("console.cli").main()
        else:
            runpy.run_module(module, run_name="__main__")
    except SystemExit as error:
        status = 1 if error.code else 0
    except BaseException:
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _serve_requests():
    """When the campaign ends, however it ends, the requests do too, and every fork is killed."""
    statuses = {}  # By process id. None while it runs.
    try:
        for line in os.fdopen(os.dup(0)):
            kind, *details = json.loads(line)
            if kind == "start":
                pid = os.fork() or _be_the_fork(*details)
                os.setpgid(pid, pid)
                statuses[pid] = None
                print(pid, flush=True)
                continue
            [pid] = details
            if statuses[pid] is None and (ended := os.waitpid(pid, os.WNOHANG))[0]:
                statuses[pid] = os.waitstatus_to_exitcode(ended[1])
            print(json.dumps(statuses[pid]), flush=True)
    finally:
        for pid in [pid for pid, status in statuses.items() if status is None]:
            os.killpg(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


if __name__ == "__main__":
    _load_the_product()
    _serve_requests()
