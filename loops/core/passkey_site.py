"""The one address at which passkeys work. A browser ties each one to a host's name, and signs the origin."""

from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}
NO_SITE = (
    "Browsers allow passkeys only on localhost, or over https on a host's name. Set COUNTERSIGN_URL to such an address."
)


@dataclass(frozen=True)
class Site:
    host: str  # WebAuthn calls this the relying party's id.
    origin: str


def site_of(public_url: str) -> Site | None:
    """Return where a console with this address takes passkeys, or None if no browser would allow them there."""
    address = urlsplit(public_url)
    host = address.hostname or ""
    try:
        if not ip_address(host).is_loopback:
            return None
        host = "localhost"
    except ValueError:
        host = host.encode("idna").decode()
    if address.scheme != "https" and host.rpartition(".")[2] != "localhost":
        return None
    port = "" if address.port in (None, _DEFAULT_PORTS.get(address.scheme)) else f":{address.port}"
    return Site(host, f"{address.scheme}://{host}{port}")
