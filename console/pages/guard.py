"""The `page` decorator, which stands before every page.

It checks that the visitor is signed in, uses an allowed method and has the page's right. When a view or an action
raises a `Refusal`, it records that in the audit log and shows it as an error page, so most views catch nothing.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from django.contrib import messages
from django.contrib.auth import logout
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseNotAllowed
from django.http.response import HttpResponseBase
from django.shortcuts import redirect, render
from django.urls import is_valid_path
from django.utils.encoding import escape_uri_path
from django.utils.http import url_has_allowed_host_and_scheme
from django_htmx.http import HttpResponseClientRedirect

from console.pages.sign_in import session
from loops.actions import access
from loops.actions.errors import Refusal
from loops.models import Account, Actor, Right

View = Callable[..., HttpResponseBase]
_HEADINGS = {403: "You may not do that", 404: "Not found", 409: "Nothing was changed", 429: "Too many at once"}


def page(right: Right | None = None, methods: Sequence[str] = ("GET",)) -> Callable[[View], View]:
    """Guard a view of the form `view(request, actor, **route)`. With no `right`, any account may open it."""
    allowed = [*methods, "HEAD"] if "GET" in methods else list(methods)

    def decorate(view: View) -> View:
        @wraps(view)
        def guarded(request: HttpRequest, **route: Any) -> HttpResponseBase:
            if isinstance(request.user, Account) and session.lacks_required_passkey(request, request.user):
                logout(request)
            if not isinstance(request.user, Account):
                return _to_login(request)
            if request.method not in allowed:
                if _is_visit(request):
                    return _to_page_above(request)
                return HttpResponseNotAllowed(allowed)
            actor = Actor(request.user)
            try:
                if right:
                    access.require(actor, right)
                return view(request, actor, **route)
            except Refusal as refusal:
                return _refused(request, actor, refusal)

        return guarded

    return decorate


def is_htmx(request: HttpRequest) -> bool:
    return bool(getattr(request, "htmx", False))


def load_again(request: HttpRequest) -> HttpResponse:
    """Answer a fragment's request by having its whole page fetched. A reload would send the page's form again."""
    return HttpResponseClientRedirect(_path_in(request, "HX-Current-URL"))


def next_page(request: HttpRequest) -> str:
    """Return the page that `?next=` names, or "" if it names none on this site."""
    wanted = request.GET.get("next", "")
    return wanted if wanted.startswith("/") and url_has_allowed_host_and_scheme(wanted, None) else ""


def _is_visit(request: HttpRequest) -> bool:
    return request.method == "GET" and "text/html" in request.headers.get("Accept", "")


def _to_page_above(request: HttpRequest) -> HttpResponse:
    """Redirect a visit to a form's address to the nearest page above it.

    A refused form leaves its own address in the browser, and people open that again or pass it on.
    """
    for parent in PurePosixPath(request.path_info).parents[:-1]:
        if is_valid_path(f"{parent}/"):
            return redirect(escape_uri_path(f"{parent}/"))
    return redirect("/")


def _to_login(request: HttpRequest) -> HttpResponse:
    """Redirect to the sign-in page, which leads back to the whole page that the person was on.

    It must not lead to this request's address if that is a fragment's or a form's.
    """
    if is_htmx(request):
        return HttpResponseClientRedirect(redirect_to_login(_path_in(request, "HX-Current-URL")).url)
    if request.method != "POST":
        return redirect_to_login(request.get_full_path())
    messages.warning(request, "Your sign-in had ended, so nothing was recorded. Sign in, and send it again.")
    return redirect_to_login(_path_in(request, "Referer"))


def _path_in(request: HttpRequest, header: str) -> str:
    try:
        address = urlsplit(request.headers.get(header, ""))
    except ValueError:
        return "/"
    path = "/" + address.path.lstrip("/\\")  # A path that began with two slashes would name another site.
    return address._replace(scheme="", netloc="", path=path, fragment="").geturl()


def _refused(request: HttpRequest, actor: Actor, refusal: Refusal) -> HttpResponse:
    match = request.resolver_match
    assert match
    # An id is logged only if it could be one: the audit log never holds free text.
    ids = {
        name.removesuffix("_id"): value
        for name, value in match.kwargs.items()
        if name in ("task_id", "operation_id") and value.isascii() and value.isidentifier() and len(value) <= 32
    }
    access.record_refusal(actor, refusal, f"{request.method} /{match.route}", **ids)
    if is_htmx(request) and request.method == "GET" and refusal.status in (403, 404):
        return load_again(request)  # Otherwise a poll would be refused, and logged, for ever.
    heading = _HEADINGS.get(refusal.status, "That could not be used")
    shown = {"heading": heading, "detail": refusal.detail, "code": refusal.status}
    return render(request, "error.html", shown, status=refusal.status)
