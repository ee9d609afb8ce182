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

# The API comes first, so that a gated call is not compared with every page's address.
urlpatterns = [path("api/v1/", api.urls), *(path("", include(f"console.pages.{area}.urls")) for area in _AREAS)]
