import socket
from typing import Any

from django.core.management import CommandError, CommandParser

from console.management import base
from console.pages.system.status import SystemStatus
from loops.models import WriteSwitch
from loops.runner import outages
from loops.runner.scheduling import broker


class Command(base.Command):
    help = "Show the workers, the queue and the limits. Exits 1 if there is no worker, no Redis or no disk space."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--this-host", action="store_true", help="exit 1 unless a worker is alive on this host")

    def handle(self, *, this_host: bool, **_: Any) -> None:
        base.require_installation()
        status = SystemStatus()
        lines = [
            f"Writes: {status.switch}",
            *([WriteSwitch.why_paused()] if status.switch.needs_restore else []),
            f"Tasks: {_counts(status.tasks)}",
            f"Operations: {_counts(status.operations)}",
            *(f"Worker {worker}: {', '.join(worker.agents)}" for worker in status.workers),
            *(f"Agent {q.agent}: {q.running} running, {q.due} due, the oldest {q.age:.0f} s" for q in status.queues),
            *(f"{limit.label}: {f'{limit.value:,}' if limit.value else 'no limit'}" for limit in status.limits),
            *(f"Warning: {warning}" for warning in status.warnings),
        ]
        self.stdout.write("\n".join(lines))
        if problem := outages.problem(try_a_write=True):
            raise CommandError(problem)
        if problem := broker.problem():
            raise CommandError(f"The Redis of REDIS_URL cannot be used: {problem}")
        prefix = f"{socket.gethostname()}:" if this_host else ""
        if not any(worker.name.startswith(prefix) for worker in status.workers):
            raise CommandError(f"No worker is alive{' on this host' if this_host else ''}.")


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items())
