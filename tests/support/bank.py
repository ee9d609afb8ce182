"""A bank that deduplicates nothing, and tools for it. Each test makes its own."""

from decimal import Decimal
from typing import Annotated

from pydantic import Field

from loops import Context, Preview, ToolError, read_tool, write_tool
from loops.providers.scripted import call

Amount = Annotated[Decimal, Field(gt=0)]


def refund_call(amount=10, order_id="A1", **options):
    return call("refund", {"order_id": order_id, "amount": amount}, **options)


def order_call(order_id="A1", **options):
    return call("get_order", {"order_id": order_id}, **options)


class Bank:
    """Set an `on_...` attribute to a function to change what a tool or hook does. Options go to the write tool."""

    def __init__(self, **options):
        self.ledger, self.reads = [], []  # The ledger holds (operation id, order, amount).
        self.on_read = self.on_preview = self.before_paying = self.after_paying = self.on_reconcile = lambda: None
        self.approvals = lambda amount: 2 if amount > 500 else 1

        @read_tool
        def get_order(order_id: str) -> dict:
            """Look up an order."""
            self.reads.append(order_id)
            return self.on_read() or {"order_id": order_id, "paid": self.paid(order_id)}

        @write_tool(**{"subject": "order_id", **options})
        def refund(ctx: Context, order_id: str, amount: Amount, note: str = "") -> dict:
            """Refund an order."""
            self.before_paying()
            self.ledger.append((ctx.operation_id, order_id, amount))
            return self.after_paying() or {"refunded": amount}

        @refund.preview
        def describe(order_id: str, amount: Amount, note: str) -> Preview:
            self.on_preview()
            paid = self.paid(order_id)
            if amount > paid:
                raise ToolError("TOO_MUCH", f"Only {paid} is left.")
            return Preview(f"Refund ${amount} on order {order_id}", changes={"Paid": (paid, paid - amount)})

        @refund.approvals
        def count(order_id: str, amount: Amount, note: str) -> int:
            return self.approvals(amount)

        @refund.reconcile
        def find(order_id: str, amount: Amount, note: str) -> dict | None:
            return self.on_reconcile()

        self.tools = get_order, refund

    def paid(self, order_id):
        return 1000 - sum(amount for _, order, amount in self.ledger if order == order_id)


def raises(error):
    def raiser(*_):
        raise error

    return raiser
