from typing import Any

from django.core.management import CommandError, CommandParser

from console.management import base
from loops.actions import accounts
from loops.models import SYSTEM


class Command(base.Command):
    help = "Print a new API token for an account. Only its hash is stored."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name", help="the account")
        parser.add_argument("--may-decide", action="store_true", help="let it approve, edit, reject and settle")
        parser.add_argument("--agent", help="let it reach this external agent's routes, and nothing else")

    def handle(self, *, name: str, may_decide: bool, agent: str | None, **_: Any) -> None:
        if agent == "":  # As from a shell variable that is not set. A token for everything is not what was meant.
            raise CommandError("--agent needs the name of an agent.")
        base.require_installation()
        base.migrate()
        self.stdout.write(accounts.issue_token(SYSTEM, accounts.find(name), may_decide=may_decide, agent=agent or ""))
