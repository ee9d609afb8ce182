from importlib import import_module

from django.apps import AppConfig


class AuditConfig(AppConfig):
    name = "loops.audit"

    def ready(self) -> None:
        import_module("loops.audit.sign_ins")
