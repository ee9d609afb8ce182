"""The product with a PostgreSQL and a Redis of its own, and three accounts. Campaigns may use one in turn."""

import random
import socket
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path

import httpx

from tests.faults.forks import Forks
from tests.faults.pace import LEASE, STUCK_SECONDS, WRITE_TIMEOUT
from tests.faults.world import ALLOWANCE
from tests.support.database import ROOT
from tests.support.product import Product, eventually
from tests.support.provider import Provider
from tests.support.servers import Postgres, Redis

APPROVERS = ("first", "second", "third")


def _lasting_ports():
    """Free ports below those that the system hands out, so that no other test is given one while its server is down."""
    for port in random.SystemRandom().sample(range(20_000, 30_000), 100):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        yield port


class Installation(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder  # Where the processes run, and write their log.
        self._processes = []

    def __enter__(self):
        try:
            self._set_up()
        except BaseException:
            self.close()
            raise
        return self

    def _set_up(self):
        # The faults crash PostgreSQL and never cut the power, so it need not wait for the disk.
        postgres, redis = Postgres(durable=False), Redis()
        postgres.port, redis.port, self._port = islice(_lasting_ports(), 3)
        self.postgres, self.redis = self.enter_context(postgres), self.enter_context(redis)
        self.url, self.database_url = f"http://127.0.0.1:{self._port}", self.postgres.new_database()
        env = Product(self.folder).env
        self._database, self._home = self.database_url.rpartition("/")[2], Path(env["COUNTERSIGN_HOME"])
        self.env = env | {
            "COUNTERSIGN_URL": self.url,
            "DATABASE_URL": self.database_url,
            "REDIS_URL": self.redis.url,
            "COUNTERSIGN_AGENTS": str(Path(__file__).with_name("agents.py")),
            "COUNTERSIGN_LEASE_SECONDS": str(LEASE),
            "WRITE_TIMEOUT": str(WRITE_TIMEOUT),
            "ALLOWANCE": str(ALLOWANCE),
            "DEEPSEEK_API_KEY": Provider.KEY,
            "PROVIDER_URL": "http://127.0.0.1:1",  # Each campaign brings its own provider and bank.
            "BANK_URL": "http://127.0.0.1:1",
            "REMOVED_GUARDS": "",
        }
        self.secrets = self.postgres.password, self.redis.password, Provider.KEY
        self._forks = self.enter_context(Forks(self.env, ROOT))
        self.tokens = {name: self._add_approver(name) for name in APPROVERS}
        self.env["COUNTERSIGN_TOKEN"] = self._token("first", "--agent", "desk")
        self.take_snapshot("unused")

    def _add_approver(self, name):
        (password := self.folder / "password").write_text(Product.PASSWORD)
        self.output_of("adduser", name, "--role", "operator", "approver", "--password-stdin", stdin=password)
        return self._token(name, "--may-decide")

    def _token(self, *arguments):
        """The command may print a notice beside it."""
        [token] = [word for word in self.output_of("token", *arguments).split() if word.startswith("cs_")]
        return token

    def begin_anew(self, folder, **env):
        self.folder = folder
        self.env.update(env)
        self.go_back_to("unused")
        self.redis.flush()
        for note in self._home.glob("last-dispatch-*"):
            note.unlink()

    def api(self, name):
        headers = {"Authorization": f"Bearer {self.tokens[name]}"}
        return httpx.Client(base_url=f"{self.url}/api/v1", headers=headers, trust_env=False, timeout=60, verify=False)

    def start(self, module, *arguments, output="log", **options):
        process = self._forks.start(
            module, arguments, env=self.env, cwd=self.folder, output=self.folder / output, **options
        )
        self._processes.append(process)
        return process

    def start_server(self):
        server = self.start("countersign", "serve", "--port", self._port, "--no-worker")

        def is_ready():
            assert server.poll() is None, self.log[-5000:]
            with suppress(httpx.TransportError):
                return client.get("/healthz").is_success

        with httpx.Client(base_url=self.url, trust_env=False, verify=False) as client:
            eventually(is_ready, STUCK_SECONDS)
        return server

    def start_worker(self):
        return self.start("countersign", "worker")

    def kill_everything(self):
        while self._processes:
            self._processes.pop().kill()

    def command(self, *arguments, **options):
        """Run a command to its end, and return its exit status and its output."""
        (output := self.folder / "output").write_text("")
        return self.start("countersign", *arguments, output=output, **options).wait(), output.read_text()

    def output_of(self, *arguments, **options):
        status, output = self.command(*arguments, **options)
        assert status == 0, output
        return output

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def take_snapshot(self, name):
        """No server or worker may be running."""
        self.postgres.query(f"DROP DATABASE IF EXISTS {name}")
        eventually(lambda: not self.cut_connections(), STUCK_SECONDS)
        self.postgres.query(f"CREATE DATABASE {name} TEMPLATE {self._database}")

    def go_back_to(self, snapshot):
        """As a failover to a replica that lags would: the connections are cut, and the next ones reach the copy."""
        self.postgres.query(f"CREATE DATABASE replica TEMPLATE {snapshot}")
        self.postgres.query(f"ALTER DATABASE {self._database} ALLOW_CONNECTIONS false")
        eventually(lambda: not self.cut_connections(), STUCK_SECONDS)
        self.postgres.query(f"DROP DATABASE {self._database} WITH (FORCE)")
        self.postgres.query(f"ALTER DATABASE replica RENAME TO {self._database}")

    def cut_connections(self):
        """Return how many there were."""
        ours = f"pg_stat_activity WHERE datname = '{self._database}'"
        return len(self.postgres.query(f"SELECT pg_terminate_backend(pid) FROM {ours}"))
