"""Django and Ninja answer a wrong path or method in HTML or plain text; the API promises JSON with a `detail`."""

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
            allow, response = response.get("Allow"), reply({"detail": _DETAILS[status]}, status)
            if allow:
                response["Allow"] = allow
        return response

    return middleware
