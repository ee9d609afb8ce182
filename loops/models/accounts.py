"""Who may do what."""

import hashlib
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum
from typing import Self

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.db import models
from django.utils import timezone

from loops.core.vocabulary import Role

SIGN_ON_LASTS = timedelta(days=30)
_PASSKEY_IS_NEW_FOR = timedelta(days=1)


class Right(Enum):
    """Each right, in the words that a refusal uses, with the roles that grant it."""

    READ = "read tasks", (Role.OPERATOR, Role.APPROVER, Role.DEVELOPER, Role.AUDITOR)
    START = "start, continue or cancel tasks", (Role.OPERATOR, Role.DEVELOPER)
    DECIDE = "decide on operations", (Role.APPROVER,)
    DEBUG = "use the debugging tools", (Role.DEVELOPER,)
    AUDIT = "read the audit log", (Role.AUDITOR,)
    MANAGE = "manage this console", (Role.ADMIN,)

    def __init__(self, words: str, roles: tuple[Role, ...]) -> None:
        self.words, self.roles = words, roles


class Account(AbstractBaseUser):
    """A person or a service. It is never deleted or renamed, since the audit log refers to it by name."""

    username = models.CharField(max_length=150, unique=True)
    roles = models.JSONField(default=list)
    teams = models.JSONField(default=list)
    groups = models.JSONField(default=list)  # For approval policy. A group gives no role, and shows no team's work.
    is_active = models.BooleanField(default=True)
    created_at = models.DateTimeField(default=timezone.now)
    sign_on_since = models.DateTimeField(null=True)  # Set if single sign-on says who this is.

    objects = BaseUserManager["Account"]()
    USERNAME_FIELD = "username"

    def may(self, right: Right) -> bool:
        return self.is_active and any(role in self.roles for role in right.roles)

    def works_for(self, team: str | None) -> bool:
        return not team or team in self.teams

    @property
    def tokens_decide_until(self) -> datetime | None:
        """When a single sign-on account's deciding tokens stop. Only a sign-in shows that its owner has not left."""
        if self.sign_on_since is None:
            return None
        return max(self.sign_on_since, self.last_login or self.sign_on_since) + SIGN_ON_LASTS

    def visibility(self, team_field: str = "team") -> models.Q:
        """The one rule for what this account sees, as a filter on anything that has a team."""
        if self.may(Right.AUDIT):
            return models.Q()
        teams = ["", *self.teams] if self.may(Right.READ) else []
        return models.Q((f"{team_field}__in", teams))


class Token(models.Model):
    account = models.ForeignKey(Account, models.PROTECT, related_name="tokens")
    name = models.CharField(max_length=100, blank=True)
    secret_hash = models.CharField(max_length=64, unique=True)
    may_decide = models.BooleanField(default=False)
    only_agent = models.CharField(max_length=64, blank=True)  # It reaches this external agent's routes alone.
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField(null=True)
    revoked_at = models.DateTimeField(null=True)
    last_used_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return f"token {self.pk}"

    @staticmethod
    def hash(secret: str) -> str:
        return hashlib.sha256(secret.encode(errors="replace")).hexdigest()

    @property
    def is_valid(self) -> bool:
        return self.account.is_active and not self.has_ended and not self.awaits_sign_in

    @property
    def has_ended(self) -> bool:
        return self.revoked_at is not None or (self.expires_at is not None and self.expires_at <= timezone.now())

    @property
    def awaits_sign_in(self) -> bool:
        until = self.account.tokens_decide_until
        return self.may_decide and until is not None and until <= timezone.now()


class PasskeyQuerySet(models.QuerySet["Passkey"]):
    def in_use(self) -> Self:
        return self.filter(removed_at=None).order_by("pk")


class Passkey(models.Model):
    """The public half of a passkey. A removed one keeps its row, since the audit log refers to it."""

    account = models.ForeignKey(Account, models.PROTECT, related_name="passkeys")
    name = models.CharField(max_length=100, blank=True)
    credential_id = models.TextField(unique=True)  # In base64url, like the key.
    public_key = models.TextField()  # A COSE key.
    host = models.CharField(max_length=253)  # It works only under this name.
    sign_count = models.PositiveBigIntegerField(default=0)  # If a device's count ever fails to rise, it was cloned.
    created_at = models.DateTimeField(default=timezone.now)
    removed_at = models.DateTimeField(null=True)
    last_used_at = models.DateTimeField(null=True)

    objects = PasskeyQuerySet.as_manager()

    def __str__(self) -> str:
        return f"passkey {self.pk}"

    @property
    def is_new(self) -> bool:
        return timezone.now() - self.created_at < _PASSKEY_IS_NEW_FOR


class Challenge(models.Model):
    """What a passkey has been asked to sign. The row is deleted when it is answered, so that no answer counts twice."""

    digest = models.CharField(primary_key=True, max_length=64)
    account = models.ForeignKey(Account, models.CASCADE, related_name="+")
    expires_at = models.DateTimeField()
    nonce = models.CharField(max_length=32)

    def __str__(self) -> str:
        return f"challenge {self.digest[:12]}"


@dataclass(frozen=True)
class Actor:
    """An account, and the credential that it acts with: "session", "command" or "token N"."""

    account: Account
    credential: str = "session"
    may_decide: bool = True
    only_agent: str = ""

    @classmethod
    def of_token(cls, token: Token) -> "Actor":
        return cls(token.account, str(token), token.may_decide, token.only_agent)

    @property
    def name(self) -> str:
        return self.account.username

    @property
    def by_token(self) -> bool:
        return self.credential.startswith("token")


class SystemActor:
    """The engine, single sign-on, or a command on the server. It needs no role, and the log gives it no name."""

    account = None
    name = credential = ""
    by_token = False


SYSTEM = SystemActor()
AnyActor = Actor | SystemActor
