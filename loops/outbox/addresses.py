"""Where events go, as the environment says. An address often holds a secret, so no message here quotes one."""

import base64
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from enum import StrEnum, auto
from urllib.parse import urlsplit

from loops.core.checks import NAME

EVERY_TEAM = "*"
_WHO = rf"(?P<team>\*|{NAME.pattern})?(?:@(?P<group>{NAME.pattern}))?"
_ENTRY = re.compile(rf"(?:{_WHO}(?<=.)=)?(?P<url>(?P<scheme>[A-Za-z0-9]{{1,32}})://.*)")
_SHORTEST_KEY = 24
_MAKE_A_SECRET = 'Make one with: echo "whsec_$(openssl rand -base64 32)"'


class Channel(StrEnum):
    WEBHOOK = auto()
    NOTIFICATION = auto()

    @property
    def variable(self) -> str:
        return "COUNTERSIGN_WEBHOOK_URLS" if self == Channel.WEBHOOK else "COUNTERSIGN_NOTIFY_URLS"


@dataclass(frozen=True)
class Address:
    channel: Channel
    team: str
    name: str  # Holds no secret, and stays the same when a token or a path is corrected.
    url: str = field(repr=False)
    group: str = ""

    def hears(self, team: str, groups: Collection[str] = ()) -> bool:
        """Whether this address is told of an event of this team. A group's address hears only of what concerns it."""
        return self.team in (EVERY_TEAM, team) and (not self.group or self.group in groups)

    def can_replace(self, name: str) -> bool:
        """Whether this address may be told all that the address of that name was told."""
        old = _ENTRY.fullmatch(name)
        return old is not None and self.hears(old["team"] or "", [old["group"] or ""])


def read_addresses(channel: Channel, text: str) -> list[Address]:
    """Parse a channel's environment variable.

    Entries are `URL`, `TEAM=URL` or `*=URL`. For a group they are `@GROUP=URL`, `TEAM@GROUP=URL` or `*@GROUP=URL`.
    White space separates them, because Apprise's URLs may hold commas.
    """
    addresses: list[Address] = []
    alike: Counter[str] = Counter()
    for number, entry in enumerate(dict.fromkeys(text.split()), 1):
        try:
            team, group, url, shown = _read_entry(channel, entry.rstrip(","))
        except ValueError as error:
            raise ValueError(f"{channel.variable}: address {number} {error}.") from None
        who = f"{team}@{group}" if group else team
        name = f"{who}={shown}" if who else shown
        alike[name] += 1
        if alike[name] > 1:
            name = f"{name} #{alike[name]}"
        addresses.append(Address(channel, team, name, url, group))
    return addresses


def read_keys(secrets: list[str], *, needed: bool) -> list[bytes]:
    """Decode the secrets that sign webhooks. While one is being replaced there are two, and both sign each webhook."""
    if needed and not secrets:
        raise ValueError(f"Webhooks are signed, so set COUNTERSIGN_WEBHOOK_SECRET. {_MAKE_A_SECRET}")
    try:
        keys = [base64.b64decode(secret.removeprefix("whsec_"), validate=True) for secret in secrets]
    except ValueError:
        keys = [b""]
    if any(len(key) < _SHORTEST_KEY for key in keys):
        rule = f"whsec_ and then {_SHORTEST_KEY} or more bytes in Base64"
        raise ValueError(f"COUNTERSIGN_WEBHOOK_SECRET must be {rule}. {_MAKE_A_SECRET}")
    return keys


def _read_entry(channel: Channel, entry: str) -> tuple[str, str, str, str]:
    """Return an entry's team, group and URL, and the part of the URL that is safe to show."""
    found = _ENTRY.fullmatch(entry)
    if not found:
        raise ValueError("must be URL, TEAM=URL or *=URL, with @GROUP before the = for a group")
    if re.search(rf",(?:{_WHO}=)?\w+://", entry):
        raise ValueError("runs into the next one: put a space between addresses")
    # In Apprise's URLs even the host may be a token.
    shown = _origin(found["url"]) if channel == Channel.WEBHOOK else f"{found['scheme'].lower()}://"
    return found["team"] or "", found["group"] or "", found["url"], shown


def _origin(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and len(parts.hostname) < 256 and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    except ValueError:
        pass
    raise ValueError("must be an http or https URL")
