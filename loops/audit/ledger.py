"""Check the ledger of allowances against the log and the operations."""

from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal

from django.db.models import OuterRef, Subquery

from loops.audit import facts
from loops.audit.models import Entry
from loops.models import AllowanceTotal, Operation, Spend
from loops.models.allowances import AllowanceSecret
from loops.policy import allowances

_MOST_REPORTED = 20


def problems() -> Iterator[str]:
    unspent = Operation.objects.filter(by_policy=True, spent=None).exclude(allowance="")
    for operation_id in unspent.values_list("pk", flat=True)[:_MOST_REPORTED]:
        yield f"Operation {operation_id} was approved under an allowance, and its spend is missing."
    totals: dict[str, Decimal] = defaultdict(Decimal)
    secret = AllowanceSecret.objects.values_list("secret", flat=True).first() or ""
    approvals = Entry.objects.filter(task=OuterRef("operation__task"), operation=OuterRef("pk"))
    first_approval = approvals.filter(kind="operation.approve").order_by("number").values("facts")[:1]
    for spend in Spend.objects.select_related("operation", "total").annotate(said=Subquery(first_approval)).iterator():
        totals[spend.total_id] = allowances.total([totals[spend.total_id], spend.counted])
        if facts.of_spend(secret, f"{spend.total_id} {spend.amount_text}") not in (spend.said or ""):
            yield f"The spend of operation {spend.pk}, or the key of its allowance's total, is not what the log says."
        elif not _matches(spend, spend.operation):
            yield f"The spend of operation {spend.pk} is not what the operation says."
    for total in AllowanceTotal.objects.iterator():
        if Decimal(total.total_text) != totals.get(total.pk, 0):
            yield f"A total of the allowance {total.name} is not the sum of its spends."


def _matches(spend: Spend, operation: Operation) -> bool:
    """Whether a spend agrees with its operation.

    It must have been given back exactly if the operation no longer holds it. It must not be dated before the dispatch,
    or it would leave the allowance's period too soon.
    """
    if not operation.holds_its_spend:
        return spend.given_back
    if spend.given_back:
        return False
    if spend.sent_at is None:
        return True
    return operation.dispatched_at is not None and spend.sent_at >= operation.dispatched_at
