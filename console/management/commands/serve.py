from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import CommandError, CommandParser

from console import environment as env
from console.management import base
from console.management.lifetime import allow_many_files, run_until_stopped
from console.management.reloading import serve_reloading
from console.server.listening import WebServer
from loops.core.checks import is_loopback
from loops.models import Account
from loops.models.db import release_connection
from loops.runner import agent_registry
from loops.worker.process import Worker


class Command(base.Command):
    help = "Serve the console and the API, with a worker in the same process. Migrates first."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--demo", action="store_true", help="serve a small shop, with a database of its own")
        parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
        parser.add_argument("--port", type=base.port, default=8000, help="default: %(default)s")
        parser.add_argument("--no-worker", action="store_true", help="leave tasks to 'countersign worker'")
        parser.add_argument("--reload", action="store_true", help="restart when the agents' Python files change")

    def handle(self, *, demo: bool, host: str, port: int, no_worker: bool, reload: bool, **_: Any) -> None:
        if demo and not is_loopback(host):
            raise CommandError("The demo prints its password, so it binds to loopback only.")
        if reload:
            arguments = ["serve", f"--host={host}", f"--port={port}", *(["--no-worker"] if no_worker else [])]
            serve_reloading(_agents_folder(demo), arguments, self._say)
            return
        agents = agent_registry.agents().values()
        if not no_worker:
            base.warn_of_missing_keys(*agents)
        allow_many_files()
        self.check(tags=["outbox", "urls"])  # The latter loads the pages, so that no request waits for that.
        server, url = _listen(host, port)
        if not env.text("COUNTERSIGN_URL"):
            settings.PUBLIC_URL = url
        base.migrate()
        agent_registry.record_rules()
        lines = [f"Countersign is at {url}/"]
        if demo:
            from loops.demo import agents as demo_agents
            from loops.demo import provider
            from loops.demo.seed import prepare_demo

            demo_agents.desk.upstream = provider.start()
            lines += prepare_demo()
        lines += _first_steps()
        release_connection()
        worker = None if no_worker else Worker()
        if worker:
            worker.start()
        server.start()
        self._say("\n".join([*lines, "Ctrl-C stops it."]))
        run_until_stopped(worker, server)

    def _say(self, text: str) -> None:
        self.stdout.write(text)
        self.stdout.flush()


def _listen(host: str, port: int) -> tuple[WebServer, str]:
    address = f"[{host}]" if ":" in host else host
    settings.ALLOWED_HOSTS.append(address)
    try:
        server = WebServer(host, port)
    except (OSError, ValueError) as error:
        raise CommandError(f"Cannot listen on {address}:{port} ({error}). Try another --port.") from error
    # Browsers refuse passkeys on an IP address, so this machine goes by its name.
    reachable = "localhost" if host in ("127.0.0.1", "::1", "0.0.0.0", "::") else address
    return server, f"http://{reachable}:{server.port}"


def _agents_folder(demo: bool) -> Path:
    if demo or not settings.AGENTS:
        raise CommandError(
            "--reload watches your own agents. Write some with 'countersign init', and set COUNTERSIGN_AGENTS."
        )
    file = Path(settings.AGENTS).expanduser().resolve()
    if settings.AGENTS.endswith(".py") and not file.is_file():
        raise CommandError(f"{settings.AGENTS}: no such file")
    return file.parent if settings.AGENTS.endswith(".py") else Path.cwd()


def _first_steps() -> list[str]:
    steps = []
    if not Account.objects.exists():
        steps += ["There are no accounts yet. Make one with:"]
        steps += ["  countersign adduser NAME --role developer --role approver --role admin"]
    if not settings.AGENTS:
        steps += ["No agents are served. Write an agents file with 'countersign init', and set COUNTERSIGN_AGENTS."]
    return steps
