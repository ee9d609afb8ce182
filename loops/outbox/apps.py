from importlib import import_module

from django.apps import AppConfig
from django.core import checks


class OutboxConfig(AppConfig):
    name = "loops.outbox"

    def ready(self) -> None:
        import_module("loops.outbox.events")
        checks.register(import_module("loops.outbox.checks").check_addresses, "outbox")
