from typing import Any

from django.core.management.commands import flush

from loops.audit import triggers


class Command(flush.Command):
    """Django empties the database with this between tests, which the log's triggers would refuse."""

    def handle(self, **options: Any) -> None:
        with triggers.lifted():
            super().handle(**options)
