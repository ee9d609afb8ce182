"""Running other projects' programs, and the workloads of ../shared/peers, with nothing sent off the machine."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress

import httpx

from tests.support.product import eventually, free_port
from tests.support.shared import SHARED

PEERS = SHARED / "peers"
_LOCAL = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
OFFLINE = {
    **{f"LITELLM_LOCAL_{name}": "True" for name in _LOCAL},
    "LITELLM_TELEMETRY_DISABLED": "true",
    "PHOENIX_TELEMETRY_ENABLED": "false",
    "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    "NO_PROXY": "127.0.0.1",
    "PYTHONDONTWRITEBYTECODE": "1",
}
_SIZES = ("page_count", "freelist_count", "page_size")


@contextmanager
def running(command, url, folder, **env):
    with (folder / "peers.log").open("ab") as log:
        options = {"env": os.environ | OFFLINE | env, "cwd": folder, "stdout": log, "stderr": log}
        process = subprocess.Popen(list(map(str, command)), start_new_session=True, **options)

    def answers():
        assert process.poll() is None, (folder / "peers.log").read_text()
        with suppress(httpx.TransportError):
            return httpx.get(url, trust_env=False)

    try:
        eventually(answers, 240)
        yield process
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def mock_model(folder):
    """The address of the model that the workloads expect."""
    if not PEERS.is_dir():
        sys.exit(f"This benchmark runs the workloads in {PEERS}, which is not there.")
    url = f"http://127.0.0.1:{(port := free_port())}/v1"
    with running([sys.executable, PEERS / "mock_server.py", "--port", port], url, folder):
        yield url


def workload(script, *arguments, python=sys.executable):
    command = [python, PEERS / script, *map(str, arguments)]
    return json.loads(subprocess.run(command, env=os.environ | OFFLINE, stdout=subprocess.PIPE, check=True).stdout)


def megabytes(file):
    """Of the pages in use."""
    with closing(sqlite3.connect(file)) as database:
        pages, free, size = (database.execute(f"PRAGMA {name}").fetchone()[0] for name in _SIZES)
    return (pages - free) * size / 1e6
