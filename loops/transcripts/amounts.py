"""The numbers in a text or a JSON field: what each is worth, and whether it can be money.

A conversation is full of seats, days and weights, so a wrong amount often equals one of them. An amount is therefore
compared only with figures that can be money, in the same unit and currency.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

from loops.transcripts import figures

PLAIN_NUMBER = re.compile(r"-?[0-9]{1,24}(\.[0-9]{1,24})?")
MONEY_NAMES = frozenset({"amount", "price", "fee", "cost", "cents", "balance", "tip", "discount"})
# In a result these name money too. An argument called "total" or "limit" may as well be a count.
_PAYMENT_NAMES = MONEY_NAMES | {
    *("total", "subtotal", "paid", "refund", "refunded", "refundable", "charge", "charged", "due", "owed", "tax"),
    *("credit", "deposit", "fare", "payment", "postage", "shipping", "remaining", "value"),
}
_MEASURES = frozenset(
    {
        *("count", "quantity", "qty", "item", "seat", "stock", "page", "point", "percent", "rating", "weight", "kg"),
        *("cm", "km", "mile", "year", "month", "week", "day", "night", "hour", "minute", "second", "time", "date"),
    }
)
_DOLLARS = frozenset({"USD", "CAD", "AUD", "NZD", "SGD", "HKD", "TWD", "MXN", "BRL", "ARS", "CLP", "COP", "UYU"})
# The currencies that each sign, word or code may stand for.
_CURRENCIES = {
    **dict.fromkeys(("$", "dollar", "dollars"), _DOLLARS),
    **dict.fromkeys(("€", "euro", "euros"), frozenset({"EUR"})),
    "£": frozenset({"GBP"}),
    "₹": frozenset({"INR"}),
    "¥": frozenset({"JPY", "CNY"}),
    **{code.lower(): frozenset({code}) for code in (*_DOLLARS, "EUR", "GBP", "INR", "JPY", "CNY", "CHF")},
}
_MONTH = re.compile(r"(jan|febr)uary|march|april|may|june|july|august|(septem|octo|novem|decem)ber")
_NAME_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SPACED_THOUSANDS = re.compile(r"(?<![\w.,-])\d{1,3}(?: \d{3}){1,6}(?!\d)")
_BEFORE = re.compile(r"([$€£¥₹]|(?<![a-z])[a-z]+)\s?\Z")
_ENDING = re.compile(r"\W{0,8}\Z")
_AFTER = re.compile(r"[\s-]?([$€£¥₹%]|[a-z]+)")


@dataclass(frozen=True)
class Figure:
    written: Decimal
    in_cents: bool | None = None  # None: a bare whole number in a field, which may count either.
    can_be_money: bool = True
    currencies: frozenset[str] = frozenset()  # Empty if nothing says.

    @property
    def worth(self) -> Decimal:
        return self.written / 100 if self.in_cents else self.written

    def equals(self, other: "Figure") -> bool:
        """4990 cents are 49.90, and are never 4,990 dollars."""
        is_unit_unknown = self.in_cents is None or other.in_cents is None
        return self.worth == other.worth or (is_unit_unknown and self.written == other.written)

    def is_in_another_currency(self, other: "Figure") -> bool:
        return bool(self.currencies and other.currencies) and self.currencies.isdisjoint(other.currencies)


def words_of(name: str) -> list[str]:
    return [word.lower() for word in _NAME_PART.findall(name)]


def is_named_as_money(names: Sequence[str]) -> bool:
    """Whether a field's name, or the one above it, speaks of money, as in `prices.economy`."""
    return any(_has_one_of(_PAYMENT_NAMES, name) for name in names)


def in_field(names: Sequence[str], text: str, *, money_is_elsewhere: bool) -> Iterator[Figure]:
    """Read the figures in a field's text, which is in lower case. `names` lead to the field, the outermost first.

    If the same document names other fields as money, then a whole number in this one is taken for something else.
    """
    name = names[-1] if names else ""
    is_measure = _has_one_of(_MEASURES, name) and not _has_one_of(MONEY_NAMES, name)
    in_cents = "cents" in words_of(name)
    is_likely = not is_measure and (not money_is_elsewhere or is_named_as_money(names))
    if PLAIN_NUMBER.fullmatch(text):  # A program wrote it, so its point is a decimal point.
        number = abs(Decimal(text))
        unit = in_cents if in_cents or "." in text else None
        yield Figure(number, unit, is_likely or (not is_measure and _has_fraction(number)))
        return
    for token in tokens_of(text):
        if figure := in_prose(token, is_likely=is_likely):
            yield figure


def tokens_of(text: str) -> Iterator[re.Match[str]]:
    """Split prose into words and numbers. "1 250,00" is one number, and holds no 250."""
    return figures.TOKEN.finditer(_SPACED_THOUSANDS.sub(lambda found: found[0].replace(" ", "\u00a0"), text))


def in_prose(token: re.Match[str], *, is_likely: bool) -> Figure | None:
    """Read a token as a number. `is_likely` says whether it can be money if the words around it do not tell."""
    quantity = figures.WITH_UNIT.fullmatch(token[0].lower())
    readings = figures.readings_of(quantity[1]) if quantity else []
    if not quantity or not readings:
        return None
    number = max(readings)  # To a person, "1.500 €" and "$1,500" are both fifteen hundred.
    start, end = token.start() + quantity.start(1), token.start() + quantity.end(1)
    before = _BEFORE.search(token.string[max(start - 12, 0) : start].lower())
    after = _AFTER.match(token.string[end : end + 12].lower())
    previous, following = before[1] if before else "", after[1] if after else ""
    currencies = _CURRENCIES.get(previous) or _CURRENCIES.get(following) or frozenset()
    is_joined = end < token.end()  # Such as 250ml or $15k.
    if currencies:
        return Figure(number, False, not is_joined or following in _CURRENCIES, currencies)
    if following == "cents":
        return Figure(number, True)
    # A small number counts things or numbers a list, unless the text ends with it, as "Make it 5." does.
    is_small = quantity[1].isdigit() and number <= figures.SMALL and not _ENDING.match(token.string, end)
    is_count = is_small or following.removesuffix("s") in _MEASURES
    is_day = number <= 31 and any(map(_MONTH.fullmatch, (previous, following)))
    is_other = is_joined or start > token.start() or following == "%" or is_count or is_day
    return Figure(number, False, not is_other and (is_likely or _has_fraction(number)))


def _has_fraction(number: Decimal) -> bool:
    return number != number.to_integral_value()


def _has_one_of(words: frozenset[str], name: str) -> bool:
    return any(word in words or word.removesuffix("s") in words for word in words_of(name))
