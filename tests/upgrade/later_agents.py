"""`agents.py`, and what 0.2.0 added: an external agent, allowances, and writes that finish later."""

from decimal import Decimal
from pathlib import Path

from first_agents import LEDGER, refund, shop  # noqa: F401

from loops import Accepted, Allowance, Context, ExternalAgent, write_tool


@write_tool(by_caller=True, subject="order")
def ship(order: str) -> dict:
    """Ship an order."""


@write_tool(subject="order")
def wire(order: str) -> Accepted:
    """Send a transfer, which settles once the file `settled` exists."""
    return Accepted("tr_1")


@wire.reconcile
def find_wire(ctx: Context, order: str) -> dict | None:
    return {"transfer": ctx.reference} if Path("settled").exists() else None


@write_tool(subject="order")
def voucher(ctx: Context, order: str, amount: Decimal) -> str:
    """Give a voucher. Policy approves 200 a day in all."""
    with LEDGER.open("a") as ledger:
        print(order, amount, ctx.operation_id, file=ledger)
    return "given"


voucher.approvals(lambda order, amount: Allowance("vouchers", spend=amount, limit=200))
desk = ExternalAgent("desk", tools=[refund, ship, wire, voucher], team="support")
