"""The campaign's agent, loaded by the server and the workers. Its tools pay through the bank over HTTP."""

import os
import runpy
from pathlib import Path

import httpx

from loops import (
    Accepted,
    Agent,
    Allowance,
    Budget,
    Context,
    ExternalAgent,
    Model,
    Preview,
    ToolError,
    read_tool,
    write_tool,
)

TIMEOUT, ALLOWANCE = float(os.environ["WRITE_TIMEOUT"]), int(os.environ["ALLOWANCE"])
WORKER = os.getpgid(0)  # Its process id, which its children know it by too.
bank = httpx.Client(base_url=os.environ["BANK_URL"], trust_env=False, timeout=600, params={"pid": WORKER}, verify=False)

for guard in os.environ["REMOVED_GUARDS"].split():
    runpy.run_path(str(Path(__file__).with_name("sabotage.py")))["GUARDS"][guard]()


def _pay(ctx, order, amount, ref, route="/pay"):
    payment = {"operation": ctx.operation_id, "order": order, "amount": amount, "ref": ref}
    reply = bank.post(route, json={**payment, "deadline": ctx.deadline.timestamp()})
    if reply.status_code != 402:
        reply.raise_for_status()
    with Path("results").open("a") as results:  # From here on, this process knows what came of it.
        results.write(f"{ctx.operation_id} {WORKER}\n")
    if reply.status_code == 402:
        raise ToolError("DECLINED", "The bank declined.")
    return reply.json()


@read_tool(retries=1)
def get_order(order: str) -> dict:
    """Look up an order."""
    return bank.post("/order", json={"order": order}).json()


# The few approvers edit requests too, so barring authors would leave some requests with nobody to approve them.
@write_tool(subject="order", timeout=TIMEOUT, self_approval=True)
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
def find(ctx: Context, order: str, amount: int, ref: str) -> dict | Accepted:
    answer = bank.post("/find", json={"operation": ctx.operation_id}).json()
    if answer["under_way"]:
        return Accepted(ref)
    if answer["found"]:
        return {"paid": amount}
    raise ToolError("NOT_FOUND", "The bank has no such payment.")


@write_tool(timeout=TIMEOUT, self_approval=True)
def voucher(ctx: Context, order: str, amount: int, ref: str) -> dict:
    """Send a voucher. Only a person can find out whether it went."""
    return _pay(ctx, order, amount, ref)


@write_tool(timeout=TIMEOUT, self_approval=True)
def credit(ctx: Context, order: str, amount: int, ref: str) -> dict:
    """Give a customer credit, which policy approves up to an allowance."""
    return _pay(ctx, order, amount, ref)


@credit.approvals
def allowance(order: str, amount: int, ref: str) -> Allowance:
    return Allowance("credits", spend=amount, limit=ALLOWANCE, key=order)


@write_tool(subject="order", timeout=TIMEOUT, self_approval=True)
def wire(ctx: Context, order: str, amount: int, ref: str) -> Accepted:
    """Wire money. The bank accepts it at once, and some wires come back."""
    _pay(ctx, order, amount, ref, "/wire")
    return Accepted(ref)


@write_tool(by_caller=True, subject="order", timeout=TIMEOUT, self_approval=True)
def transfer(order: str, amount: int, ref: str) -> dict:
    """Send money from the outside agent's own process."""


for tool in (credit, wire, transfer):
    tool.reconcile(find)
tools = [get_order, refund, voucher, credit, wire]
desk = ExternalAgent("desk", tools=[*tools, transfer])
model = Model("deepseek-flash", base_url=os.environ["PROVIDER_URL"], stream=True)
shop = Agent("shop", model=model, tools=tools, budget=Budget(retries=8, seconds=86_400))
