"""Approval policy and accepted writes, as the auditor sees them: on the receipt, in filters, the CSV and a bundle."""

import csv
import io
import json
from decimal import Decimal
from typing import Annotated

import pytest
from django.urls import reverse
from pydantic import AfterValidator

from loops import Accepted, Allowance, Approvers, ToolError, write_tool
from loops.actions import decisions, settling
from loops.audit import history
from loops.audit.verify import verify
from loops.models import Account, Operation
from tests.audit.from_the_docs import verified
from tests.audit.test_bundles import bundle, pem
from tests.audit.test_pages import listed, text
from tests.support.bank import Bank, refund_call
from tests.support.pages import words
from tests.support.provider import call, propose


@write_tool(subject="account")
def transfer(account: str, cents: Annotated[Decimal, AfterValidator(lambda dollars: dollars * 100)]) -> Accepted:
    """Transfer money."""
    return Accepted("tr_77", within=60)


@transfer.approvals
def who_approves(account: str, cents: Decimal):
    if cents <= 1000:
        return Allowance("small", spend=cents, limit=1000, otherwise=Approvers("tier1"))
    return [Approvers("supervisors", escalate_to="managers", escalate_after=1800), Approvers("finance")]


@transfer.reconcile
def find_transfer(account: str, cents: Decimal):
    if account == "closed":
        raise ToolError("CLOSED", "The account was closed.")


def ask(engine, account, dollars, **options):
    engine.serve(transfer)
    return engine.run(propose(call("transfer", {"account": account, "cents": dollars})), **options).operations.get()


def act(action, actor, operation, *more, **named):
    return action(actor, operation.pk, Operation.objects.get(pk=operation.pk).digest, *more, **named)


@pytest.fixture
def large(engine):
    """Approved, withdrawn, escalated, approved by others, accepted, failed late and acknowledged."""
    groups = {"sue": "supervisors", "fin": "finance", "max": "managers"}
    sue, fin, _ = (engine.actor(name, "approver", groups=[group]) for name, group in groups.items())
    operation = ask(engine, "closed", 50, on_behalf_of="Dana")
    act(decisions.approve, sue, operation, note="Looks right.")
    act(decisions.withdraw, sue, operation)
    decisions.comment(engine.actor("kim", "approver", groups=["tier1"]), operation.pk, "I rang them.")
    engine.approve(Operation.objects.get(pk=operation.pk), by="fin")
    engine.pass_time(1801)
    engine.work()
    engine.approve(Operation.objects.get(pk=operation.pk), by="max")
    engine.work()
    engine.pass_time(5)
    engine.work()
    settling.acknowledge(fin, operation.pk, "Paid by cheque.")
    return Operation.objects.get(pk=operation.pk)


def receipt_of(engine, operation):
    return words(engine.client("auditor").get(reverse("receipt", args=[operation.pk])))


def test_the_receipt_tells_it_in_order(engine, large):
    rest = receipt_of(engine, large)
    for step in (
        *("Asked by operator, for Dana No such account", "after its validation changed a value", '"cents": 5000'),
        "Needed 1 from supervisors (after 30 min also managers) and 1 from finance",
        *("Approved by sue", "Groups: supervisors.", "Looks right.", "Approval withdrawn by sue", "Put up again"),
        *("Commented on by kim", "I rang them.", "Approved by fin", "Escalated to managers", "Approved by max"),
        *("Sent to the tool", "Accepted by the service", "tr_77", "Failed after it was accepted", "was closed."),
        *("Acknowledged by fin", "Paid by cheque.", "The records agree"),
    ):
        assert step in rest
        rest = rest[rest.index(step) :]


def test_an_allowance_and_a_send_back_are_on_their_receipts(engine):
    within, beyond = ask(engine, "a", 8), ask(engine, "b", 8)
    act(decisions.send_back, engine.actor("approver"), beyond, "Which account?")
    assert "Allowance small , spending 800 Digest" in receipt_of(engine, within)
    shown = receipt_of(engine, beyond)
    assert "Needed 1 from tier1 Allowance small , not used Why people" in shown
    assert ("Sent back by approver" in shown, "“Which account?”" in shown) == (True, True)


def test_policy_is_not_named_as_deciding_a_write_that_it_handed_to_people(engine):
    def deciders_of(operation):
        rows = engine.client("auditor").get("/audit/").context["rows"]
        return next(row["deciders"] for row in rows if row["operation"] == operation)

    engine.serve(transfer)
    both = propose(call("transfer", {"account": "a", "cents": 50}), call("transfer", {"account": "b", "cents": 8}))
    operations = engine.run(both).operations
    first, second = operations.get(by_policy=False), operations.get(by_policy=True)
    assert deciders_of(second) == "the policy"
    act(decisions.send_back, engine.actor("fin", "approver", groups=["finance"]), first, "Which account?")
    engine.work()
    second.refresh_from_db()
    assert (second.state, deciders_of(second)) == ("pending", "")


@pytest.mark.parametrize("few", [1000, 0])
def test_the_filters(engine, large, monkeypatch, few):
    monkeypatch.setattr(history, "_FEW", few)
    within, beyond, client = ask(engine, "a", 8), ask(engine, "b", 8), engine.client("auditor")
    for filters, expected in [
        *(({"group": group}, [large]) for group in ("Finance", "managers", "supervisors")),
        *(({"group": group}, []) for group in ("groups", "count", "tier", "%")),
        ({"group": "tier1"}, [beyond, within]),
        ({"allowance": "SMALL"}, [beyond, within]),
        ({"allowance": "small", "flag": "by_policy"}, [within]),
        *(({"flag": flag}, [large]) for flag in ("escalated", "failed_late")),
        ({"requester": "dana"}, [large]),
        ({"approver": "kim"}, []),
    ]:
        assert listed(client, **filters) == expected, filters
    assert +client.get("/audit/").context["totals"].flags == {"by_policy": 1, "escalated": 1, "failed_late": 1}


def test_a_group_finds_what_its_members_decided_while_they_were_in_it(engine, bank):
    operation = engine.run(propose(refund_call())).operations.get()
    act(decisions.approve, engine.actor("fin", "approver", groups=["finance"]), operation)
    Account.objects.update(groups=[])
    assert listed(engine.client("auditor"), group="finance") == [operation]


def test_the_csv(engine, large):
    ask(engine, "a", 8)
    small, row = csv.DictReader(io.StringIO(text(engine.client("auditor").get(reverse("audit_csv")))))
    assert (small["allowance"], small["spend"], small["needed"]) == ("small", "800", "")
    assert (row["on_behalf_of"], row["escalated_to"], row["accepted_reference"]) == ("Dana", "managers", "tr_77")
    assert (json.loads(row["runs_with"])["cents"], json.loads(row["settlement"])["error"]["code"]) == (5000, "CLOSED")
    assert [(note["by"], note["text"]) for note in json.loads(row["notes"])] == [
        *[("sue", "Looks right."), ("kim", "I rang them."), ("fin", "Paid by cheque.")]
    ]
    assert "approval withdrawn by sue" in row["decisions"] and "in the groups managers" in row["decisions"]
    assert all(row[name] for name in ("needed", "accepted_at", "overdue_at", "acknowledged_at"))


def test_a_bundle_proves_it_all(engine, large):
    entries, shown = verified(bundle(), pem())
    of_kind = {entry["kind"]: entry for entry in entries}
    assert of_kind["operation.propose"]["facts"]["on_behalf_of"] == "Dana"
    assert of_kind["operation.escalate"]["facts"]["escalated"] == ["supervisors after 1800>managers"]
    assert of_kind["decision"]["facts"]["groups"] == ["finance"]
    assert all("5000" in preview["runs_with"] for preview in shown.values())
    notes = [preview["notes"] for preview in shown.values() if "notes" in preview]
    assert [note for note in notes if len(note) == 1] == [["Looks right."], ["I rang them."], ["Paid by cheque."]]
    assert "The account was closed." in str(shown[of_kind["operation.fail"]["number"]]["notes"])


def test_one_sensitive_note_keeps_all_of_an_operations_notes_out_of_a_bundle(engine):
    bank = Bank(sensitive=["card"])
    bank.on_read = lambda: {"card": "4111 1111 1111"}
    engine.serve(*bank.tools)
    operation = engine.run(propose(call("get_order", {"order_id": "A1"})), propose(refund_call())).operations.get()
    for comment in ("Harmless.", "It is 4111 1111 1111."):
        assert b"4111 1111" not in bundle()
        decisions.comment(engine.actor("approver"), operation.pk, comment)
    assert [word in bundle() for word in (b"4111 1111", b"notes_key", b"Refund $10")] == [False, False, True]


def test_a_group_that_was_borrowed_for_one_decision_is_noticed(engine):
    operation = ask(engine, "a", 50)
    engine.actor("approver")
    Account.objects.filter(username="approver").update(groups=["finance"])
    act(decisions.approve, engine.actor("approver"), operation)
    Account.objects.update(groups=[])
    assert ["groups that the log never gave" in problem for problem in verify().problems] == [True]
