"""A real PgBouncer in transaction mode, which gives each transaction another of its sessions."""

import os
import shutil
from contextlib import suppress

import psycopg

from tests.support.servers import Server, program


class PgBouncer(Server):
    def __init__(self, postgres):
        super().__init__()
        self.postgres = postgres

    def in_front_of(self, url):
        return url.replace(f":{self.postgres.port}/", f":{self.port}/")

    def _prepare(self):
        (self.folder / "users").write_text(f'"countersign" "{self.postgres.password}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\n"
            "pool_mode = transaction\ndefault_pool_size = 4\nserver_round_robin = 1\n"
        )

    def _command(self):
        in_sbin = shutil.which("pgbouncer", path=os.pathsep.join(["/usr/sbin", "/usr/local/sbin"]))
        return [in_sbin or program("pgbouncer"), "pgbouncer.ini"]

    def _answers(self):
        with suppress(psycopg.OperationalError):
            return self.postgres.query("SELECT 1", self.in_front_of(self.postgres.url()))
