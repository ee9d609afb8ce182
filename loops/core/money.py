"""Amounts of money. They are exact decimals in whole units, such as euros, and are stored as text."""

import re
from decimal import Decimal

MOST_DIGITS = 30  # On either side of the decimal mark.
_STORED = re.compile(r"-?[0-9]+(\.[0-9]+)?")

# ISO 4217 gives every other currency two decimal places. Babel is no help here, because it follows everyday use, in
# which the Iraqi dinar, for one, has none.
_CURRENCIES_BY_EXPONENT = {
    0: "BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX UYI VND VUV XAF XOF XPF",
    3: "BHD IQD JOD KWD LYD OMR TND",
    4: "CLF UYW",
}
_EXPONENTS = {code: places for places, codes in _CURRENCIES_BY_EXPONENT.items() for code in codes.split()}


def require_amount(what: str, amount: object, currency: object) -> None:
    from babel.numbers import is_currency  # It is slow to import, and most commands never need it.

    if isinstance(amount, bool) or not isinstance(amount, int | Decimal):
        raise ValueError(f"{what}: amount must be a Decimal or an integer, not {type(amount).__name__}")
    exact = Decimal(amount)
    if not exact.is_finite() or exact.adjusted() >= MOST_DIGITS or int(exact.as_tuple().exponent) < -MOST_DIGITS:
        raise ValueError(f"{what}: amount must be a number with at most {MOST_DIGITS} digits on either side of the dot")
    if not isinstance(currency, str) or not currency.isascii() or not is_currency(currency.upper()):
        raise ValueError(f"{what}: an amount needs its currency as an ISO 4217 code such as 'EUR', not {currency!r}")


def as_text(amount: Decimal | int) -> str:
    return f"{Decimal(amount):f}"


def from_text(stored: str) -> Decimal:
    """Read a stored amount. One that was spoiled in the database gives NaN, so that the audit pages still open."""
    return Decimal(stored if _STORED.fullmatch(stored) else "NaN")


def same_amount(one: str, other: str) -> bool:
    """Whether two stored amounts are equal, as 12.5 and 12.50 are. Empty text stands for no amount."""
    if not one or not other:
        return one == other
    return from_text(one) == from_text(other)


def exponent(currency: str) -> int:
    """Give the number of decimal places that a currency's minor unit stands for."""
    return _EXPONENTS.get(currency, 2)


def in_words(amount: str | Decimal, currency: str) -> str:
    """Write an amount such as "1,234.50 EUR". It never rounds, and gives the code, since currencies share signs."""
    exact = from_text(amount) if isinstance(amount, str) else amount
    needed = len(f"{exact:f}".partition(".")[2].rstrip("0"))
    return f"{exact:,.{max(needed, exponent(currency))}f} {currency}"
