from typing import Any

from django.core.management import CommandError, CommandParser

from console.management import base
from console.management.terminal import printable
from loops.providers import ScriptedModel, probe


class Command(base.Command):
    help = "Try an agent's model settings against its provider. Sends three small requests, and runs no tool."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("agent")

    def handle(self, *, agent: str, **_: Any) -> None:
        served = base.named_agent(agent)
        model = served.model
        if isinstance(model, ScriptedModel):
            raise CommandError(f"A script plays the model of {agent!r}, so there is no provider to probe.")
        self.stdout.write(f"{model.name} at {model.url}")
        findings = probe(model, [tool.spec for tool in served.tools.values()])
        for finding in findings:
            self.stdout.write(printable(f"{'ok' if finding.ok else 'FAILED':<8}{finding.tried}: {finding.detail}"))
            if finding.advice:
                self.stdout.write(f"{'':<8}{finding.advice}")
        if not all(finding.ok for finding in findings):
            raise SystemExit(1)
