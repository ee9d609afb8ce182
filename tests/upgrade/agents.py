"""An agents file written against the first release. Every release serves it. An order's name says how the bank acts."""

import os
import threading
from decimal import Decimal
from pathlib import Path

from loops import Agent, Context, Model, Preview, ToolError, read_tool, write_tool

LEDGER = Path("ledger")


def hang_if(order, name):
    """Only under the release, whose process is then killed."""
    if order == name and os.environ.get("HANGING"):
        Path(name).touch()
        threading.Event().wait()


@read_tool
def get_order(order: str) -> dict:
    """Look up an order."""
    hang_if(order, "killed-reading")
    return {"order": order, "customer": "Zoë \x00 Łódź", "paid": Decimal("1000.10")}


@write_tool(subject="order", sensitive=["card"], timeout=15)
def refund(ctx: Context, order: str, amount: Decimal, card: str) -> dict:
    """Refund an order. The bank deduplicates nothing."""
    if order == "declined":
        raise ToolError("DECLINED", "The card has been closed.")
    hang_if(order, "killed-before-paying")
    with LEDGER.open("a") as ledger:
        print(order, amount, ctx.operation_id, file=ledger)
    hang_if(order, "killed-after-paying")
    if order.startswith("unanswered"):
        raise ConnectionResetError
    return {"refunded": amount}


@refund.preview
def describe(order: str, amount: Decimal, card: str) -> Preview:
    return Preview(f"Refund ${amount} on {order} to {card}", changes={"Paid": (1000, 1000 - amount)})


@refund.approvals
def count(order: str, amount: Decimal, card: str) -> int:
    return 2 if amount > 500 else 1 if amount > 1 else 0


@refund.reconcile
def find(ctx: Context, order: str, amount: Decimal, card: str) -> dict | None:
    if order.startswith("unanswered"):
        return None
    if ctx.operation_id not in LEDGER.read_text():
        raise ToolError("NOT_THERE", "The ledger has no such refund.")
    return {"refunded": amount}


@write_tool
def close(order: str, note: str) -> str:
    """It has no hooks and nothing sensitive, so a bundle holds its preview."""
    return "closed"


@write_tool(expires=1)
def reserve(order: str) -> str:
    """Nobody approves this in time."""
    return "reserved"


model = Model("deepseek-flash", base_url=os.environ["PROVIDER_URL"])
shop = Agent("shop", model=model, tools=[get_order, refund, close, reserve], team="support")
