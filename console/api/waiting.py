"""`?wait=S`: a route delays its answer until something has happened to a task, or to another topic."""

from collections.abc import Callable
from typing import Annotated, Any, cast

from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, HttpResponse
from ninja import Query
from ninja.errors import AuthenticationError

from console.api.auth import BearerToken, Request
from console.live.watcher import watcher
from console.server.holding import Held

LONGEST_WAIT = 300
Wait = Annotated[
    float,
    Query(ge=0, le=LONGEST_WAIT, allow_inf_nan=False, description="How many seconds the answer may be held."),
]


def hold(
    request: HttpRequest,
    topic: str,
    seconds: float,
    *,
    until: Callable[[], object],
    answer: Callable[[], HttpResponse],
    auth: Callable[[HttpRequest], Any] | None = None,
) -> HttpResponse:
    """Return a response that gives `answer()` as soon as `until()` is true, or else after `seconds`.

    `until` is asked whenever `topic` changes, so keep it to a query or two. After a wait the token is checked again,
    by `auth` if the route has its own check, and `answer` finds the caller's present rights in `request.auth`. Django's
    test client cannot wait, so it is answered at once.
    """
    if not seconds or not isinstance(request, ASGIRequest) or until():
        return answer()

    def answer_late() -> HttpResponse:
        from console.api import api

        try:
            authenticate = auth or BearerToken()
            caller = authenticate(request)
            if not caller:
                raise AuthenticationError
            cast(Request, request).auth = caller
            return answer()
        except Exception as error:
            return api.on_exception(request, error)

    return Held(lambda: watcher.until(topic, until, seconds), answer_late)
