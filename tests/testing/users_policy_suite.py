"""Approval policy, as a user tests it."""

import pytest

from loops import Accepted, Agent, Allowance, Approvers, Model, ToolError
from loops.testing import Refusal, call, run
from tests.support.bank import Bank, raises


@pytest.fixture
def bank():
    return Bank(self_approval=False)


def refund(bank, amount, order_id="A1", **options):
    agent = Agent("desk", model=Model("deepseek-flash", base_url="http://127.0.0.1:9"), tools=bank.tools)
    return run(agent, "Refund.", call("refund", {"order_id": order_id, "amount": amount}), "Done.", **options)


def test_groups_escalation_and_withdrawal(bank):
    bank.approvals = lambda _: [Approvers("leads", escalate_to="managers", escalate_after=60), Approvers("finance")]
    task = refund(bank, 900, on_behalf_of="Lea")
    for name, group in [("lea", "leads"), ("max", "managers")]:
        with pytest.raises(Refusal):
            task.approve(by=name, groups=group)
    task.pass_time(61)
    assert task.pending.escalated
    task.approve(by="max")
    task.withdraw(by="max")
    task.approve(by="fin", groups=["finance"])
    task.comment("Waiting for Max.")
    task.approve(by="max")
    assert (task.states, task.answer) == (["succeeded"], "Done.")


def test_an_allowance_is_shared_only_with_the_tasks_that_come_after(bank):
    bank.approvals = lambda amount: Allowance("small", spend=amount, limit=10, seconds=60)
    first = refund(bank, 10)
    second = refund(bank, 1, "B2", after=first)
    second.send_back("Why?")
    first.pass_time(61)
    third = refund(bank, 10, "C3", after=first)
    assert [task.states for task in (first, second, third, refund(bank, 10))] == [
        ["succeeded"],
        ["sent_back"],
        ["succeeded"],
        ["succeeded"],
    ]


def test_a_write_that_fails_after_it_was_accepted(bank):
    bank.after_paying = lambda: Accepted("tr_1")
    task = refund(bank, 10)
    task.approve()
    task.check()
    assert (task.states, task.answer) == (["accepted"], "Done.")
    bank.on_reconcile = raises(ToolError("CLOSED", "The account is closed."))
    task.pass_time(600)
    task.acknowledge("Told the customer.")
    assert task.states == ["failed"]


def test_a_test_need_not_wait_after_a_timeout(bank):
    bank.after_paying = raises(TimeoutError())
    task = refund(bank, 10)
    task.approve()
    task.settle(happened=False)
    assert task.states == ["failed"]


def test_a_place_that_needs_a_passkey(bank):
    bank.approvals = lambda _: Approvers(passkey=True)
    task = refund(bank, 900)
    with pytest.raises(Refusal, match="passkey"):
        task.approve()
    task.approve(passkey=True)
    assert task.states == ["succeeded"]
