import argparse
from typing import Any

from django.core.management import CommandError, CommandParser
from django.core.management.commands import migrate

from console.management import base

# Going back drops tables and columns that the audit log vouches for; faking would leave out its triggers.
_REFUSED = ("app_label", "migration_name", "fake", "fake_initial", "prune")


class Command(migrate.Command):
    help = "Bring the database up to this release. Serving does that too."
    suppressed_base_arguments = base.Command.suppressed_base_arguments

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        for action in parser._actions:
            if action.dest not in ("help", "plan", "check_unapplied"):
                action.help = argparse.SUPPRESS

    def handle(self, *args: Any, **options: Any) -> None:
        if any(options[name] for name in _REFUSED):
            raise CommandError("migrate only goes forward, and all the way. To go back, restore a backup.")
        super().handle(*args, **options)
