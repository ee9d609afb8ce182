"""What a browser's session knows of its sign-in. Every way in ends in `begin`, so none can skip the passkey.

Between the password and the passkey a browser is not signed in at all. Its session only names who it claims to be.
"""

from dataclasses import dataclass
from datetime import UTC, datetime

from django.conf import settings
from django.contrib.auth import BACKEND_SESSION_KEY, login
from django.http import HttpRequest, HttpResponseRedirect
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.crypto import constant_time_compare

from loops.actions import passkeys
from loops.models import Account, Passkey

_BY_PASSWORD = "django.contrib.auth.backends.ModelBackend"
_CLAIM, _PROVED_AT, _WITH_PASSKEY = "claim", "proved_at", "with_passkey"


@dataclass(frozen=True)
class Claim:
    """Someone whom a password or the identity provider has vouched for."""

    account: Account
    backend: str
    onward: str  # Where they were going.
    proved_at: float  # Seconds since 1970.

    @property
    def sign_in(self) -> passkeys.SignIn:
        return passkeys.SignIn(datetime.fromtimestamp(self.proved_at, UTC))

    @property
    def has_passkey(self) -> bool:
        return self.account.passkeys.in_use().exists()

    @property
    def needs_passkey(self) -> bool:
        return self.has_passkey or (self.backend == _BY_PASSWORD and passkeys.is_required_of(self.account))


def begin(request: HttpRequest, claim: Claim) -> HttpResponseRedirect:
    """Sign the browser in, or send it on to the passkey if the account needs one."""
    with passkeys.unchanging(claim.account):
        if not claim.needs_passkey:
            return finish(request, claim)
    request.session.cycle_key()  # Whoever knew the session's key before the password was typed gains nothing.
    request.session[_CLAIM] = {
        "account": claim.account.pk,
        "password": claim.account.get_session_auth_hash(),
        "until": (timezone.now() + passkeys.FRESH_FOR).timestamp(),
        "rest": [claim.backend, claim.onward, claim.proved_at],
    }
    return redirect("login_passkey")


def waiting_claim(request: HttpRequest) -> Claim | None:
    """Return the claim that waits for a passkey. It lapses with time, and when its password or account does."""
    kept = request.session.get(_CLAIM)
    if not kept or kept["until"] <= timezone.now().timestamp():
        return None
    account = Account.objects.filter(pk=kept["account"], is_active=True).first()
    if account is None or not constant_time_compare(kept["password"], account.get_session_auth_hash()):
        return None
    claim = Claim(account, *kept["rest"])
    return claim if claim.needs_passkey and claim.backend in settings.AUTHENTICATION_BACKENDS else None


def finish(request: HttpRequest, claim: Claim, passkey: Passkey | None = None) -> HttpResponseRedirect:
    """Sign the browser in. Call it within the `passkeys.unchanging` in which the claim was found to be enough.

    Adding or removing a passkey ends the account's stored sessions, so this one is stored at once. If it waited for
    the response, a sign-in that was under way would outlive the change.
    """
    request.session.pop(_CLAIM, None)
    request.passkey = passkey  # type: ignore[attr-defined]  # The log's entry for the sign-in names it.
    login(request, claim.account, claim.backend)
    request.session[_PROVED_AT] = timezone.now().timestamp() if passkey else claim.proved_at
    request.session[_WITH_PASSKEY] = passkey is not None
    request.session.save()
    return HttpResponseRedirect(claim.onward)


def note_passkey_added(request: HttpRequest) -> None:
    request.session[_WITH_PASSKEY] = True


def sign_in_of(request: HttpRequest) -> passkeys.SignIn:
    session = request.session
    at = datetime.fromtimestamp(session[_PROVED_AT], UTC) if _PROVED_AT in session else None
    return passkeys.SignIn(at, session.get(_WITH_PASSKEY, False), session.session_key)


def lacks_required_passkey(request: HttpRequest, account: Account) -> bool:
    """Whether a password alone began this sign-in, before the setting or the account's role asked for more."""
    by_password = request.session.get(BACKEND_SESSION_KEY) == _BY_PASSWORD
    return by_password and not request.session.get(_WITH_PASSKEY) and passkeys.is_required_of(account)
