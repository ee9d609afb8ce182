"""What a person was shown, and warned of, is what runs."""

import itertools
import json
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Annotated

import pytest
from django.urls import reverse
from pydantic import AfterValidator, BaseModel, Field, SecretStr, field_serializer

from loops import Accepted, Preview, ToolError, write_tool
from loops.actions import decisions
from loops.actions.errors import Conflict, Invalid
from loops.audit.verify import verify
from loops.models.review import Review
from tests.support.bank import raises, refund_call
from tests.support.forms import submitted
from tests.support.office import approve, ask, decide, member, now, words
from tests.support.provider import answer, call, propose


@pytest.fixture
def sam(engine):
    yield member(engine, "sam")
    assert verify().problems == []


def batch(engine, *calls):
    engine.provider.fallback = lambda _: answer("Done.")
    return list(engine.run(propose(*calls)).operations.order_by("id"))


def pages_of(engine, operation, name="sam"):
    return [engine.client(name).get(url) for url in (f"/approvals/{operation.pk}/", f"/tasks/{operation.task_id}/")]


def paying(engine, validator):
    paid = []

    @write_tool
    def pay(amount: Annotated[int, AfterValidator(validator)]) -> None:
        paid.append(amount)

    engine.serve(pay)
    return paid


def test_a_value_that_a_validator_makes_is_shown_and_checked_again(engine, sam):
    cap = [70_000]
    paid = paying(engine, lambda amount: min(amount * 100, *cap))
    (operation,) = batch(engine, call("pay", {"amount": 987}))
    assert (operation.runs_with, operation.summary) == ('{"amount": 70000}', "Pay: amount 70000")
    assert all("amount 70000" in words(page).partition("Exact request")[2] for page in pages_of(engine, operation))
    cap[0] = 90_000
    assert (engine.approve(operation).state, operation.runs_with, paid) == ("pending", '{"amount": 90000}', [])
    assert (engine.approve(operation).state, paid) == ("succeeded", [90_000])


def test_a_value_that_differs_each_time_refuses_the_proposal(engine):
    counter = itertools.count()
    paying(engine, lambda amount: amount + next(counter))
    result = engine.run(propose(call("pay", {"amount": 1})), answer("Sorry.")).proposals.get().result
    assert (result.outcome, "gave amount another value" in result.trace) == ("refused", True)


class Colour(Enum):
    RED = "red"


class Cents:
    def __init__(self, dollars):
        self.cents = dollars * 100


class Line(BaseModel):
    unit_price: Annotated[int, AfterValidator(lambda price: price * 2), Field(alias="unitPrice", exclude=True)]
    count: int = 1

    @field_serializer("count")
    def restyled(self, count):
        return f"{count} pieces"


@pytest.mark.parametrize(
    ("kind", "given", "runs_with"),
    [
        (Decimal, Decimal("10.50"), None),
        (float, Decimal("0.1"), None),
        (date, "2026-01-02", None),
        (Colour, "red", None),
        (SecretStr, "hunter2", None),
        (float, Decimal("0.10000000000000000001"), 0.1),
        (Annotated[str, AfterValidator(str.upper)], "a1", "A1"),
        (Annotated[int, AfterValidator(bool)], 1, True),
        (Annotated[int, AfterValidator(Cents)], 3, {"cents": 300}),
        (list[Line], [{"unitPrice": 4}], [{"unitPrice": 8, "count": 1}]),
    ],
)
def test_runs_with_is_given_exactly_where_a_value_changes(engine, kind, given, runs_with):
    @write_tool
    def take(value: kind) -> None: ...

    engine.serve(take)
    (operation,) = batch(engine, call("take", {"value": given}))
    assert operation.runs_with == ("" if runs_with is None else json.dumps({"value": runs_with}))


@pytest.mark.parametrize("door", [0, 1], ids=["inbox", "task page"])
@pytest.mark.parametrize("news", ["rejected", "edited", "repeat"])
def test_every_page_refuses_an_approval_of_stale_warnings(engine, bank, sam, door, news):
    first, second = batch(engine, refund_call(300, "A"), refund_call(5, "B"))
    typed = submitted(pages_of(engine, second)[door].text, f"{second.pk}/approve/")
    if news == "rejected":
        decide(decisions.reject, sam, first, "No.")
    elif news == "edited":
        decide(decisions.edit, sam, first, '{"order_id": "A", "amount": 10}')
    else:
        ask(engine, 5, "B")
    url = reverse("task_approve", args=[second.task_id, second.pk]) if door else f"/approvals/{second.pk}/approve/"
    refused = engine.client("sam").post(url, typed, follow=True)
    assert (now(second).state, "warnings beside this request have changed" in words(refused)) == ("pending", True)
    decisions.approve(sam, second.pk, second.digest, seen=Review(second).seen)


def test_an_edit_asks_again_for_what_people_or_policy_approved_after_it(engine, bank, sam):
    bank.approvals = lambda amount: {1: 0, 2: 2}.get(amount, 1)
    calls = [refund_call(amount, order) for amount, order in zip([9, 300, 1, 2, 3, 4], "ABCDEF", strict=True)]
    before, edited, by_policy, endorsed, approved, untouched = batch(engine, *calls)
    for operation in (before, endorsed, approved):
        approve(sam, operation)
    decide(decisions.edit, member(engine, "lee"), edited, '{"order_id": "B", "amount": 10}')
    for operation in (by_policy, endorsed, approved):
        assert (now(operation).state, operation.approvals()) == ("pending", [])
        assert operation.reason == "lee edited an earlier write of the same reply."
    assert (now(before).state, now(untouched).revision) == ("approved", 1)


def test_an_edit_that_changes_no_value_clears_nothing(engine, bank, sam):
    operation = approve(sam, ask(engine, 600, "A1"))
    digest = operation.digest
    decide(decisions.edit, member(engine, "lee"), operation, '{"amount": 600.00, "order_id": "A1", "note": ""}')
    assert (operation.digest, len(operation.approvals()), operation.edited) == (digest, 1, False)


def test_a_refused_edit_quotes_no_sensitive_value(engine, sam):
    @write_tool(sensitive=["iban"])
    def transfer(iban: str, amount: int) -> None: ...

    @transfer.preview
    def describe(iban, amount):
        return raises(ToolError("LIMIT", f"{iban} may get 100."))() if amount > 100 else Preview("Transfer")

    engine.serve(transfer)
    (operation,) = batch(engine, call("transfer", {"iban": "DE0012345", "amount": 5}))
    for iban in ("••••••", "FR7654321"):
        with pytest.raises(Invalid, match=r"^•••••• may get 100"):
            decide(decisions.edit, sam, operation, json.dumps({"iban": iban, "amount": 500}))


def test_another_teams_write_warns_without_details_and_names_whom_to_ask(engine, bank, sam):
    engine.serve(*bank.tools, name="billing", team="billing")
    bea = engine.actor("bea", "operator", "approver", teams=["billing"])
    bank.after_paying, bank.approvals = raises(RuntimeError()), lambda amount: 0
    theirs, ours = ask(engine, 77, "X9", agent="billing", by=bea), ask(engine, 5, "X9")
    assert (theirs.state, ours.state, list(ours.repeats())) == ("unknown", "pending", [])
    for page in pages_of(engine, ours):
        assert "in another team" in words(page) and "Approve a repeat" in words(page)
        assert theirs.pk not in page.text and "$77" not in page.text
    assert "the team billing: ask them" in now(engine.approve(ours)).why


def test_another_tools_write_on_the_subject_is_shown_and_while_accepted_keeps_policy_out(engine, bank, sam):
    @write_tool(subject="order_id")
    def cancel_order(order_id: str) -> None: ...

    cancel_order.approvals(lambda order_id: 0)
    engine.serve(*bank.tools, cancel_order)
    bank.after_paying = lambda: Accepted("tr_1")
    refund = engine.approve(ask(engine, 20, "X9"))
    (cancel,) = batch(engine, call("cancel_order", {"order_id": "X9"}))
    assert (cancel.state, list(cancel.related())) == ("pending", [refund])
    for page in pages_of(engine, cancel):
        assert "Refund $20 on order X9" in words(page) and "is under way" in words(page)


def test_a_request_is_refreshed_when_its_twin_ends_and_needs_one_approval(engine, bank, sam):
    first, twin, too_much = ask(engine, 600, "A1"), ask(engine, 100, "A1"), ask(engine, 450, "A1")
    stale = twin.digest
    engine.approve(approve(sam, first))
    assert (now(twin).changes_by_label, now(too_much).state) == ({"Paid": ["400", "300"]}, "cancelled")
    with pytest.raises(Conflict, match="like this one was sent"):
        decisions.approve(sam, twin.pk, stale)
    assert engine.approve(twin).state == "succeeded"


def test_an_edit_that_drops_a_null_is_an_edit(engine):
    @write_tool
    def patch(fields: dict[str, str | None]) -> dict:
        """Null clears a field."""
        return {}

    engine.serve(patch)
    op = engine.run(propose(call("patch", {"fields": {"name": "A", "email": None}}))).operations.get()
    decide(decisions.edit, engine.actor("approver"), op, '{"fields": {"name": "A"}}')
    assert "email" not in op.arguments


def test_a_null_that_a_validator_adds_is_shown(engine):
    got = []

    @write_tool
    def patch(fields: Annotated[dict[str, str | None], AfterValidator(lambda d: {"email": None} | d)]) -> dict:
        """Null clears a field."""
        got.append(fields)
        return {}

    engine.serve(patch)
    op = engine.run(propose(call("patch", {"fields": {"name": "A"}})), answer("ok")).operations.get()
    engine.approve(op)
    assert "email" in op.exact_request, got


def test_a_sensitive_value_in_an_error_is_hidden_where_it_is_echoed(engine):
    @write_tool(sensitive=["iban"])
    def pay(amount: int) -> dict:
        """Pay."""
        raise ToolError("NO", '{"iban": "DE89370400440532013000", "status": "closed"}')

    engine.serve(pay)
    op = engine.run(
        propose(call("pay", {"amount": 1})), answer("The account DE89370400440532013000 is closed.")
    ).operations.get()
    engine.approve(op)
    assert "DE8937" not in engine.api("operator").get(f"/api/v1/tasks/{op.task_id}").text
