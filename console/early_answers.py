"""What is answered before any view: the health probe, a request that is too large, and a lost database."""

import logging
from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse, JsonResponse

from console.pages.system.health import healthz
from loops.models.db import CONNECTION_LOST, cause_of, write_failed

log = logging.getLogger(__name__)
_IMPORT_ROUTES = ("import", "imports")


class EarlyAnswers:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        if request.path == "/healthz":  # A load balancer probes by address, which is not among the allowed hosts.
            return healthz(request)
        return self.get_response(request)

    def process_view(self, request: HttpRequest, *_: Any) -> HttpResponse | None:
        """The server has checked this already, unless Django is run by another."""
        length = request.headers.get("Content-Length", "")
        return too_large(request.path, int(length)) if length.isdecimal() else None

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if not isinstance(error, CONNECTION_LOST):
            return None
        write_failed.set()  # Django itself writes too, such as a session.
        log.error("a request failed. %s", cause_of(error), exc_info=error)
        response = refusal(request.path, 503, f"{cause_of(error)} Look again shortly to see what was saved.")
        response["Retry-After"] = "5"
        return response


def too_large(path: str, length: int, *, so_far: bool = False) -> HttpResponse | None:
    """Django's own limit leaves uploaded files out, and answers 400."""
    imports = path.rstrip("/").rpartition("/")[2] in _IMPORT_ROUTES
    limit = settings.IMPORT_REQUEST_BYTES if imports else settings.REQUEST_BYTES
    if length <= limit:
        return None
    return refusal(path, 413, f"The request has {'at least ' * so_far}{length:,} bytes, and the limit is {limit:,}.")


def refusal(path: str, status: int, detail: str) -> HttpResponse:
    if path.startswith("/api/"):
        return JsonResponse({"detail": detail}, status=status)
    return HttpResponse(detail, status=status, content_type="text/plain; charset=utf-8")
