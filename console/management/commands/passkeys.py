from typing import Any

from django.core.management import CommandParser

from console.management import base
from loops.actions import accounts, passkeys
from loops.models import SYSTEM


class Command(base.Command):
    help = "List an account's passkeys, or remove those that are lost. Only their owner can add one."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name", help="the account")
        parser.add_argument(
            "--remove", metavar="NUMBER", help="a passkey's number, or 'all'; this signs the account out"
        )

    def handle(self, *, name: str, remove: str | None, **_: Any) -> None:
        base.require_installation()
        base.migrate()
        account = accounts.find(name)
        if remove is not None:
            numbers = [str(each.pk) for each in account.passkeys.in_use()] if remove == "all" else [remove]
            for number in numbers:
                self.stdout.write(f"Removed {passkeys.remove(SYSTEM, account, number)}.")
        left = list(account.passkeys.in_use())
        for passkey in left:
            added = f"added {passkey.created_at:%Y-%m-%d} for {passkey.host}"
            self.stdout.write(f"{passkey}: {passkey.name or 'unnamed'}, {added}")
        if not left:
            self.stdout.write(f"{account} has no passkey.")
