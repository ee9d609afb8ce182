"""The ASGI application that `countersign serve` runs. Django must be set up before this is imported."""

from io import BytesIO

from django.core.exceptions import DisallowedHost
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpResponse
from django.middleware.security import SecurityMiddleware
from django.urls import ResolverMatch

from console.middleware.early_answers import refusal
from console.server.gateway import guarded
from console.server.handler import Handler
from console.server.protocol import App, Receive, Scope, Send, send_response
from console.server.routes import ROUTES


def application() -> App:
    django = Handler()

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        match = _find_route(scope["path"])
        if match is None:
            await django(scope, receive, send)
        elif response := _misdirected(scope):
            await send_response(send, response)
        else:
            await match.func({**scope, "path_params": match.kwargs}, receive, send)

    return guarded(route)


def _find_route(path: str) -> ResolverMatch | None:
    for pattern in ROUTES:
        if match := pattern.resolve(path[1:]):
            return match
    return None


def _misdirected(scope: Scope) -> HttpResponse | None:
    """What Django's middleware would say to a wrong host, or to plain HTTP where TLS is required."""
    request = ASGIRequest({**scope, "query_string": scope["query_string"].decode(errors="replace")}, BytesIO())
    try:
        request.get_host()
    except DisallowedHost:
        return refusal(request.path, 400, "This host name is not among COUNTERSIGN_ALLOWED_HOSTS.")
    return SecurityMiddleware(lambda _: HttpResponse()).process_request(request)
