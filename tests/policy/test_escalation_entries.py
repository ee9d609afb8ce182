"""Each entry escalates by its own delay."""

import pytest

from loops import Allowance, Approvers
from loops.actions import decisions
from loops.actions.errors import Forbidden
from tests.support.bank import refund_call
from tests.support.office import approve, ask, decide, member
from tests.support.provider import answer, propose


def test_a_write_that_its_allowance_covers_does_not_escalate(engine, bank):
    bank.approvals = lambda a: Allowance(
        "s", spend=a, limit=100, otherwise=Approvers("a", escalate_to="b", escalate_after=60)
    )
    engine.provider.fallback = lambda _: answer("Done.")
    task = engine.run(propose(refund_call(10)))
    assert task.stop_reason == "final_answer", task.trace[-300:]


def test_escalation_does_not_carry_to_a_slower_entry(engine, bank):
    bank.approvals = lambda a: Approvers("supervisors", escalate_to="tier1", escalate_after=60 if a < 100 else 80000)
    op = ask(engine, 10, "A1")
    engine.pass_time(61), engine.work()
    tim = member(engine, "tim", "tier1")
    decide(decisions.edit, tim, op, '{"order_id": "A1", "amount": 900}')
    with pytest.raises(Forbidden):
        approve(tim, op)


def test_two_entries_of_one_group_escalate_apart(engine, bank):
    bank.approvals = lambda a: [
        Approvers("s", escalate_to="m", escalate_after=60),
        Approvers("s", escalate_to="m", escalate_after=80000),
    ]
    op = ask(engine)
    engine.pass_time(61), engine.work()
    approve(member(engine, "m1", "m"), op)
    with pytest.raises(Forbidden):
        approve(member(engine, "m2", "m"), op)
