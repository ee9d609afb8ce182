from django.apps import AppConfig


class LoopsConfig(AppConfig):
    name = "loops"

    def ready(self) -> None:
        from loops.insight import indexer
        from loops.insight.stats import waits
        from loops.runner import signals
        from loops.runner.scheduling import pacing

        signals.task_ended.connect(indexer.note_task)
        signals.call_added.connect(indexer.note_task)
        signals.operation_changed.connect(indexer.note_wait)
        signals.operation_changed.connect(waits.note_move)
        signals.operation_changed.connect(pacing.note_live_work)
        signals.operation_changed.connect(pacing.end_urgency_at_dispatch)
