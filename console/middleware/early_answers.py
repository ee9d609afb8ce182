"""What is answered before any view: health and metrics, a request that is too large, and a lost database."""

import logging
from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse, JsonResponse

from console.pages.system.health import healthz
from console.pages.system.metrics import metrics
from loops.actions.errors import Busy, Refusal
from loops.models import Right
from loops.models.db import CONNECTION_LOST, cause_of, write_failed

log = logging.getLogger(__name__)
# The routes that take a file larger than any other request, and who may send one.
IMPORT_PATHS = {"/import/": Right.DEBUG, "/api/v1/imports": Right.DEBUG, "/audit/statement/": Right.AUDIT}


class EarlyAnswers:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        # A load balancer or a scraper asks by address, or by a container's name. Those are no allowed hosts.
        if request.path == "/healthz":
            return healthz(request)
        if request.path == "/metrics" and settings.METRICS_TOKEN:
            try:
                return metrics(request)
            except CONNECTION_LOST as error:
                return database_lost(request.path, error)
        return self.get_response(request)

    def process_view(self, request: HttpRequest, *_: Any) -> HttpResponse | None:
        """Refuse a body that is too large. Our own server has done so already, but Django may be run by another."""
        length = request.headers.get("Content-Length", "")
        return too_large(request.path, int(length)) if length.isdecimal() else None

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        return database_lost(request.path, error) if isinstance(error, CONNECTION_LOST) else None


def database_lost(path: str, error: Exception) -> HttpResponse:
    write_failed.set()  # Django itself writes too, such as a session.
    log.error("a request failed. %s", cause_of(error), exc_info=error)
    response = refusal(path, 503, f"{cause_of(error)} Look again shortly to see what was saved.")
    response["Retry-After"] = "5"
    return response


def too_large(path: str, length: int, *, so_far: bool = False) -> HttpResponse | None:
    """A 413 response if the length is past the route's limit. With `so_far`, more of the body is still to come.

    Django's own limit will not do: it leaves uploaded files out, and answers 400.
    """
    limit = settings.IMPORT_REQUEST_BYTES if path in IMPORT_PATHS else settings.REQUEST_BYTES
    if length <= limit:
        return None
    size = f"at least {length:,}" if so_far else f"{length:,}"
    return refusal(path, 413, f"The request has {size} bytes, and the limit is {limit:,}.")


def refused_early(method: str, path: str, refused: Refusal) -> HttpResponse:
    """The response to a request that was refused before Django saw it."""
    response = refusal(path, refused.status, refused.detail)
    if refused.status == 401:
        response["WWW-Authenticate"] = "Bearer"
    if isinstance(refused, Busy):
        response["Retry-After"] = refused.retry_after
        if method == "GET":
            response["Refresh"] = refused.retry_after  # A browser then asks again by itself.
    return response


def refusal(path: str, status: int, detail: str) -> HttpResponse:
    if path.startswith("/api/"):
        return JsonResponse({"detail": detail}, status=status)
    return HttpResponse(detail, status=status, content_type="text/plain; charset=utf-8")
