import argparse
from datetime import timedelta
from typing import Any

from django.core.management import CommandError, CommandParser
from django.utils import timezone

from console.management import base
from loops.actions import accounts
from loops.models import SYSTEM

_NEVER = "never"
_MOST_DAYS = 36_500


class Command(base.Command):
    help = "Print a new API token for an account. Only its hash is stored."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name", help="the account")
        parser.add_argument("--may-decide", action="store_true", help="let it approve, edit, reject and settle")
        parser.add_argument("--agent", help="let it reach this external agent's routes, and nothing else")
        default = f"{accounts.DECIDING_TOKEN_LASTS.days} if it may decide, and otherwise never"
        parser.add_argument("--days", type=_days, help=f"days until it expires, or '{_NEVER}'; default: {default}")

    def handle(self, *, name: str, may_decide: bool, agent: str | None, days: str | None, **_: Any) -> None:
        if agent == "":  # As from a shell variable that is not set. A token for everything is not what was meant.
            raise CommandError("--agent needs the name of an agent.")
        base.require_installation()
        base.migrate()
        secret = accounts.issue_token(
            SYSTEM,
            accounts.find(name),
            may_decide=may_decide,
            agent=agent or "",
            expires_at=timezone.now() + timedelta(days=int(days)) if days and days != _NEVER else None,
            never_expires=days == _NEVER,
        )
        self.stdout.write(secret)
        if may_decide and days is None and self.stderr.isatty():  # A script must get the secret alone.
            self.stderr.write(f"It expires in {accounts.DECIDING_TOKEN_LASTS.days} days. --days changes that.", str)


def _days(text: str) -> str:
    if text != _NEVER and not (text.isdecimal() and 1 <= int(text) <= _MOST_DAYS):
        raise argparse.ArgumentTypeError(f"{text!r} is neither '{_NEVER}' nor a number from 1 to {_MOST_DAYS:,}")
    return text
