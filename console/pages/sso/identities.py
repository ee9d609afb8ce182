"""Find or make the account of someone who signed in through the identity provider.

A person is known by the issuer and the subject, never by name, so that nobody can take over an account by its name.
"""

from typing import Any

from allauth.socialaccount.models import SocialAccount
from django.conf import settings
from django.contrib.auth.backends import ModelBackend

from console.pages.sso.configuration import SignOn
from loops.actions import accounts
from loops.actions.errors import Conflict, Forbidden, Invalid
from loops.models import SYSTEM, Account
from loops.models.db import writing


class SignedOn(ModelBackend):
    """Keeps the sessions that single sign-on began. It takes no password."""

    def authenticate(self, *_: Any, **__: Any) -> None:
        return None


def account_for(claims: dict[str, Any]) -> Account:
    """The account, made at the first sign-in, with the access that the provider's groups grant now. Raises Refusal."""
    sign_on = settings.SINGLE_SIGN_ON
    assert sign_on
    roles, teams, groups = sign_on.access(_groups(claims, sign_on.groups_claim))
    identity = {"provider": sign_on.issuer, "uid": str(claims["sub"])}
    with writing():
        if known := SocialAccount.objects.filter(**identity).select_related("user").first():
            account = known.user
            accounts.set_access(SYSTEM, account, roles, teams, groups)
        elif roles:
            account = _create(sign_on, claims, roles, teams, groups)
            SocialAccount.objects.create(user=account, **identity)
        else:
            account = None
        if account:
            accounts.note_sign_on(account)
    if account and not account.is_active:
        raise Forbidden(f"The account {account} has been deactivated. Ask an admin.")
    if account is None or not roles:
        if sign_on.groups_claim not in claims:
            raise Forbidden(f"The provider sent no {sign_on.groups_claim!r} claim, so you have no role. Ask an admin.")
        raise Forbidden("None of your groups has a role in this console. Ask an admin.")
    return account


def _groups(claims: dict[str, Any], claim: str) -> list[str]:
    given = claims.get(claim)
    elsewhere = claims.get("_claim_names")
    overflowed = claim == "groups" and claims.get("hasgroups")
    # Groups that were left out are not the same as no groups. The sign-in is refused, and the account keeps its access.
    if given is None and ((isinstance(elsewhere, dict) and claim in elsewhere) or overflowed):
        raise Forbidden(
            "The provider left out your groups, as Microsoft Entra does for someone in more than 200. "
            "Ask an admin to have it send only the groups that are assigned to this application."
        )
    return [group for group in (given if isinstance(given, list) else [given]) if isinstance(group, str)]


def _create(sign_on: SignOn, claims: dict[str, Any], *access: set[str]) -> Account:
    offered = (str(claims.get(claim) or "") for claim in sign_on.name_claims)
    name = next(filter(accounts.USERNAME.fullmatch, offered), "")
    try:
        return accounts.create(SYSTEM, name, None, *access)
    except Conflict:
        raise Forbidden(
            f"Another account is called {name}, and single sign-on takes none over. Ask an admin."
        ) from None
    except Invalid as refusal:
        raise Forbidden(f"Your {' or '.join(sign_on.name_claims)} cannot name an account. {refusal}") from None
