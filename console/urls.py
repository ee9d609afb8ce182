from django.urls import include, path

from console.api import api

_AREAS = (
    "sign_in",
    "tasks",
    "approvals",
    "agents",
    "debug",
    "audit",
    "accounts",
    "system",
    "deliveries",
    "sso",
    "reference",
)

urlpatterns = [*(path("", include(f"console.pages.{area}.urls")) for area in _AREAS), path("api/v1/", api.urls)]
