"""Checks on the values in a declaration."""

import ipaddress
import math
import re
from decimal import Decimal
from urllib.parse import urlsplit

NAME = re.compile(r"\w[\w.-]{0,63}")  # Of an agent, a team, a group or an allowance.
_CENTURY = 100 * 365 * 86400


def require_count(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise ValueError(f"{name} must be a whole number from {least} up, not {value!r}")


def require_positive(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal) or not _is_positive(value):
        raise ValueError(f"{name} must be a number above 0, not {value!r}")


def _is_positive(number: float | Decimal) -> bool:
    return math.isfinite(number) and number > 0


def require_seconds(name: str, value: float) -> None:
    require_positive(name, value)
    if value > _CENTURY:
        raise ValueError(f"{name} must be at most {_CENTURY} seconds, not {value!r}")


def is_base_url(url: object) -> bool:
    """Whether this is an http or https address, with no credentials, to which a path can be added."""
    if not isinstance(url, str) or not url.isprintable() or not set(url).isdisjoint(" ?#"):
        return False
    try:
        parts = urlsplit(url)
        return (
            parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and "@" not in parts.netloc
        )
    except ValueError:
        return False


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
