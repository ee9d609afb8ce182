from django.urls import path

from console.live.changes import changes
from console.pages.system import health, metrics, views

urlpatterns = [
    path("healthz", health.healthz, name="healthz"),
    path("changes/", changes, name="changes"),
    path("metrics", metrics.metrics, name="metrics"),
    path("system/", views.system, name="system"),
    path("system/pause/", views.set_switch, {"paused": True}, name="pause_writes"),
    path("system/resume/", views.set_switch, {"paused": False}, name="resume_writes"),
]
