"""Log sign-ins, failures and lock-outs."""

from typing import Any

from axes.signals import user_locked_out
from django.contrib.auth import BACKEND_SESSION_KEY
from django.contrib.auth.signals import user_logged_in, user_logged_out, user_login_failed
from django.dispatch import receiver
from django.http import HttpRequest

from loops.audit import log
from loops.models import SYSTEM, Account, Actor
from loops.models.db import writing


@receiver(user_logged_in)
def _signed_in(request: HttpRequest, user: Account, **_: Any) -> None:
    by_password = request.session.get(BACKEND_SESSION_KEY, "").startswith("django.")
    said: dict[str, Any] = {"method": "password" if by_password else "single sign-on"}
    if passkey := getattr(request, "passkey", None):
        said["passkey"] = passkey.pk
    with writing():
        log.record("session.start", Actor(user), **said)


@receiver(user_logged_out)
def _signed_out(user: Account | None, **_: Any) -> None:
    if user:
        with writing():
            log.record("session.end", Actor(user))


@receiver(user_login_failed)
def _failed(credentials: dict[str, Any], **_: Any) -> None:
    record_attempt("session.fail", credentials.get("username"))


@receiver(user_locked_out)
def _locked_out(username: str | None, **_: Any) -> None:
    record_attempt("session.lock_out", username)


def record_attempt(kind: str, typed: str | None) -> None:
    """Log a failed attempt. A name that is no account's is left out, since it is often a misplaced password."""
    known = bool(typed and typed.isprintable() and Account.objects.filter(username=typed).exists())
    with writing():
        log.record(kind, SYSTEM, account=typed if known else None)
