"""The identity provider, and what its groups grant, as the environment says."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from console import environment as env
from loops.core.extras import missing_extra
from loops.core.vocabulary import Role
from loops.tools.agent import NAME

APP_ID = "sso"
_CLIENT_AUTH = ("client_secret_basic", "client_secret_post")
_TEAM, _GROUP = "team:", "group:"
# The ID token is trusted because it comes straight from the issuer, so nobody must be able to stand in between.
_ISSUER = re.compile(r"(?=.{,200}$)(https://[^/\s?#]+|http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?)(/[^\s?#]*)?")


@dataclass(frozen=True)
class SignOn:
    issuer: str
    app: dict[str, Any] = field(repr=False)  # As allauth takes it.
    grants: dict[str, set[str]]  # For each group, its roles, "team:NAME"s and "group:NAME"s.
    groups_claim: str
    name_claims: list[str]

    def access(self, groups: Iterable[str]) -> tuple[set[str], set[str], set[str]]:
        """The roles, teams and approval groups that the provider's groups grant."""
        granted = {grant for group in groups for grant in self.grants.get(group, ())}
        return granted & set(Role), _named(_TEAM, granted), _named(_GROUP, granted)


def _named(prefix: str, grants: Iterable[str]) -> set[str]:
    return {grant.removeprefix(prefix) for grant in grants if grant.startswith(prefix)}


def read_sign_on() -> SignOn | None:
    needed = [f"COUNTERSIGN_SSO_{name}" for name in ("ISSUER", "CLIENT_ID", "CLIENT_SECRET", "GROUPS")]
    given = [env.text(name) for name in needed]
    issuer, client_id, secret, groups = given
    if not any(given):
        return None
    if not all(given):
        raise ImproperlyConfigured(f"Single sign-on also needs {', '.join(n for n in needed if not env.text(n))}.")
    if not (find_spec("allauth") and find_spec("jwt") and find_spec("requests")):
        raise ImproperlyConfigured(missing_extra("Single sign-on", "sso"))
    issuer = issuer.removesuffix("/.well-known/openid-configuration").rstrip("/")
    if not _ISSUER.fullmatch(issuer):
        raise ImproperlyConfigured("COUNTERSIGN_SSO_ISSUER must be an https URL. Plain http will do only on loopback.")
    scopes = sorted({"openid", "profile", "email", *env.words("COUNTERSIGN_SSO_SCOPES")})
    method = env.text("COUNTERSIGN_SSO_CLIENT_AUTH")
    options = {"server_url": issuer, "scope": scopes, "oauth_pkce_enabled": True, "token_auth_method": method}
    if method and method not in _CLIENT_AUTH:
        raise ImproperlyConfigured(f"COUNTERSIGN_SSO_CLIENT_AUTH must be {' or '.join(_CLIENT_AUTH)}, not {method!r}.")
    return SignOn(
        issuer,
        {
            "provider_id": APP_ID,
            "name": "Single sign-on",
            "client_id": client_id,
            "secret": secret,
            "settings": options,
        },
        read_grants(groups),
        env.text("COUNTERSIGN_SSO_GROUPS_CLAIM", "groups"),
        env.words("COUNTERSIGN_SSO_NAME_CLAIM") or ["preferred_username", "email"],
    )


def read_grants(text: str) -> dict[str, set[str]]:
    """`GROUP = GRANT, GRANT; ...`. A group's name may hold spaces, commas and `=`, as a directory's names do."""
    grants: dict[str, set[str]] = {}
    for entry in filter(str.strip, re.split(r"[;\n]", text)):
        group, _, listed = entry.rpartition("=")
        words = listed.replace(",", " ").split()
        if not group.strip() or not words:
            raise ImproperlyConfigured(f"COUNTERSIGN_SSO_GROUPS: write {entry.strip()!r} as GROUP=ROLE,team:TEAM.")
        for word in words:
            is_team_or_group = word.startswith((_TEAM, _GROUP)) and NAME.fullmatch(word.partition(":")[2])
            if word not in set(Role) and not is_team_or_group:
                known = ", ".join([*Role, f"{_TEAM}NAME", f"{_GROUP}NAME"])
                raise ImproperlyConfigured(f"COUNTERSIGN_SSO_GROUPS: {word!r} is none of {known}.")
        if len(re.findall(rf"=\s*(?:{'|'.join(Role)}|{_TEAM}|{_GROUP})\b", entry)) > 1:
            raise ImproperlyConfigured(f"COUNTERSIGN_SSO_GROUPS: put a ; between the groups in {entry.strip()!r}.")
        grants.setdefault(group.strip(), set()).update(words)
    return grants
