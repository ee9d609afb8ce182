"""Where the server is, and how to sign in to it."""

import ipaddress
from typing import Any

import httpx


def http_options(url: str, token: str) -> dict[str, Any]:
    """Check the address and the token, and give what an httpx client needs to use them."""
    host = _host_of(url)
    if not host:
        raise ValueError("url must be Countersign's address, such as https://countersign.example.com")
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise ValueError("token must be one that 'countersign token' printed")
    return {
        "base_url": f"{url.rstrip('/')}/api/v1/",
        "headers": {"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
        "trust_env": not _is_this_machine(host),  # A proxy could not reach it, and would see the token.
    }


def _host_of(url: object) -> str:
    """Give the host of an http or https address with no credentials, to which a path can be added, or else ''."""
    if not isinstance(url, str) or not set(url).isdisjoint(" ?#"):
        return ""
    try:
        parts = httpx.URL(url)
    except httpx.InvalidURL:
        return ""
    has_a_port = parts.port is None or 0 < parts.port < 65536
    return parts.host if parts.scheme in ("http", "https") and has_a_port and not parts.userinfo else ""


def _is_this_machine(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
