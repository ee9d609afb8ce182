"""Check the ledger of allowances against the operations, which are checked against the log."""

from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal

from loops.models import Operation, Purse, Spend
from loops.policy import allowances

_MOST = 20


def problems() -> Iterator[str]:
    unspent = Operation.objects.filter(by_policy=True, spent=None).exclude(allowance="")
    for operation_id in unspent.values_list("pk", flat=True)[:_MOST]:
        yield f"Operation {operation_id} was approved under an allowance, and its spend is missing."
    totals: dict[str, Decimal] = defaultdict(Decimal)
    for spend in Spend.objects.select_related("operation", "purse").iterator():
        totals[spend.purse_id] = allowances.total([totals[spend.purse_id], spend.counted])
        if not _matches(spend, spend.operation):
            yield f"The spend of operation {spend.pk} is not what the operation says."
    for purse in Purse.objects.iterator():
        if Decimal(purse.total_text) != totals.get(purse.pk, 0):
            yield f"A total of the allowance {purse.name} is not the sum of its spends."


def _matches(spend: Spend, operation: Operation) -> bool:
    """A write that went back to people may have other terms by now, and an erased one has none."""
    if not operation.holds_its_spend:
        return spend.given_back
    is_as_approved = operation.spend in ("", f"{spend.purse_id} {spend.amount_text}")
    sent_at, dispatched_at = spend.sent_at, operation.dispatched_at
    is_aged_fairly = sent_at is None or (dispatched_at is not None and sent_at >= dispatched_at)
    return is_as_approved and is_aged_fairly and not spend.given_back
