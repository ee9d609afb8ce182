from django.apps import AppConfig


class EvalsConfig(AppConfig):
    name = "loops.evals"

    def ready(self) -> None:
        from loops.evals import spending
        from loops.runner import signals

        signals.eval_asking.connect(spending.stop_if_over)
