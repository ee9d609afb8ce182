"""What tokens cost. Prices are for a million tokens, in whatever currency the user keeps to."""

from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import Any

from loops.core.completion import Usage

Prices = Mapping[str, Decimal | float | str]
_KINDS = ("input", "cached_input", "cache_write", "output")


def exact_prices(prices: Any, setting: str) -> dict[str, Decimal]:
    """Return a price for every kind of token. If `prices` will not do, the ValueError begins with `setting`."""
    if not (isinstance(prices, Mapping) and {"input", "output"} <= set(prices) <= set(_KINDS)):
        rule = "must map input, output and optionally cached_input and cache_write to the price of a million tokens"
        raise ValueError(f"{setting} {rule}.")
    exact = {}
    for kind in _KINDS:
        try:
            exact[kind] = Decimal(str(prices.get(kind, prices["input"])))
        except InvalidOperation:
            exact[kind] = Decimal("NaN")
        if not (exact[kind].is_finite() and exact[kind] >= 0):
            raise ValueError(f"{setting} must give {kind} a number from 0 up.")
    return exact


def cost_of(usage: Usage, prices: Prices | None) -> Decimal | None:
    """Return what this usage costs, or None if there are no prices or the provider gave no counts."""
    if prices is None or usage.input is None or usage.output is None:
        return None
    cached = min(usage.cached_input or 0, usage.input)
    output = max(usage.output, (usage.total or 0) - usage.input)  # Gemini counts thinking in the total alone.
    written = min(usage.cache_write or 0, usage.input - cached)
    fresh = usage.input - cached - written
    counts = {"input": fresh, "cached_input": cached, "cache_write": written, "output": output}
    return sum((Decimal(prices[kind]) * count for kind, count in counts.items()), Decimal(0)) / 1_000_000
