"""Accounts and tokens."""

import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from operator import call

from axes.utils import reset as forget_failures
from django.apps import apps
from django.contrib.auth.hashers import make_password
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.utils import timezone

from loops.actions import access, sign_ins
from loops.actions.errors import Conflict, Forbidden, Invalid, NotFound, require_short
from loops.audit import facts
from loops.audit import log as audit
from loops.audit.chain import canonical, sha256
from loops.core.vocabulary import Role
from loops.models import SYSTEM, Account, Actor, AnyActor, Right, Token
from loops.models.db import writing
from loops.models.prepared import Prepared, given
from loops.runner import agent_registry
from loops.tools.agent import NAME

_NO_BLANKS = r"(?!.*[\u115f\u1160\u3164\uffa0])"  # With these unseen letters, one name could pass for another.
USERNAME = re.compile(_NO_BLANKS + r"\w[\w.@!#$%&'*+/=?^`{|}~-]{0,149}")  # What an e-mail address may hold.
MAX_TOKEN_NAME = 100
DECIDING_TOKEN_LASTS = timedelta(days=90)
_LAST_USED_PRECISION = timedelta(minutes=1)  # So that reading through the API is not a write each time.


def create(
    actor: AnyActor,
    name: str,
    password: str | None,
    roles: Iterable[str],
    teams: Iterable[str],
    groups: Iterable[str] = (),
) -> Account:
    """Create an account. With no password, it cannot sign in by one."""
    access.require(actor, Right.MANAGE)
    if not USERNAME.fullmatch(name):
        problem = "A name is one word or an e-mail address. Use up to 150 characters, the first a letter or digit."
        raise Invalid(problem, fields={"username": problem})
    account = Account(username=Account.normalize_username(name), **_checked_access(roles, teams, groups))
    if password is not None:
        check_password(password, account)
    account.set_password(password)
    with writing():
        if Account.objects.filter(username__iexact=account.username).exists():
            raise Conflict(f"There is already an account called {name}.", fields={"username": "This name is taken."})
        account.save()
        _record_access("account.create", actor, account)
    return account


def find(name: str) -> Account:
    if account := Account.objects.filter(username=name if name.isprintable() else "", is_active=True).first():
        return account
    raise NotFound(f"There is no active account called {name!r}.")


def set_access(
    actor: AnyActor,
    account: Account,
    roles: Iterable[str],
    teams: Iterable[str],
    groups: Iterable[str] = (),
    seen: str = "",
) -> None:
    """Set the account's roles, teams and groups. `seen` is the `access_digest` of what the admin was looking at."""
    with _changing(actor, account, not_own="change your own roles, teams or groups"):
        wanted = _checked_access(roles, teams, groups)
        if wanted == _access_of(account):
            return
        if seen and seen != access_digest(account):
            raise Conflict(f"The access of {account} was changed meanwhile, so nothing was saved.")
        for name, value in wanted.items():
            setattr(account, name, value)
        account.save(update_fields=list(wanted))
        _record_access("account.access", actor, account)


def access_digest(account: Account) -> str:
    return sha256(canonical(_access_of(account)))


def set_active(actor: AnyActor, account: Account, active: bool) -> None:
    """Deactivation ends every session and token for good: reactivation brings none back."""
    with _changing(actor, account, not_own="deactivate your own account"):
        if account.is_active == active:
            return
        account.is_active = active
        account.save(update_fields=["is_active"])
        sign_ins.end_all(account)  # At reactivation too, for a sign-in that was under way at the deactivation.
        for token in account.tokens.filter(revoked_at=None):
            _revoke(actor, token)
        _record_access("account.reactivate" if active else "account.deactivate", actor, account)


def uses_sign_on(account: Account) -> bool:
    """Whether the account signs in through single sign-on. None does while that is off, so each can get a password."""
    if not apps.is_installed("allauth.socialaccount"):
        return False
    from allauth.socialaccount.models import SocialAccount  # It is installed only with the extra for sign-on.

    return SocialAccount.objects.filter(user=account).exists()


def note_sign_on(account: Account) -> None:
    """Mark the account as one that single sign-on vouches for, so that its deciding tokens depend on its sign-ins."""
    Account.objects.filter(pk=account.pk, sign_on_since=None).update(sign_on_since=timezone.now())


def reset_password(actor: AnyActor, account: Account, password: str) -> None:
    check_password(password, account)
    hashed = make_password(password)  # Slow on purpose, so outside the transaction.
    with _changing(actor, account, not_own="reset your own password"):
        if uses_sign_on(account):
            raise Conflict(f"{account} signs in through single sign-on. A password would bypass the provider.")
        Account.objects.filter(pk=account.pk).update(sign_on_since=None)  # From now on it is a password account.
        _store_password("password.reset", actor, account, hashed)
        unlock(actor, account)  # The failures were against the old password.


def change_password(actor: Actor, old: str, new: str) -> None:
    """Change one's own password. This ends the account's other sessions, which are tied to the old one."""
    if not actor.account.check_password(old):
        problem = "This is not your present password."
        raise Invalid(problem, fields={"old_password": problem})
    check_password(new, actor.account)
    hashed = make_password(new)
    with writing():
        _store_password("password.change", actor, actor.account, hashed)


def unlock(actor: AnyActor, account: Account) -> None:
    with _changing(actor, account):
        if forget_failures(username=account.username):
            audit.record("account.unlock", actor, account=account.username)


def issue_token(
    actor: AnyActor,
    account: Account,
    *,
    may_decide: bool,
    name: str = "",
    expires_at: datetime | None = None,
    never_expires: bool = False,
    agent: str = "",
    seen: int | None = None,
) -> str:
    """Make a token and return its secret, of which only a hash is stored.

    With `agent`, the token reaches only that agent's routes. `seen` is how many tokens the admin's page listed, so that
    a form which is sent twice issues one. A token that may decide expires unless it is told `never_expires`.
    """
    if may_decide and expires_at is None and not never_expires:
        expires_at = timezone.now() + DECIDING_TOKEN_LASTS
    secret = f"cs_{secrets.token_urlsafe(32)}"
    with _changing(actor, account):
        require_short("name", name, MAX_TOKEN_NAME)
        if agent:
            _check_only_agent(agent, may_decide)
        if not account.is_active:
            raise Conflict(f"{account} is deactivated.")
        if seen not in (None, account.tokens.count()):
            raise Conflict(
                "A token has been issued since that form was opened, so no other was. "
                "Its secret cannot be shown again: if you did not copy it, revoke it and issue another."
            )
        token = Token.objects.create(
            account=account,
            name=name,
            secret_hash=Token.hash(secret),
            may_decide=may_decide,
            only_agent=agent,
            expires_at=expires_at,
        )
        audit.record("token.create", actor, **facts.of_token(token))
    return secret


def revoke_token(actor: AnyActor, token: Token) -> None:
    """Anyone may revoke a token of their own account."""
    own = actor.account == token.account
    with _changing(SYSTEM if own else actor, token.account):
        token.refresh_from_db(fields=["revoked_at"])
        if token.revoked_at is None:
            _revoke(actor, token)


_TOKEN = Prepared(lambda: Token.objects.select_related("account").filter(secret_hash=given(Token, "secret_hash")))


def authenticate_token(secret: str, *, write: Callable[[Callable[[], None]], object] = call) -> Actor | None:
    """Return whom this token stands for, or None if it is not valid.

    `write` is given a function that stores the time of use. A caller that must not wait for the database runs that
    later.
    """
    token = _TOKEN.first(secret_hash=Token.hash(secret))
    if token is None or not token.is_valid:
        return None
    now = timezone.now()
    if token.last_used_at is None or now - token.last_used_at > _LAST_USED_PRECISION:
        write(lambda: _note_use(token.pk, now))
    return Actor.of_token(token)


def _note_use(token_id: int, now: datetime) -> None:
    with writing():
        Token.objects.filter(pk=token_id).update(last_used_at=now)


def checked_roles(roles: Iterable[str]) -> list[str]:
    wanted = set(roles)
    if unknown := wanted - set(Role):
        problem = f"There is no role {min(unknown)!r}. The roles are {', '.join(Role)}."
        raise Invalid(problem, fields={"roles": problem})
    return [role.value for role in Role if role in wanted]


def checked_names(kind: str, names: Iterable[str]) -> list[str]:
    """Check the names of teams or groups, and sort them. `kind` is "team" or "group"."""
    wanted = sorted(set(names))
    for name in wanted:
        if not NAME.fullmatch(name):
            problem = f"{name[:80]!r} cannot name a {kind}. Use 1 to 64 letters, digits, '_', '.' or '-', and no space."
            raise Invalid(problem, fields={f"{kind}s": problem})
    return wanted


def check_password(password: str, account: Account) -> None:
    try:
        validate_password(password, account)
    except ValidationError as error:
        problem = " ".join(error.messages)
        raise Invalid(problem, fields={"password": problem}) from None


@contextmanager
def _changing(actor: AnyActor, account: Account, not_own: str = "") -> Iterator[None]:
    """Open a transaction with the account locked and read anew. `not_own` says what admins cannot do to themselves."""
    access.require(actor, Right.MANAGE)
    if not_own and actor.account == account:
        raise Forbidden(f"You cannot {not_own}. Ask another admin.")
    with writing():
        account.refresh_from_db(from_queryset=Account.objects.select_for_update(no_key=True))
        yield


def _checked_access(roles: Iterable[str], teams: Iterable[str], groups: Iterable[str]) -> dict[str, list[str]]:
    return {
        "roles": checked_roles(roles),
        "teams": checked_names("team", teams),
        "groups": checked_names("group", groups),
    }


def _access_of(account: Account) -> dict[str, list[str]]:
    return {"roles": account.roles, "teams": account.teams, "groups": account.groups}


def _check_only_agent(agent: str, may_decide: bool) -> None:
    """Check the agent that a token is limited to. It need not be declared: one that only sends traces never is."""
    if not NAME.fullmatch(agent):
        problem = "An agent's name is 1 to 64 letters, digits, '_', '.' or '-'."
    elif agent in agent_registry.model_agents():
        problem = f"The agent {agent!r} runs here. Only an agent that runs elsewhere has routes of its own."
    elif may_decide:
        problem = "A token for one agent cannot decide: the agent could then approve its own writes."
    else:
        return
    raise Invalid(problem, fields={"agent": problem})


def _record_access(kind: str, actor: AnyActor, account: Account) -> None:
    audit.record(kind, actor, **facts.of_account(account))


def _store_password(kind: str, actor: AnyActor, account: Account, hashed: str) -> None:
    account.password = hashed
    account.save(update_fields=["password"])
    audit.record(kind, actor, account=account.username)


def _revoke(actor: AnyActor, token: Token) -> None:
    token.revoked_at = timezone.now()
    token.save(update_fields=["revoked_at"])
    audit.record("token.revoke", actor, **facts.of_token(token))
