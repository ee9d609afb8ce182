"""Filter operations by amount, and total what was sent."""

from collections import defaultdict
from decimal import Decimal
from typing import NamedTuple

from django.db.models import Count, DecimalField, Q, QuerySet, Value
from django.db.models.functions import Cast, NullIf
from django.db.models.lookups import GreaterThanOrEqual, LessThanOrEqual

from loops.core import money
from loops.core.digests import EXACT
from loops.core.vocabulary import State
from loops.models import Operation

# A write that failed was sent too, but it is known to have moved nothing.
_COUNTED = (State.SUCCEEDED, State.ACCEPTED, State.UNKNOWN, State.DISPATCHED)
_AS_NUMBER = Cast(
    NullIf("amount", Value("")), DecimalField(max_digits=2 * money.MOST_DIGITS, decimal_places=money.MOST_DIGITS)
)


class Sent(NamedTuple):
    """The total of one currency's writes in one state."""

    currency: str
    state: State
    amount: Decimal
    writes: int


def between(least: Decimal | None, most: Decimal | None, currency: str) -> Q:
    """Return a filter for the amounts in this range, both ends included. SQLite compares only the first 15 digits."""
    condition = ~Q(amount="")
    if currency:
        condition &= Q(currency=currency)
    if least is not None:
        condition &= Q(GreaterThanOrEqual(_AS_NUMBER, least))
    if most is not None:
        condition &= Q(LessThanOrEqual(_AS_NUMBER, most))
    return condition


def sent(operations: QuerySet[Operation]) -> dict[str, list[Sent]]:
    """Total what was sent, by currency and state. Python does the adding, because SQLite would use floating point."""
    sums: dict[tuple[str, str], Decimal] = defaultdict(Decimal)
    counts: dict[tuple[str, str], int] = defaultdict(int)
    with_amount = operations.exclude(amount="").filter(state__in=_COUNTED)
    groups = with_amount.values_list("state", "currency", "amount").annotate(count=Count("*"))
    for state, currency, amount, count in groups:
        sums[currency, state] = EXACT.fma(money.from_text(amount), count, sums[currency, state])
        counts[currency, state] += count
    by_currency: dict[str, list[Sent]] = {}
    for currency in sorted({currency for currency, _ in counts}):
        states = [state for state in _COUNTED if (currency, state) in counts]
        by_currency[currency] = [
            Sent(currency, state, sums[currency, state], counts[currency, state]) for state in states
        ]
    return by_currency


def total(parts: list[Sent]) -> Decimal:
    amount = Decimal(0)
    for part in parts:
        amount = EXACT.add(amount, part.amount)
    return amount
