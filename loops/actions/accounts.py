"""Make accounts and tokens. With no actor, it is a command on the server, which needs no role."""

import re
import secrets
from collections.abc import Iterable
from datetime import datetime, timedelta

from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.utils import timezone

from loops.actions import access
from loops.actions.errors import Conflict, Invalid, NotFound
from loops.audit import log as audit
from loops.core.vocabulary import Role
from loops.models import Account, Actor, Right, Token
from loops.models.db import writing
from loops.tools.agent import NAME

_USERNAME = re.compile(r"\w[\w.@+-]{0,149}")
_LAST_USED_PRECISION = timedelta(minutes=1)  # So that reading through the API is not a write each time.


def create(actor: Actor | None, name: str, password: str | None, roles: Iterable[str], teams: Iterable[str]) -> Account:
    """With no password, the account cannot sign in by one."""
    if actor:
        access.require(actor, Right.MANAGE)
    if not _USERNAME.fullmatch(name):
        problem = "A name is 1 to 150 letters, digits and . @ + - _, and starts with a letter or digit."
        raise Invalid(problem, fields={"username": problem})
    account = Account(username=Account.normalize_username(name), roles=checked_roles(roles), teams=checked_teams(teams))
    if password is not None:
        check_password(password, account)
    account.set_password(password)
    with writing():
        if Account.objects.filter(username__iexact=account.username).exists():
            raise Conflict(f"There is already an account called {name}.", fields={"username": "This name is taken."})
        account.save()
        audit.record("account.create", actor, account=account.username, roles=account.roles, teams=account.teams)
    return account


def find(name: str) -> Account:
    if account := Account.objects.filter(username=name if name.isprintable() else "", is_active=True).first():
        return account
    raise NotFound(f"There is no active account called {name!r}.")


def issue_token(
    actor: Actor | None, account: Account, *, may_decide: bool, name: str = "", expires_at: datetime | None = None
) -> str:
    """The secret is returned this once. Only its hash is stored."""
    if actor:
        access.require(actor, Right.MANAGE)
    secret = f"cs_{secrets.token_urlsafe(32)}"
    with writing():
        token = Token.objects.create(
            account=account, name=name, secret_hash=Token.hash(secret), may_decide=may_decide, expires_at=expires_at
        )
        audit.record("token.create", actor, account=account.username, token=token.pk, may_decide=may_decide)
    return secret


def authenticate_token(secret: str) -> Actor | None:
    token = Token.objects.select_related("account").filter(secret_hash=Token.hash(secret)).first()
    if token is None or not token.is_valid:
        return None
    now = timezone.now()
    if token.last_used_at is None or now - token.last_used_at > _LAST_USED_PRECISION:
        with writing():
            Token.objects.filter(pk=token.pk).update(last_used_at=now)
    return Actor.of_token(token)


def checked_roles(roles: Iterable[str]) -> list[str]:
    wanted = set(roles)
    if unknown := wanted - set(Role):
        problem = f"There is no role {min(unknown)!r}. The roles are {', '.join(Role)}."
        raise Invalid(problem, fields={"roles": problem})
    return [role.value for role in Role if role in wanted]


def checked_teams(teams: Iterable[str]) -> list[str]:
    wanted = sorted(set(teams))
    if not all(map(NAME.fullmatch, wanted)):
        problem = "A team's name is 1 to 64 letters, digits, '_', '.' or '-'."
        raise Invalid(problem, fields={"teams": problem})
    return wanted


def check_password(password: str, account: Account) -> None:
    try:
        validate_password(password, account)
    except ValidationError as error:
        problem = " ".join(error.messages)
        raise Invalid(problem, fields={"password": problem}) from None
