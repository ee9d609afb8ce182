from collections import Counter
from decimal import Decimal

from loops.core import jsontext


def assert_trustworthy(task, ledger):
    """No write without the approvals for its digest, none twice, and none that the record denies or invents."""
    operations = {operation.pk: operation for operation in task.operations.all()}
    paid = [(key, amount) for key, _, amount in ledger if key in operations]
    assert max(Counter(key for key, _ in paid).values(), default=0) <= 1
    for key, amount in paid:
        operation = operations[key]
        approvers = {d.account_id for d in operation.decisions.filter(verdict="approve", digest=operation.digest)}
        assert len(approvers) >= (2 if Decimal(amount) > 500 else 1)
        assert Decimal(amount) == jsontext.loads(operation.revisions.get(digest=operation.digest).arguments)["amount"]
        assert operation.state in ("dispatched", "unknown", "succeeded")
    assert {key for key, operation in operations.items() if operation.state == "succeeded"} <= set(dict(paid))
    assert task.stop_reason != "internal_error" or not task.trace, task.trace
    if task.has_ended:
        assert not task.proposals.filter(result=None).exists()
        assert all(operation.ended_at and not operation.claim for operation in operations.values())
