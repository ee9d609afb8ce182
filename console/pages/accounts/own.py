"""Everyone's own page: their password, their passkeys, and the tokens that act in their name."""

from functools import partial

from django.conf import settings
from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from console.pages.accounts import forms, views
from console.pages.guard import next_page, page
from console.pages.sign_in import session
from console.pages.sign_in.passkey import options_for_browser
from loops.actions import accounts, passkeys
from loops.actions.errors import Conflict, Invalid
from loops.audit import people
from loops.core.passkey_site import NO_SITE, site_of
from loops.models import Actor


@page(methods=["GET", "POST"])
def password(request: HttpRequest, actor: Actor) -> HttpResponse:
    if request.POST.get("action") == "revoke":
        messages.success(request, views.revoke(request, actor, actor.account))
        return redirect("password")
    if request.POST.get("action") in ("add_passkey", "remove_passkey"):
        try:
            messages.success(request, _change_passkeys(request, actor))
        except (Conflict, Invalid) as refusal:
            messages.error(request, refusal.detail)
            return redirect(request.get_full_path())
        return redirect(next_page(request) or "password")  # Whoever came from a request goes back to approve it.
    form = forms.OwnPassword(request.POST if request.method == "POST" else None)
    if form.is_valid():
        with forms.refusals_in(form):
            accounts.change_password(actor, form.cleaned_data["old_password"], form.cleaned_data["password"])
            update_session_auth_hash(request, actor.account)
            messages.success(request, "Your password is changed, and your other sessions have ended.")
            return redirect("password")
    shown = {
        "form": form,
        "tokens": views.tokens_of(actor.account),
        "reset": people.last_of("password.reset", actor.account),
        "passkeys": actor.account.passkeys.in_use(),
        "may_change_passkeys": passkeys.may_change(actor.account, session.sign_in_of(request)),
        "removal": people.last_of("passkey.remove", actor.account),
        "site": site_of(settings.PUBLIC_URL),
        "no_site": NO_SITE,
    }
    return render(request, "accounts/password.html", shown, status=422 if form.errors else 200)


@page(methods=["POST"])
def passkey_challenge(request: HttpRequest, actor: Actor) -> HttpResponse:
    return options_for_browser(partial(passkeys.ask_to_add, actor, session.sign_in_of(request)))


def _change_passkeys(request: HttpRequest, actor: Actor) -> str:
    """Add or remove a passkey as the form asks, and return the message that says so."""
    sign_in, posted = session.sign_in_of(request), request.POST
    if posted["action"] == "remove_passkey":
        return f"Removed {passkeys.remove_own(actor, sign_in, posted.get('number', ''))}."
    passkeys.add(actor, sign_in, posted.get("passkey", ""), posted.get("name", "").strip())
    session.note_passkey_added(request)
    return "Your passkey is added. You need it to sign in from now on, and your other sessions have ended."
