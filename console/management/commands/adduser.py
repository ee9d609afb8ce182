import getpass
import sys
from typing import Any

from django.core.management import CommandError, CommandParser

from console.management import base
from loops.actions import accounts
from loops.core.vocabulary import Role
from loops.models import SYSTEM


class Command(base.Command):
    help = "Create an account."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name")
        roles = [role.value for role in Role]
        parser.add_argument("--role", action="extend", nargs="+", required=True, choices=roles, help="may be repeated")
        parser.add_argument("--team", action="extend", nargs="+", default=[], help="may be repeated")
        parser.add_argument("--group", action="extend", nargs="+", default=[], help="for approvals; may be repeated")
        password = parser.add_mutually_exclusive_group()
        password.add_argument("--password-stdin", action="store_true", help="read the password from standard input")
        password.add_argument("--no-password", action="store_true", help="for a service, which uses only tokens")

    def handle(self, *, name: str, role: list[str], team: list[str], group: list[str], **options: Any) -> None:
        if options["no_password"]:
            password = None
        elif options["password_stdin"]:
            password = sys.stdin.readline().rstrip("\r\n")
        else:
            password = _ask_password()
        base.migrate()
        account = accounts.create(SYSTEM, name, password, role, team, group)
        self.stdout.write(f"Created {account}: {', '.join(account.roles)}.")


def _ask_password() -> str:
    if not sys.stdin.isatty():
        raise CommandError("There is no terminal to ask for a password. Use --password-stdin, or --no-password.")
    password = getpass.getpass("Password: ")
    if password != getpass.getpass("Password again: "):
        raise CommandError("The two passwords differ.")
    return password
