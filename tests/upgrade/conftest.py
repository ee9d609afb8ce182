import io
import json
import shutil
import signal
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from functools import cache
from pathlib import Path

import httpx
import pytest

from tests.support.database import FILE_NAME, ROOT
from tests.support.product import Product
from tests.support.provider import answer, call, http_error, propose
from tests.support.receiver import SECRET, Receiver

RELEASES = {"0.1.0": "4fd3c21", "0.2.0": "9303432"}
HERE = Path(__file__).parent


def model(request):
    """To "Refund ORDER AMOUNT": look the order up, refund it, and answer."""
    messages = request["messages"]
    _, order, amount = next(message for message in messages if message["role"] == "user")["content"].split()
    results = sum(message["role"] == "tool" for message in messages)
    if results == 0:
        return propose(call("get_order", {"order": order}))
    if order == "no-balance":
        return http_error(402)
    if results > 1:
        return answer(f"That is all for {order}.")
    if order == "expired":
        return propose(call("reserve", {"order": order}))
    if order == "closed":
        return propose(call("close", {"order": order, "note": "A duplicate."}))
    return propose(call("refund", f'{{"order": "{order}", "amount": {amount}, "card": "4111-1111"}}'))


class Installation(Product):
    """On PostgreSQL if a server is given."""

    from_nothing = True

    def __init__(self, folder, provider, receiver, release, postgres, template="template1"):
        super().__init__(folder)
        self.provider, self.receiver, self.release, self.postgres = provider, receiver, release, postgres
        provider.reset()
        provider.fallback = model
        shutil.copy(HERE / "agents.py", folder / "first_agents.py")
        self.write_agents((HERE / ("agents.py" if release == "0.1.0" else "later_agents.py")).read_text(), provider)
        self.env.update(COUNTERSIGN_WEBHOOK_URLS=f"support={receiver.url}", COUNTERSIGN_WEBHOOK_SECRET=SECRET)
        if postgres:
            self.env["DATABASE_URL"] = postgres.new_database(template)

    def copy(self, folder):
        shutil.copytree(self.folder, folder, dirs_exist_ok=True)
        name = self.env.get("DATABASE_URL", "").rpartition("/")[2]
        return Installation(folder, self.provider, self.receiver, self.release, self.postgres, name)

    @property
    def notes(self):
        """What the release wrote down: tokens, a session, the tasks' ids by reference, and its API's answers."""
        return json.loads((self.folder / "notes.json").read_text())

    def old_api(self, name):
        """With a token that the release gave out."""
        headers = {"Authorization": f"Bearer {self.notes['tokens'][name]}"}
        return httpx.Client(base_url=f"{self.url}/api/v1", headers=headers, trust_env=False, timeout=60)

    def sql(self, statement):
        if self.postgres:
            return self.postgres.query(statement, self.env["DATABASE_URL"])
        with closing(sqlite3.connect(self.folder / "data" / FILE_NAME, isolation_level=None)) as connection:
            return connection.execute(statement).fetchall()


def check_out(commit, folder):
    """A release's source. It runs on today's libraries, without its web server."""
    command = ["git", "archive", commit, "console", "loops", "templates", "static"]
    if not shutil.which("git") or (archive := subprocess.run(command, cwd=ROOT, capture_output=True)).returncode:
        pytest.skip(f"there is no git history that holds {commit}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")


@pytest.fixture(scope="module")
def upgraded(running_provider, tmp_path_factory, request):
    """Gives what a release left in a database, after today's `migrate`. Each is made once, since that takes long."""

    @cache
    def source_of(release):
        check_out(RELEASES[release], folder := tmp_path_factory.mktemp("release"))
        return folder

    @cache
    def upgraded(release, database):
        postgres = request.getfixturevalue("postgres") if database == "postgresql" else None
        old = Installation(tmp_path_factory.mktemp("old"), running_provider, receiver, release, postgres)
        shutil.copy(ROOT / "tests/transcripts/samples/chat.json", old.folder / "transcript.json")
        env = old.env | {"PYTHONPATH": str(source_of(release)), "DJANGO_SETTINGS_MODULE": "console.settings"}
        env |= {"PASSWORD": old.PASSWORD, "COUNTERSIGN_LEASE_SECONDS": "5"}
        command = [sys.executable, HERE / "leave_data.py", release]
        done = subprocess.run(command, env=env, cwd=old.folder, capture_output=True, text=True, timeout=300)
        assert done.returncode == -signal.SIGKILL, done.stderr[-3000:]
        done = old.command("migrate")
        assert done.returncode == 0, done.stderr[-3000:]
        return old

    with Receiver() as receiver:
        yield upgraded


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.fixture(params=["sqlite", "postgresql"])
def old(request, release, upgraded, tmp_path):
    """Today's program, on its own copy of the release's data."""
    with upgraded(release, request.param).copy(tmp_path) as installation:
        yield installation
