"""The demo shop: made-up stock, orders, refunds and an outbox, kept in one file in the demo's data folder."""

import csv
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from django.conf import settings
from filelock import FileLock

CUSTOMER = "demo-customer"
Books = dict[str, Any]

_ORDERS = [
    ("A-1001", CUSTOMER, "Mechanical keyboard", "A100", "49.00", "delivered"),
    ("A-1002", CUSTOMER, "Standing desk", "C300", "640.00", "delivered"),
    ("A-1003", CUSTOMER, "Monitor arm", "B200", "85.00", "delivered"),
    ("A-1004", CUSTOMER, "Desk lamp", "D400", "32.50", "delivered"),
    ("A-1005", CUSTOMER, "Headset", "E500", "120.00", "delivered"),
    ("A-1006", CUSTOMER, "Webcam", "F600", "74.00", "delivered"),
    ("A-1007", CUSTOMER, "Mechanical keyboard", "A100", "49.00", "open"),
    ("A-1008", CUSTOMER, "Desk lamp", "D400", "32.50", "open"),
    ("A-1009", CUSTOMER, "Office chair", "G700", "210.00", "delivered"),
    ("A-1010", CUSTOMER, "Cable tray", "H800", "18.00", "delivered"),
    ("A-1011", CUSTOMER, "Footrest", "J900", "58.00", "delivered"),
    ("A-1012", CUSTOMER, "Laptop stand", "K110", "45.00", "delivered"),
    ("A-1013", CUSTOMER, "Speakers", "L120", "96.00", "delivered"),
    ("A-1014", CUSTOMER, "Filing cabinet", "M130", "380.00", "delivered"),
    ("B-2001", "another-demo-customer", "Standing desk", "C300", "640.00", "delivered"),
]
# The payment service of these orders never answers, so their refunds have an unknown outcome.
FLAKY_ORDERS = ("A-1006",)
# A transfer for these orders is accepted, and then comes back.
CLOSED_ACCOUNTS = ("A-1011",)
PAYING_TOOLS = ("cancel_order", "refund_order", "transfer_back")
# Somebody made this one in the payment service's own dashboard, so Countersign never saw it.
_STRAY_REFUND = {"refund_id": "re-9001", "order_id": "A-0977", "amount": "310.00", "operation_id": "Goodwill, by phone"}


def _opening_books() -> Books:
    orders = {
        order_id: {"customer": customer, "item": item, "sku": sku, "total": total, "status": status}
        for order_id, customer, item, sku, total, status in _ORDERS
    }
    stock = {"A100": 7, "B200": 0, "C300": 2, "D400": 15, "E500": 4, "F600": 9, "G700": 1, "H800": 30, "J900": 5}
    return {"stock": stock, "orders": orders, "refunds": [], "outbox": []}


@contextmanager
def books() -> Iterator[Books]:
    """The shop's whole state, for one reader or writer at a time. An exception leaves it as it was."""
    path = settings.HOME / "shop.json"
    with FileLock(path.with_suffix(".lock")):
        before = path.read_text() if path.exists() else json.dumps(_opening_books())
        state = json.loads(before)
        yield state
        after = json.dumps(state)
        if after != before:
            path.with_suffix(".new").write_text(after)
            path.with_suffix(".new").replace(path)


def statement() -> str:
    """The payment service's list of the refunds that it paid, as CSV."""
    with books() as state:
        refunds = [*state["refunds"][:2], _STRAY_REFUND, *state["refunds"][2:]]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["Reference", "Order", "Amount", "Currency", "Memo"])
    for refund in refunds:
        writer.writerow(
            [refund["refund_id"], refund["order_id"], f"-{refund['amount']}", "USD", refund["operation_id"]]
        )
    return text.getvalue()


def still_paid(state: Books, order_id: str) -> Decimal:
    refunded = sum(Decimal(refund["amount"]) for refund in state["refunds"] if refund["order_id"] == order_id)
    return Decimal(state["orders"][order_id]["total"]) - refunded
