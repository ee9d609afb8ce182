import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from loops.mcp import Server
from tests.support.product import eventually, free_port


class Shop:
    """The real server, and our connection to it."""

    def __init__(self, folder, transport):
        self.folder, self.port, self.process = folder, free_port(), None
        self.command = [sys.executable, str(Path(__file__).with_name("shop_server.py")), str(folder)]
        (folder / "ledger").touch()
        self.over_http = transport == "http"
        self.start()
        if self.over_http:
            self.server = Server(f"http://127.0.0.1:{self.port}/mcp", headers={"Authorization": "Bearer hush"})
        else:
            self.server = Server(self.command, env={"SHOP_KEY": "hush"})
        self.about = self.server.read_tool("shop.about")

    def start(self):
        """Over stdio, the next call starts it."""
        if self.over_http:
            self.process = subprocess.Popen([*self.command, str(self.port)])
            eventually(self._listens)

    def kill(self, pid):
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: self.process.poll() if self.over_http else not psutil.pid_exists(pid))

    def stop(self):
        self.server.close()
        if self.process:
            self.process.kill()
            self.process.wait()

    @property
    def ledger(self):
        return [json.loads(line) for line in (self.folder / "ledger").read_text().splitlines()]

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.fixture(params=["stdio", "http"])
def shop(request, tmp_path, monkeypatch):
    for name in ("NO_PROXY", "no_proxy", "http_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_port()}")  # Nothing is there, and loopback never asks.
    monkeypatch.setenv("OPENAI_API_KEY", "sk-ours")
    shop = Shop(tmp_path, request.param)
    yield shop
    shop.stop()
