import ipaddress
from typing import Any

from django.conf import settings
from django.core.management import CommandError, CommandParser
from django.core.wsgi import get_wsgi_application
from waitress.server import create_server

from console.management import base
from console.management.lifetime import run_until_stopped
from loops.jobs import Worker
from loops.models import Account
from loops.models.db import release_connection
from loops.runner import served

WEB_THREADS = 12


class Command(base.Command):
    help = "Serve the console and the API, with a worker in the same process. Migrates first."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--demo", action="store_true", help="serve a small shop, with a database of its own")
        parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
        parser.add_argument("--port", type=base.port, default=8000, help="default: %(default)s")
        parser.add_argument("--no-worker", action="store_true", help="leave tasks to 'countersign worker'")

    def handle(self, *, demo: bool, host: str, port: int, no_worker: bool, **_: Any) -> None:
        if demo and not _is_loopback(host):
            raise CommandError("The demo prints its password, so it binds to loopback only.")
        agents = served.agents().values()
        if not no_worker:
            base.require_keys(*agents)
        address = f"[{host}]" if ":" in host else host
        settings.ALLOWED_HOSTS.append(address)
        try:
            server: Any = create_server(get_wsgi_application(), host=host, port=port, threads=WEB_THREADS, ident="")
        except (OSError, ValueError) as error:
            raise CommandError(f"Cannot listen on {address}:{port} ({error}). Try another --port.") from error
        base.migrate()
        lines = [f"Countersign is at http://{address}:{getattr(server, 'effective_port', port)}/"]
        if demo:
            from loops.demo.seed import prepare_demo

            lines += prepare_demo()
        lines += _first_steps()
        release_connection()
        worker = None if no_worker else Worker()
        if worker:
            worker.start()
        self.stdout.write("\n".join([*lines, "Ctrl-C stops it."]))
        self.stdout.flush()
        run_until_stopped(server.run, worker)


def _first_steps() -> list[str]:
    steps = []
    if not Account.objects.exists():
        steps += ["There are no accounts yet. Make one with:"]
        steps += ["  countersign adduser NAME --role developer --role approver --role admin"]
    if not settings.AGENTS:
        steps += ["No agents are served. Write an agents file with 'countersign init', and set COUNTERSIGN_AGENTS."]
    return steps


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
