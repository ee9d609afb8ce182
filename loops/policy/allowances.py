"""An allowance's arithmetic. No sum is ever rounded."""

from collections.abc import Iterable
from decimal import Decimal
from functools import reduce

from loops.core.digests import EXACT
from loops.policy.declarations import Allowance

_UNITS = {"day": 86400, "hour": 3600, "minute": 60}


def total(amounts: Iterable[Decimal]) -> Decimal:
    return reduce(EXACT.add, amounts, Decimal(0))


def less(whole: Decimal, part: Decimal) -> Decimal:
    return EXACT.subtract(whole, part)


def shortfall(allowance: Allowance, used: Decimal) -> str | None:
    """Say why the allowance does not cover its spend after others have `used` this much, or return None."""
    if total([used, allowance.spend]) <= allowance.limit:
        return None
    figures = f"{used:f} of {allowance.limit:f} was used in the last {window_in_words(allowance.seconds)}"
    return f"The allowance {allowance.name} does not cover {allowance.spend:f} more: {figures}."


def window_in_words(seconds: float) -> str:
    """Use the largest unit that divides the window, as in "day" or "90 minutes"."""
    for unit, size in _UNITS.items():
        if seconds % size == 0:
            return unit if seconds == size else f"{seconds / size:g} {unit}s"
    return "second" if seconds == 1 else f"{seconds:g} seconds"


def plain(amount: Decimal) -> str:
    """Write an amount in one way for each value, so that 10.00 is 10."""
    return f"{EXACT.normalize(amount):f}"
