"""The demo shop's tools. Each is narrow, and takes the customer from `ctx`, never from an argument."""

import time
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import Field

from loops import Accepted, Allowance, Approvers, Context, Preview, ToolError, read_tool, write_tool
from loops.demo.shop import CLOSED_ACCOUNTS, FLAKY_ORDERS, Books, books, still_paid

Unit = Literal["mm", "cm", "m"]
OrderId = Annotated[str, Field(pattern=r"^[A-Z]-[0-9]{4}$", description="For example A-1001.")]
Amount = Annotated[Decimal, Field(gt=0, decimal_places=2, description="In dollars.")]
Subject = Annotated[str, Field(min_length=1, max_length=120)]
Body = Annotated[str, Field(min_length=1, max_length=2000)]
FREE_UP_TO, FINANCE_ABOVE = 10, 500
PASSKEY_ABOVE = 300
_TRANSFER_SECONDS = 20
_POWERS_OF_TEN = {"mm": 0, "cm": 1, "m": 3}


@read_tool
def lookup_stock(sku: Annotated[str, Field(pattern=r"^[A-Z][0-9]{3}$", description="For example A100.")]) -> dict:
    """Count the units of one product that are in stock."""
    with books() as state:
        available = state["stock"].get(sku)
    return {"sku": sku, "found": False} if available is None else {"sku": sku, "found": True, "available": available}


@read_tool
def convert_length(value: Annotated[Decimal, Field(ge=0, le=100000)], source: Unit, target: Unit) -> dict:
    """Convert a length exactly."""
    # Moving the point by hand is exact under any decimal context; multiplying is not.
    _, digits, exponent = Decimal(value).as_tuple()
    converted = f"{Decimal((0, digits, int(exponent) + _POWERS_OF_TEN[source] - _POWERS_OF_TEN[target])):f}"
    return {"value": converted.rstrip("0").rstrip(".") if "." in converted else converted, "unit": target}


@read_tool
def get_order(ctx: Context, order_id: OrderId) -> dict:
    """Look up one of this customer's orders."""
    with books() as state:
        order = _own_order(ctx, state, order_id)
        if order is None:
            return {"order_id": order_id, "found": False}
        shown = {name: order[name] for name in ("item", "status", "total")}
        return {"order_id": order_id, "found": True, **shown, "refundable": still_paid(state, order_id)}


# By default nobody may approve what they asked for themselves. The demo allows it, so that one person can try it.
@write_tool(subject="order_id", service_reference="refund_id", timeout=10, self_approval=True)
def refund_order(ctx: Context, order_id: OrderId, amount: Amount) -> dict:
    """Refund part or all of one of this customer's orders."""
    with books() as state:
        _require_refundable(ctx, state, order_id, amount)
        refund = _pay_back(ctx, state, order_id, amount)
    if order_id in FLAKY_ORDERS:
        raise ConnectionResetError("The demo's payment service hung up before it answered.")
    return refund


@refund_order.preview
def describe_refund(ctx: Context, order_id: str, amount: Decimal) -> Preview:
    with books() as state:
        paid = _require_refundable(ctx, state, order_id, amount)
    changes = {"Paid": (f"${paid:.2f}", f"${paid - amount:.2f}")}
    return Preview(f"Refund ${amount:.2f} on order {order_id}", changes, amount=amount, currency="USD")


@refund_order.approvals
def refund_approvals(order_id: str, amount: Decimal) -> Allowance | list[Approvers] | int:
    if amount <= FREE_UP_TO:
        return Allowance("small-refunds", spend=amount, limit=25)
    return [Approvers("supervisors"), Approvers("finance")] if amount > FINANCE_ABOVE else 1


@refund_order.reconcile
def find_refund(ctx: Context, order_id: str, amount: Decimal) -> dict | None:
    return None if order_id in FLAKY_ORDERS else _recorded(ctx, "refunds")


@write_tool(subject="order_id", service_reference="refund_id", timeout=10, self_approval=True)
def cancel_order(ctx: Context, order_id: OrderId) -> dict:
    """Cancel one of this customer's orders that has not been shipped. It is refunded and restocked."""
    with books() as state:
        order = _require_open(ctx, state, order_id)
        order["status"] = "cancelled"
        state["stock"][order["sku"]] += 1
        return _pay_back(ctx, state, order_id, still_paid(state, order_id))


@cancel_order.preview
def describe_cancellation(ctx: Context, order_id: str) -> Preview:
    with books() as state:
        order = _require_open(ctx, state, order_id)
        paid = still_paid(state, order_id)
    changes = {"Status": (order["status"], "cancelled"), "Paid": (f"${paid:.2f}", "$0.00")}
    return Preview(f"Cancel order {order_id} and refund ${paid:.2f}", changes, amount=paid, currency="USD")


@cancel_order.reconcile
def find_cancellation(ctx: Context, order_id: str) -> dict:
    return _recorded(ctx, "refunds")


@write_tool(subject="order_id", timeout=10, self_approval=True)
def transfer_back(ctx: Context, order_id: OrderId, amount: Amount) -> Accepted:
    """Pay money back by bank transfer, if the customer asks for that. The bank takes a while."""
    with books() as state:
        _require_refundable(ctx, state, order_id, amount)
        transfers = state.setdefault("transfers", {})
        transfer_id = f"tr-{len(transfers) + 1}"
        transfers[ctx.operation_id] = {"transfer_id": transfer_id, "due": time.time() + _TRANSFER_SECONDS}
    return Accepted(transfer_id, {"transfer_id": transfer_id}, within=3600)


@transfer_back.preview
def describe_transfer(ctx: Context, order_id: str, amount: Decimal) -> Preview:
    changes = describe_refund(ctx, order_id, amount).changes
    return Preview(f"Transfer ${amount:.2f} back for order {order_id}", changes, amount=amount, currency="USD")


@transfer_back.approvals
def transfer_approvals(order_id: str, amount: Decimal) -> Approvers:
    return Approvers(passkey=amount > PASSKEY_ABOVE)  # A transfer cannot be called back.


@transfer_back.reconcile
def find_transfer(ctx: Context, order_id: str, amount: Decimal) -> Accepted | dict:
    with books() as state:
        transfer = state.get("transfers", {}).get(ctx.operation_id)
        if transfer is None:
            raise ToolError("NOT_HAPPENED", "The bank has no record of it.")
        if order_id in CLOSED_ACCOUNTS:
            raise ToolError("ACCOUNT_CLOSED", "The bank sent it back, since the customer's account is closed.")
        if time.time() < transfer["due"]:
            return Accepted(transfer["transfer_id"])
        paid = [refund for refund in state["refunds"] if refund["operation_id"] == ctx.operation_id]
        return paid[0] if paid else _pay_back(ctx, state, order_id, amount)


@write_tool(repeatable=True, timeout=10, self_approval=True)
def send_email(ctx: Context, subject: Subject, body: Body) -> dict:
    """Email this customer."""
    with books() as state:
        email = {"email_id": f"mail-{len(state['outbox']) + 1}", "to": f"{ctx.data['customer_id']}@example.com"}
        state["outbox"].append({**email, "subject": subject, "body": body, "operation_id": ctx.operation_id})
    return email


@send_email.preview
def describe_email(subject: str, body: str) -> Preview:
    return Preview(f"Email the customer: {subject}")


@send_email.reconcile
def find_email(ctx: Context, subject: str, body: str) -> dict:
    return _recorded(ctx, "outbox")


@send_email.approvals
def email_approvals(subject: str, body: str) -> int:
    return 0  # A person is still asked if the refund that the email announces did not happen.


@write_tool(repeatable=True, timeout=10, self_approval=True)
def tag_ticket(ctx: Context, name: Literal["refunded", "cancelled"]) -> dict:
    """Tag this conversation's ticket with how it ended."""
    with books() as state:
        state.setdefault("tags", []).append({"tag": name, "operation_id": ctx.operation_id})
    return {"tag": name}


@tag_ticket.preview
def describe_tag(name: str) -> Preview:
    return Preview(f"Tag the ticket as {name}")


@tag_ticket.approvals
def tag_approvals(name: str) -> int:
    return 0


@tag_ticket.reconcile
def find_tag(ctx: Context, name: str) -> dict:
    return _recorded(ctx, "tags")


def _own_order(ctx: Context, state: Books, order_id: str) -> dict[str, Any] | None:
    """Another customer's order looks like a missing one."""
    order = state["orders"].get(order_id)
    return order if order and order["customer"] == ctx.data["customer_id"] else None


def _require_order(ctx: Context, state: Books, order_id: str) -> dict[str, Any]:
    order = _own_order(ctx, state, order_id)
    if order is None:
        raise ToolError("NO_SUCH_ORDER", f"This customer has no order {order_id}.")
    return order


def _require_refundable(ctx: Context, state: Books, order_id: str, amount: Decimal) -> Decimal:
    _require_order(ctx, state, order_id)
    paid = still_paid(state, order_id)
    if amount > paid:
        raise ToolError("TOO_MUCH", f"Only ${paid:.2f} is left to refund on order {order_id}.")
    return paid


def _require_open(ctx: Context, state: Books, order_id: str) -> dict[str, Any]:
    order = _require_order(ctx, state, order_id)
    if order["status"] != "open":
        raise ToolError("NOT_OPEN", f"Order {order_id} is {order['status']}, so it cannot be cancelled.")
    return order


def _pay_back(ctx: Context, state: Books, order_id: str, amount: Decimal) -> dict[str, Any]:
    refund = {"refund_id": f"re-{len(state['refunds']) + 1}", "order_id": order_id, "amount": f"{amount:.2f}"}
    state["refunds"].append({**refund, "operation_id": ctx.operation_id})
    return refund


def _recorded(ctx: Context, book: str) -> dict[str, Any]:
    with books() as state:
        for record in state.get(book, []):
            if record["operation_id"] == ctx.operation_id:
                return record
    raise ToolError("NOT_HAPPENED", "The shop has no record of it.")
