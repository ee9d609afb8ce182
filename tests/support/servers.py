"""Real PostgreSQL and Redis servers, each private: a temporary folder and a free loopback port."""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest
import redis

from tests.support.product import eventually, free_port


def program(name):
    """Debian keeps PostgreSQL's programs off PATH."""
    newest_first = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name))
    if found := shutil.which(name, path=os.pathsep.join([*map(str, newest_first), os.environ["PATH"]])):
        return found
    pytest.skip(f"{name} is not installed")


class Server:
    STOP = signal.SIGTERM

    def __init__(self):
        self.port, self.password, self.process = free_port(), secrets.token_hex(12), None
        nobody = pwd.getpwnam("nobody") if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        self._owner = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []} if nobody else {}

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="countersign-server-"))
        try:
            if self._owner:
                os.chown(self.folder, self._owner["user"], self._owner["group"])
            self._prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        with (self.folder / "log").open("ab") as log:
            options = {"cwd": self.folder, "stdout": log, "stderr": log, "start_new_session": True}
            self.process = subprocess.Popen(list(map(str, self._command())), **options, **self._owner)

        def ready():
            assert self.process.poll() is None, (self.folder / "log").read_text()
            return self._answers()

        eventually(ready)

    def stop(self):
        """As in a crash: nothing is saved on the way out, and no client is told."""
        if self.process and self.process.poll() is None:
            self.process.send_signal(self.STOP)
            self.process.wait()

    def restart(self):
        self.stop()
        self.start()

    def _prepare(self):
        pass


class Postgres(Server):
    STOP = signal.SIGQUIT

    def __init__(self, durable=True):
        """Unless it is durable, it outlives its own crash but not a power cut, and is quicker."""
        super().__init__()
        self._flags = [] if durable else ["-c", "fsync=off"]

    def url(self, database="postgres"):
        return f"postgresql://countersign:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self, template="template1"):
        """The URL of an empty database, or of a copy of the one named."""
        name = f"db_{secrets.token_hex(6)}"
        self.query(f"CREATE DATABASE {name} TEMPLATE {template}")
        return self.url(name)

    def query(self, sql, url=None):
        with psycopg.connect(url or self.url(), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def _prepare(self):
        (self.folder / "password").write_text(self.password)
        (self.folder / "password").chmod(0o644)
        flags = ["--username=countersign", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-sync"]
        command = [program("initdb"), "--pgdata=data", "--no-locale", *flags]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **self._owner)
        assert done.returncode == 0, done.stderr

    def _command(self):
        return [program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", "", *self._flags]

    def _answers(self):
        with suppress(psycopg.OperationalError):
            return self.query("SELECT 1")


class Redis(Server):
    STOP = signal.SIGKILL

    @property
    def url(self):
        return f"redis://:{self.password}@127.0.0.1:{self.port}/0"

    def command(self, *words):
        with redis.Redis.from_url(self.url) as client:
            return client.execute_command(*words)

    def flush(self):
        self.command("FLUSHALL")

    def _command(self):
        options = ["--bind", "127.0.0.1", "--port", self.port, "--requirepass", self.password, "--save", ""]
        return [program("redis-server"), *options]

    def _answers(self):
        with suppress(redis.ConnectionError):
            return self.command("PING")


@pytest.fixture(scope="session")
def postgres():
    """Shared: take a `new_database`, and leave the server running."""
    with Postgres(durable=False) as server:
        yield server


@pytest.fixture
def redis_server():
    with Redis() as server:
        yield server


@pytest.fixture
def deployed(postgres, redis_server, product):
    """`product`, on an empty PostgreSQL database and a Redis of its own."""
    product.env.update(DATABASE_URL=postgres.new_database(), REDIS_URL=redis_server.url)
    return product
