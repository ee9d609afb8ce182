from typing import Any

from django.core.management import CommandParser

from console.management import base
from loops.actions import accounts
from loops.models import SYSTEM


class Command(base.Command):
    help = "Print a new API token for an account. Only its hash is stored."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name", help="the account")
        parser.add_argument("--may-decide", action="store_true", help="let it approve, edit, reject and settle")

    def handle(self, *, name: str, may_decide: bool, **_: Any) -> None:
        base.migrate()
        self.stdout.write(accounts.issue_token(SYSTEM, accounts.find(name), may_decide=may_decide))
