from typing import Any

from django.core.management import CommandError, CommandParser

from console.management import base
from loops.audit import checkpoints, signing


class Command(base.Command):
    help = "Print a signed checkpoint of the audit log. Keep it where this server cannot change it."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--public-key", action="store_true", help="print the public key instead")

    def handle(self, *, public_key: bool, **_: Any) -> None:
        try:
            if public_key:
                self.stdout.write(signing.public_pem(checkpoints.signing_key().public_key()))
            else:
                base.migrate()
                self.stdout.write(checkpoints.signed(checkpoints.present_head()))
        except signing.Unverified as error:
            raise CommandError(str(error)) from None
