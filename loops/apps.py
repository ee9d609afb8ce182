from django.apps import AppConfig


class LoopsConfig(AppConfig):
    name = "loops"

    def ready(self) -> None:
        from loops import indexing
        from loops.runner import pacing, signals

        signals.task_ended.connect(indexing.note_task)
        signals.call_added.connect(indexing.note_task)
        signals.operation_changed.connect(indexing.note_wait)
        signals.operation_changed.connect(pacing.note_live_work)
        signals.operation_changed.connect(pacing.end_urgency_at_dispatch)
