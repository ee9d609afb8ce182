from typing import Any

from django.conf import settings
from django.core.management import CommandError

from console.management import base
from console.management.lifetime import allow_many_files, run_until_stopped
from loops.models.db import release_connection
from loops.runner import agent_registry
from loops.worker.process import Worker


class Command(base.Command):
    help = "Run a Celery worker with the sweeper, and no web server."

    def handle(self, **_: Any) -> None:
        if not settings.AGENTS:
            raise CommandError("Set COUNTERSIGN_AGENTS to your agents file.")
        base.warn_of_missing_keys(*agent_registry.agents().values())
        allow_many_files()
        base.migrate()
        agent_registry.record_rules()
        release_connection()
        worker = Worker()
        worker.start()
        self.stdout.write(f"Working for: {', '.join(agent_registry.agents())}")
        self.stdout.flush()
        run_until_stopped(worker)
