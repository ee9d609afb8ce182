from django.apps import AppConfig


class InsightConfig(AppConfig):
    name = "loops.insight"
