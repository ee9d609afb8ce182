"""Checks on the numbers in a declaration."""

import math
from decimal import Decimal

_CENTURY = 100 * 365 * 86400


def require_count(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise ValueError(f"{name} must be a whole number from {least} up, not {value!r}")


def require_positive(name: str, value: object) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float | Decimal)
        or not math.isfinite(value)
        or value <= 0
    ):
        raise ValueError(f"{name} must be a number above 0, not {value!r}")


def require_seconds(name: str, value: float) -> None:
    require_positive(name, value)
    if value > _CENTURY:
        raise ValueError(f"{name} must be at most {_CENTURY} seconds, not {value!r}")
