"""Middleware that answers a wrong API path or method in JSON with a `detail`, as the API promises.

Django and Ninja would answer in HTML or plain text.
"""

from collections.abc import Callable

from django.http import HttpRequest, HttpResponse

from console.api.replies import reply

_DETAILS = {404: "There is no such route.", 405: "This route does not take that method."}


def json_errors(get_response: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        status = response.status_code
        if (
            status in _DETAILS
            and request.path.startswith("/api/v1/")
            and response["Content-Type"] != "application/json"
        ):
            allow = response.get("Allow")
            response = reply({"detail": _DETAILS[status]}, status)
            if allow:
                response["Allow"] = allow
        return response

    return middleware
