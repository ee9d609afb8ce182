"""The campaign's agent, loaded by the server and the workers. Its tools pay through the bank over HTTP."""

import os
import runpy
from pathlib import Path

import httpx

from loops import Agent, Budget, Context, Model, Preview, ToolError, read_tool, write_tool

TIMEOUT = float(os.environ["WRITE_TIMEOUT"])
bank = httpx.Client(base_url=os.environ["BANK_URL"], trust_env=False, timeout=60, params={"pid": os.getpid()})

if guard := os.environ.get("REMOVED_GUARD"):
    runpy.run_path(str(Path(__file__).with_name("sabotage.py")))["GUARDS"][guard]()


def _pay(ctx, order, amount, ref):
    payment = {"operation": ctx.operation_id, "order": order, "amount": amount, "ref": ref}
    reply = bank.post("/pay", json={**payment, "deadline": ctx.deadline.timestamp()})
    if reply.status_code == 402:
        raise ToolError("DECLINED", "The bank declined.")
    return reply.raise_for_status().json()


@read_tool(retries=1)
def get_order(order: str) -> dict:
    """Look up an order."""
    return bank.post("/order", json={"order": order}).json()


@write_tool(subject="order", timeout=TIMEOUT)
def refund(ctx: Context, order: str, amount: int, ref: str) -> dict:
    """Refund an order. The bank can say afterwards whether it did."""
    return _pay(ctx, order, amount, ref)


@refund.preview
def describe(order: str, amount: int, ref: str) -> Preview:
    paid = get_order(order)["paid"]
    return Preview(f"Refund {amount} on {order}", changes={"Refunded": (paid, paid + amount)})


@refund.approvals
def approvals(order: str, amount: int, ref: str) -> int:
    return amount // 100


@refund.reconcile
def find(ctx: Context, order: str, amount: int, ref: str) -> dict:
    if bank.post("/find", json={"operation": ctx.operation_id}).json()["found"]:
        return {"paid": amount}
    raise ToolError("NOT_FOUND", "The bank has no such payment.")


@write_tool(timeout=TIMEOUT)
def voucher(ctx: Context, order: str, amount: int, ref: str) -> dict:
    """Send a voucher. Only a person can find out whether it went."""
    return _pay(ctx, order, amount, ref)


model = Model("deepseek-flash", base_url=os.environ["PROVIDER_URL"], stream=True)
shop = Agent("shop", model=model, tools=[get_order, refund, voucher], budget=Budget(retries=8))
