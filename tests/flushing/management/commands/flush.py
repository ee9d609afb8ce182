from django.core.management.commands import flush

from tests.flushing.triggers import lifted


class Command(flush.Command):
    """Django empties the database with this between tests, which the log's triggers would refuse."""

    def handle(self, **options):
        with lifted():
            super().handle(**options)
