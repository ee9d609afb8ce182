"""Who may do what."""

import hashlib
from dataclasses import dataclass
from enum import Enum

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.db import models
from django.utils import timezone

from loops.core.vocabulary import Role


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

    objects = BaseUserManager["Account"]()
    USERNAME_FIELD = "username"

    def may(self, right: Right) -> bool:
        return self.is_active and any(role in self.roles for role in right.roles)

    def works_for(self, team: str | None) -> bool:
        return not team or team in self.teams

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
        expired = self.expires_at is not None and self.expires_at <= timezone.now()
        return self.account.is_active and self.revoked_at is None and not expired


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
