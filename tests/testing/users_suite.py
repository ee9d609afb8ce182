"""A user's own tests. test_testing.py runs them in a process of their own, as a user would."""

from decimal import Decimal

import pytest

from loops import Agent, Budget, Context, Model, ToolError, read_tool
from loops.testing import Refusal, call, run
from tests.support.bank import Bank, raises

MODEL = Model("deepseek-flash", base_url="http://127.0.0.1:9", stream=True, thinking=True)
LOOK_UP = call("get_order", {"order_id": "A1"})


def refund(amount=20, **options):
    return call("refund", {"order_id": "A1", "amount": amount}, **options)


@pytest.fixture
def bank():
    return Bank(self_approval=False)


@pytest.fixture
def shop(bank):
    return Agent("shop", model=MODEL, tools=bank.tools, team="billing")


def test_a_write_waits_for_approval(shop, bank):
    task = run(shop, "Refund A1.", LOOK_UP, refund(), "Done.")
    assert (task.status, bank.reads, bank.ledger) == ("awaiting_approval", ["A1"], [])
    assert task.pending.summary == "Refund $20 on order A1"
    task.approve()
    assert (task.answer, bank.paid("A1")) == ("Done.", 980)
    assert '"refunded"' in task.requests[-1]["messages"][-1]["content"]
    assert shop.model is MODEL


def test_two_approvals_need_two_people_other_than_the_requester(shop, bank):
    task = run(shop, "Refund A1.", refund(600), "Done.", user="dana")
    with pytest.raises(Refusal, match="neither asked"):
        task.approve(by="dana")
    task.approve(by="sam")
    assert task.pending.approvals_needed == 2
    task.approve(by="lee")
    assert bank.paid("A1") == 400


def test_edit_and_reject(shop, bank):
    task = run(shop, "Refund A1.", refund(), "Done.", refund(30), "Sorry.")
    task.edit({"amount": Decimal("5.10")}, by="sam")
    task.approve()
    task.say("More!")
    task.reject("Enough.")
    assert ([c.code for c in task.calls], bank.paid("A1")) == ([None, "REJECTED"], Decimal("994.90"))


def test_an_unknown_outcome_is_reconciled_or_settled(shop, bank):
    bank.after_paying = raises(ConnectionError("cut"))
    task = run(shop, "Refund A1.", refund(), "Done.")
    task.approve()
    assert (task.status, task.calls[0].outcome) == ("needs_reconciliation", "unknown")
    assert "ConnectionError" in task.calls[0].trace
    task.settle(happened=True)
    assert task.status == "completed"
    bank.on_reconcile = lambda: {"found": True}
    task = run(shop, "Refund A1.", refund(), "Done.")
    task.approve()
    assert task.calls[0].result["data"] == {"found": True}


def test_one_run_leaves_the_next_no_repeat_and_no_claim(shop, bank):
    bank.approvals = lambda amount: 0
    assert run(shop, "Refund A1.", refund(result=TimeoutError())).status == "needs_reconciliation"
    assert run(shop, "Refund A1.", refund(), "Done.").status == "completed"


def test_a_result_stands_in_for_the_tool_but_not_for_its_hooks(shop, bank):
    reads = [call("get_order", {"order_id": name}, result=name * 2) for name in "BC"]
    task = run(
        shop, "Refund A1.", [*reads, LOOK_UP, refund(5000, result=1), refund(result=ToolError("NO", "No."))], "."
    )
    task.approve()
    assert [c.code or c.result["data"] for c in task.calls[:2] + task.calls[3:]] == ["BB", "CC", "TOO_MUCH", "NO"]
    assert (bank.reads, bank.ledger) == (["A1"], [])


def test_nothing_runs_unless_live(shop, bank):
    bank.on_preview = raises(RuntimeError())
    task = run(shop, "Refund A1.", refund(result=None), refund(), live=False)
    task.approve()
    with pytest.raises(AssertionError, match="refund would run"):
        task.approve()
    assert bank.ledger == []


def test_context_budget_and_whole_replies():
    @read_tool
    def whoami(ctx: Context) -> list:
        """Say who is asking."""
        return [ctx.user, ctx.data]

    agent = Agent(
        "a", model=MODEL, tools=[whoami], budget=Budget(requests=2), context=lambda _, given: given | {"b": 2}
    )
    task = run(agent, "Who?", call("whoami"), call("whoami"), context={"a": 1})
    assert (task.calls[0].result["data"], task.stop_reason) == (["tester", {"a": 1, "b": 2}], "request_budget")
    cut = {"choices": [{"finish_reason": "length", "message": {"content": "Well"}}]}
    assert run(agent, "Who?", cut).stop_reason == "truncated"


def test_mistakes_in_a_test_are_named(shop):
    with pytest.raises(AssertionError, match="no reply for request 2"):
        run(shop, "Refund A1.", LOOK_UP)
    with pytest.raises(AssertionError, match=r"No write is pending.*refund: INVALID_ARGUMENTS"):
        run(shop, "Refund A1.", refund("lots"), "Sorry.").approve()
    with pytest.raises(TypeError, match="A reply is text"):
        run(shop, "Refund A1.", [LOOK_UP, "Done."])
