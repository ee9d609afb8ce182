"""`verify` notices a change to what decides who may approve, and raises no false alarm."""

from loops import Allowance, Approvers
from loops.actions import privacy
from loops.audit.verify import verify
from loops.models import SYSTEM, AllowanceTotal, Operation, Spend
from loops.models.allowances import AllowanceSecret
from tests.support.bank import Bank
from tests.support.office import approve, ask, member, now


def test_verify_after_self_approval_was_tightened(engine):
    engine.serve(*Bank(self_approval=True).tools)
    me = engine.actor("me", "operator", "approver")
    op = ask(engine, by=me)
    approve(me, op)
    engine.serve(*Bank(self_approval=False).tools)
    engine.work()
    assert now(op).state == "pending"
    assert verify().problems == []


def test_verify_notices_a_forged_escalation(engine, bank):
    bank.approvals = lambda a: Approvers("finance", escalate_to="tier1", escalate_after=80000)
    op = ask(engine)
    Operation.objects.update(escalated_needs=["finance after 80000>tier1"])
    approve(member(engine, "tim", "tier1"), op)
    engine.work()
    assert now(op).state == "succeeded"
    assert verify().problems


def test_verify_notices_a_new_key_for_the_allowances(engine, bank):
    bank.approvals = lambda a: Allowance("s", spend=a, limit=100)
    ask(engine, 100)
    AllowanceSecret.objects.update(secret="ab" * 16)
    assert ask(engine, 100).state == "succeeded"
    assert verify().problems


def test_verify_notices_an_erased_spend_zeroed(engine, bank):
    bank.approvals = lambda a: Allowance("s", spend=a, limit=100)
    privacy.erase(SYSTEM, [ask(engine, 100).task_id])
    Spend.objects.update(amount_text="0"), AllowanceTotal.objects.update(total_text="0")
    assert ask(engine, 100).state == "succeeded"
    assert verify().problems
