"""The answer to a form whose CSRF token is refused. Each sign-in outdates the tokens in other tabs."""

from urllib.parse import urlencode

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.csrf import csrf_failure

# Django gives this reason only once the request's origin and its cookie have passed.
_OUTDATED_TOKEN = "CSRF token from POST incorrect."


def refuse(request: HttpRequest, reason: str = "") -> HttpResponse:
    """Lead an outdated sign-in form back to the sign-in page, which sends on whoever has signed in meanwhile.

    The password is not looked at, so a forged form signs nobody in. Any other form gets the error page.
    """
    sign_in = reverse("login")
    if request.path != sign_in or reason != _OUTDATED_TOKEN:
        return csrf_failure(request, reason)
    name = request.user.get_username()
    if not name:
        messages.warning(request, "That form was out of date. Sign in again.")
    elif name != request.POST.get("username", "").strip():
        messages.warning(request, f"You signed in as {name} in another tab. To change accounts, sign out first.")
    return redirect(f"{sign_in}?{urlencode({'next': request.POST.get('next', '')})}")
