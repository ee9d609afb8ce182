"""The JSON API, under /api/v1.

Each module holds the routes for one subject. A route calls an action, which checks roles and rules, and the handlers
below turn whatever is raised into JSON with a `detail`. The routes' docstrings and the schemas' descriptions are shown
to users, in the API reference.
"""

from typing import Any

from django.http import HttpRequest, HttpResponse
from ninja import NinjaAPI
from ninja.errors import AuthenticationError, HttpError, ValidationError
from ninja.parser import Parser

from console.api import audit, calls, debugging, events, imports, operations, tasks, usage
from console.api.auth import BearerToken
from console.api.replies import reply
from loops.actions import access
from loops.actions.errors import Refusal, TooMany
from loops.core import jsontext
from loops.core.arguments import field_path

_MOST_PROBLEMS = 20


class _ExactParser(Parser):
    def parse_body(self, request: HttpRequest) -> dict[str, Any]:
        return jsontext.loads_unrounded(request.body)


api = NinjaAPI(title="Countersign", version="1", auth=BearerToken(), docs_url=None, parser=_ExactParser())
api.add_router("", tasks.router)
api.add_router("", events.router)
api.add_router("", debugging.router)
api.add_router("", operations.router)
api.add_router("", imports.router)
api.add_router("", calls.router)
api.add_router("", usage.router)
api.add_router("", audit.router)


def _problem(status: int, detail: str) -> HttpResponse:
    return reply({"detail": detail}, status)


@api.exception_handler(Refusal)
def _refused(request: Any, refusal: Refusal) -> HttpResponse:
    access.record_refusal(request.auth, refusal, f"{request.method} {request.resolver_match.route}")
    response = _problem(refusal.status, refusal.detail)
    if isinstance(refusal, TooMany):
        response["Retry-After"] = refusal.retry_after
    return response


@api.exception_handler(AuthenticationError)
def _unauthenticated(request: HttpRequest, error: AuthenticationError) -> HttpResponse:
    response = _problem(401, "Send a valid token as 'Authorization: Bearer TOKEN'.")
    response["WWW-Authenticate"] = "Bearer"
    return response


@api.exception_handler(ValidationError)
def _invalid(request: HttpRequest, error: ValidationError) -> HttpResponse:
    def field(problem: dict[str, Any]) -> str:
        where, *path = problem["loc"]
        return field_path(path[1:] if where == "body" else path) or where  # A body's path starts with a Python name.

    named = [f"{field(problem)}: {problem['msg']}" for problem in error.errors[:_MOST_PROBLEMS]]
    if len(error.errors) > _MOST_PROBLEMS:
        named.append(f"and {len(error.errors) - _MOST_PROBLEMS:,} more")
    return _problem(422, "; ".join(named))


@api.exception_handler(HttpError)
def _unreadable(request: HttpRequest, error: HttpError) -> HttpResponse:
    """Ninja raises this when a body is not JSON."""
    return _problem(422, f"The body is not valid JSON: {error.__cause__}")
