"""A write's amount, currency and service's reference: what covers them, and what an erasure leaves of them."""

from decimal import Decimal

import pytest
from pydantic import BaseModel

from loops import Accepted, Preview
from loops.actions import privacy
from loops.audit.verify import verify
from loops.core.masking import HIDDEN
from loops.models import Operation, Revision
from tests.audit.books import Till
from tests.support.bank import raises


def books_of(engine, operation):
    document = engine.api("auditor").get(f"/api/v1/operations/{operation.pk}").json()
    return document["amount"], document["currency"], document["service_reference"]


def erase(engine, operation):
    privacy.erase(engine.actor("admin"), [operation.task_id])
    operation.refresh_from_db()


@pytest.mark.parametrize(
    "amount, currency",
    [
        *((1.5, "EUR"), (True, "EUR"), ("1", "EUR"), (Decimal("NaN"), "EUR"), (Decimal("1e999"), "EUR")),
        *((1, None), (None, "EUR"), (1, "euro"), (1, "QQQ")),
    ],
)
def test_a_preview_needs_an_exact_amount_with_its_currency(amount, currency):
    with pytest.raises(ValueError, match="amount"):
        Preview("Pay", amount=amount, currency=currency)


def test_the_amount_is_kept_exactly(engine):
    operation = Till(engine).paid("re_1", "1234567890123456.78", "eur")
    assert books_of(engine, operation) == ("1234567890123456.78", "EUR", "re_1")


def test_an_amount_that_changes_is_asked_again_and_one_that_is_spelled_otherwise_is_not(engine):
    till = Till(engine)
    operation = till.pending("10")
    till.fee = 5
    assert (engine.approve(operation).state, operation.amount) == ("pending", "15")
    assert operation.reason == "The amount changed after it was put up for approval."
    till.fee = Decimal("5.00")
    assert engine.approve(operation).state == "succeeded"


def test_a_stored_amount_that_was_altered_is_not_sent(engine):
    till = Till(engine)
    operation = till.pending("10")
    till.fee = 5
    Operation.objects.update(amount="15")
    assert engine.approve(operation).state == "pending"


class Receipt(BaseModel):
    id: int


@pytest.mark.parametrize(
    "reply, reference",
    [
        (Receipt(id=7), "7"),
        ({"id": "re_1", "document": "x" * 1_000_000}, "re_1"),
        ({"id": "re_1", "handle": object()}, "re_1"),
        (Accepted("re_1"), "re_1"),
        ({"id": {"nested": 1}}, ""),
        ("Done", ""),
    ],
    ids=["model", "too large", "not JSON", "accepted", "no id", "text"],
)
def test_the_reference_is_found_in_whatever_the_tool_returns(engine, reply, reference):
    till = Till(engine)
    till.reply = lambda: reply
    assert engine.approve(till.pending()).service_reference == reference
    assert verify().problems == []


def test_the_reference_may_come_from_reconcile(engine):
    till = Till(engine)
    till.reply, till.found = raises(ConnectionError()), {"id": "re_found"}
    assert engine.approve(till.pending()).service_reference == "re_found"


@pytest.mark.parametrize(
    "model, change",
    [
        (Operation, {"amount": "12.51"}),
        (Operation, {"amount": "", "currency": ""}),
        (Revision, {"currency": "SEK"}),
        (Operation, {"service_reference": "re_2"}),
        (Operation, {"service_reference": ""}),
        (Operation, {"amount_salt": "0"}),
        (Operation, {"reference_salt": "0"}),
        (Operation, {"reference_field": "other"}),
        (Operation, {"rules": "0" * 64}),
    ],
)
def test_the_books_outlive_an_erasure_and_are_still_verified(engine, model, change):
    operation = Till(engine).paid("re_1")
    erase(engine, operation)
    assert (books_of(engine, operation), verify().problems) == (("12.50", "EUR", "re_1"), [])
    model.objects.update(**change)
    assert operation.pk in verify().problems[0]


@pytest.mark.parametrize("reference", ["po_private", "7"])
def test_a_sensitive_reference_is_masked_and_erased_with_its_salt(engine, reference):
    operation = Till(engine, sensitive=["id"]).paid(reference)
    assert books_of(engine, operation) == ("12.50", "EUR", HIDDEN)
    erase(engine, operation)
    assert (books_of(engine, operation), operation.reference_salt) == (("12.50", "EUR", None), "")
    assert verify().problems == []
    Operation.objects.update(service_reference=reference)
    assert operation.pk in verify().problems[0]
