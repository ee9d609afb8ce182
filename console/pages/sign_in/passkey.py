"""The second step of a sign-in: the account's passkey, or its first one where passkeys are required."""

from collections.abc import Callable

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods, require_POST

from console.pages.sign_in import session
from loops.actions import passkeys
from loops.actions.errors import Conflict, Refusal
from loops.audit import sign_ins
from loops.models import Actor

_LAPSED = "That sign-in has lapsed. Sign in again."


def options_for_browser(ask: Callable[[], passkeys.Options]) -> JsonResponse:
    """Answer static/passkeys.js with what it must hand to the device, or with the reason why it cannot."""
    try:
        return JsonResponse({"origin": passkeys.site().origin, "options": ask()})
    except Refusal as refusal:
        return JsonResponse({"problem": refusal.detail}, status=refusal.status)


@require_http_methods(["GET", "HEAD", "POST"])
def second_step(request: HttpRequest) -> HttpResponse:
    claim = session.waiting_claim(request)
    if claim is None:
        if request.method == "POST" and not request.user.is_authenticated:
            messages.warning(request, _LAPSED)
        return redirect("login")
    if request.method != "POST":
        return render(request, "sign_in/passkey.html", {"claim": claim})
    answer, name = request.POST.get("passkey", ""), request.POST.get("name", "").strip()
    try:
        with passkeys.unchanging(claim.account):
            if claim.has_passkey:
                passkey = passkeys.check_sign_in(claim.account, answer)
            else:
                passkey = passkeys.add(Actor(claim.account), claim.sign_in, answer, name)
            return session.finish(request, claim, passkey)
    except Refusal as refusal:
        sign_ins.record_attempt("session.fail", claim.account.username)
        shown = {"claim": claim, "problem": refusal.detail}
        return render(request, "sign_in/passkey.html", shown, status=refusal.status)


@require_POST
def challenge(request: HttpRequest) -> HttpResponse:
    def ask() -> passkeys.Options:
        claim = session.waiting_claim(request)
        if claim is None:
            raise Conflict(_LAPSED)
        if claim.has_passkey:
            return passkeys.ask_to_sign_in(claim.account)
        return passkeys.ask_to_add(Actor(claim.account), claim.sign_in)

    return options_for_browser(ask)
