from django.apps import AppConfig


class InsightConfig(AppConfig):
    name = "loops.insight"

    def ready(self) -> None:
        from loops.insight import upkeep
        from loops.runner import signals

        signals.task_ended.connect(upkeep.note_end)
        signals.operation_changed.connect(upkeep.note_wait)
