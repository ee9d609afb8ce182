"""Everyone's own page: their password, and the tokens that act in their name."""

from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from console.pages.accounts import forms, views
from console.pages.guard import page
from loops.actions import accounts
from loops.audit import people
from loops.models import Actor


@page(methods=["GET", "POST"])
def password(request: HttpRequest, actor: Actor) -> HttpResponse:
    if request.POST.get("action") == "revoke":
        messages.success(request, views.revoke(request, actor, actor.account))
        return redirect("password")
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
    }
    return render(request, "accounts/password.html", shown, status=422 if form.errors else 200)
