"""An admin's pages for accounts, their roles, teams and groups, and their tokens."""

from datetime import timedelta
from typing import Any

from axes.models import AccessAttempt
from django.conf import settings
from django.contrib import messages
from django.db.models import Count, Q, Sum
from django.forms import Form, model_to_dict
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone

from console.pages.accounts import forms
from console.pages.guard import page
from loops.actions import accounts, passkeys
from loops.actions.errors import Conflict, Invalid, NotFound
from loops.audit import people
from loops.models import Account, Actor, Right, Token

_FORMS: dict[str, type[Form]] = {"access": forms.ChangedAccess, "token": forms.NewToken, "reset": forms.Reset}


@page(Right.MANAGE)
def listing(request: HttpRequest, actor: Actor) -> HttpResponse:
    live = Q(tokens__revoked_at=None) & (Q(tokens__expires_at=None) | Q(tokens__expires_at__gt=timezone.now()))
    everyone = Account.objects.annotate(live_tokens=Count("tokens", filter=live)).order_by("-is_active", "username")
    return render(request, "accounts/list.html", {"accounts": everyone, "locked": _locked_out()})


@page(Right.MANAGE, methods=["GET", "POST"])
def new(request: HttpRequest, actor: Actor) -> HttpResponse:
    form = forms.NewAccount(request.POST if request.method == "POST" else None)
    if form.is_valid():
        given = form.cleaned_data
        with forms.refusals_in(form):
            made = accounts.create(actor, given.pop("username"), given.pop("password") or None, **given)
            messages.success(request, f"Created {made}.")
            _warn_of_unused_names(request, form)
            return redirect("account", made.pk)
    return render(request, "accounts/new.html", {"access": form}, status=422 if form.errors else 200)


@page(Right.MANAGE, methods=["GET", "POST"])
def detail(request: HttpRequest, actor: Actor, account_id: int) -> HttpResponse:
    account = Account.objects.filter(pk=account_id).first()
    if account is None:
        raise NotFound("There is no such account.")
    if request.method != "POST":
        return _show(request, account)
    action = request.POST.get("action", "")
    form = _FORMS.get(action, Form)(request.POST)
    if form.is_valid():
        try:
            with forms.refusals_in(form):
                if action == "token":  # The secret is in this one response, and never in a session or a cookie.
                    return _show(request, account, secret=_issue(actor, account, **form.cleaned_data))
                messages.success(request, _change(request, actor, account, action, form.cleaned_data))
                _warn_of_unused_names(request, form)
                return redirect("account", account.pk)
        except Conflict as conflict:
            messages.error(request, f"{conflict} This is the account as it is now.")
            return _show(request, account, status=conflict.status)
    return _show(request, account, status=422, **{action: form})


def tokens_of(account: Account) -> list[tuple[Token, str]]:
    """List the account's tokens, newest first, each with who issued it. That is empty if a command did."""
    issuers = {credential: entry.actor for credential, entry in people.issuers().items()}
    return [(token, issuers.get(str(token), "")) for token in account.tokens.order_by("-pk")]


def revoke(request: HttpRequest, actor: Actor, account: Account) -> str:
    token = next((token for token in account.tokens.all() if str(token.pk) == request.POST.get("token")), None)
    if token is None:
        raise NotFound("There is no such token.")
    accounts.revoke_token(actor, token)
    return f"Revoked {token}."


def _change(request: HttpRequest, actor: Actor, account: Account, action: str, given: dict[str, Any]) -> str:
    """Carry out one of the account page's forms, and return the message that says what was done."""
    match action:
        case "access":
            accounts.set_access(actor, account, **given)
            return "Saved the roles, teams and groups."
        case "reset":
            was_locked = account.username in _locked_out()
            accounts.reset_password(actor, account, given["password"])
            if was_locked:
                return f"Set a new password for {account}, and ended the lock-out."
            return f"Set a new password for {account}."
        case "unlock":
            accounts.unlock(actor, account)
            return f"{account} can sign in again."
        case "deactivate":
            accounts.set_active(actor, account, False)
            return f"Deactivated {account}, and ended its sessions and tokens."
        case "reactivate":
            accounts.set_active(actor, account, True)
            return f"Reactivated {account}. Its old sessions and tokens stay ended."
        case "remove_passkey":
            removed = passkeys.remove(actor, account, request.POST.get("number", ""))
            return f"Removed {removed}, and signed {account} out."
        case "revoke":
            return revoke(request, actor, account)
    raise Invalid("The form did not say what to do.")


def _warn_of_unused_names(request: HttpRequest, form: Form) -> None:
    if isinstance(form, forms.Access):
        for doubt in form.doubts():
            messages.warning(request, doubt)


def _issue(actor: Actor, account: Account, days: str, **given: Any) -> str:
    expires_at = timezone.now() + timedelta(days=int(days)) if days.isdecimal() else None
    return accounts.issue_token(actor, account, expires_at=expires_at, never_expires=expires_at is None, **given)


def _show(request: HttpRequest, account: Account, status: int = 200, **given: Any) -> HttpResponse:
    shown = {
        "account": account,
        "is_own": account.pk == request.user.pk,
        "is_locked": account.username in _locked_out(),
        "uses_sign_on": accounts.uses_sign_on(account),
        "tokens": tokens_of(account),
        "passkeys": account.passkeys.in_use(),
        "access": forms.ChangedAccess(initial=model_to_dict(account) | {"seen": accounts.access_digest(account)}),
        "token": forms.NewToken(),
        "reset": forms.Reset(),
    }
    return render(request, "accounts/detail.html", shown | given, status=status)


def _locked_out() -> set[str]:
    recent = AccessAttempt.objects.filter(attempt_time__gte=timezone.now() - settings.AXES_COOLOFF_TIME)
    counted = recent.values("username").annotate(failures=Sum("failures_since_start")).order_by()
    return {str(row["username"]) for row in counted.filter(failures__gte=settings.AXES_FAILURE_LIMIT)}
