"""Writes that finish later."""

import json

import pytest

from loops import Accepted, ToolError
from loops.actions import privacy, settling, tasks
from loops.actions.errors import Conflict, Forbidden
from loops.audit.verify import verify
from loops.models import SYSTEM
from tests.support.bank import raises, refund_call
from tests.support.forms import submitted
from tests.support.office import approve, ask, member, now, words
from tests.support.provider import answer, propose


@pytest.fixture
def accepted(engine, bank):
    bank.after_paying = lambda: Accepted("tr_1", {"transfer": "tr_1"}, within=600)
    yield engine.approve(ask(engine, 10, "A1"))
    assert verify().problems == []


def nudge(engine, operation):
    settling.check(engine.actor("operator"), operation.pk)
    engine.work()
    return now(operation)


def test_the_task_goes_on_and_the_first_result_is_never_rewritten(engine, provider, bank, accepted):
    (told,) = provider.told(1)
    assert (accepted.state, accepted.claim, now(accepted.task).status) == ("accepted", None, "completed")
    assert (told["ok"], told["pending"], told["data"]) == (True, True, {"transfer": "tr_1"})
    assert "Accepted, not finished yet" in words(engine.client("operator").get(f"/tasks/{accepted.task_id}/"))
    bank.on_reconcile = lambda: {"arrived": True}
    engine.pass_time(1)
    engine.work()
    assert (now(accepted).state, json.loads(accepted.settlement)["data"]) == ("succeeded", {"arrived": True})
    assert [(c["outcome"], c["result"]) for c in engine.calls(accepted.task)] == [("accepted", told)]
    assert (nudge(engine, accepted).state, len(bank.ledger)) == ("succeeded", 1)


def test_a_nudge_that_comes_while_the_hook_looks_is_not_lost(engine, bank, accepted):
    operator = engine.actor("operator")
    bank.on_reconcile = lambda: settling.check(operator, accepted.pk) and None
    nudge(engine, accepted)
    bank.on_reconcile = lambda: {"arrived": True}
    engine.work()
    assert now(accepted).state == "succeeded"


def test_it_is_overdue_however_often_the_hook_says_accepted(engine, bank, accepted):
    sam = engine.client("sam", "approver")
    bank.on_reconcile = lambda: Accepted("tr_2")
    assert nudge(engine, accepted).accepted_reference == "tr_2"
    assert accepted.pk not in sam.get("/approvals/?tab=unknown").text
    engine.pass_time(601)
    engine.work()
    assert "Overdue" in words(sam.get("/approvals/?tab=unknown"))
    assert settling.settle(engine.actor("sam"), accepted.pk, True, "On the statement.").state == "succeeded"


def test_a_late_failure_stays_until_acknowledged_and_the_model_hears_of_it_once(engine, provider, bank, accepted):
    sam = engine.client("sam", "approver")
    bank.on_reconcile = raises(ToolError("ACCOUNT_CLOSED", "The account is closed."))
    assert nudge(engine, accepted).state == "failed"
    engine.pass_time(30 * 86400)
    page = engine.client("sam").get("/approvals/?tab=unknown")
    assert "Failed after it was accepted The account is closed." in words(page)
    for text in ("Where is it?", "Hello?"):
        engine.work(tasks.follow_up(engine.actor("operator"), accepted.task_id, text))
    said = [message["content"] or "" for message in provider.requests[-1]["messages"]]
    assert ["ACCOUNT_CLOSED" in text for text in said[-5:]] == [False, True, False, False, False]
    sam = engine.client("sam")
    sam.post(f"/approvals/{accepted.pk}/acknowledge/", submitted(page.text, "/acknowledge/") | {"note": "Told them."})
    assert accepted.pk not in sam.get("/approvals/?tab=unknown").text
    assert "Acknowledged by sam: Told them." in words(sam.get(f"/approvals/{accepted.pk}/"))
    with pytest.raises(Conflict, match="already"):
        settling.acknowledge(engine.actor("sam"), accepted.pk, "Again.")


def test_a_later_write_of_its_batch_is_asked_again_once_it_fails(engine, provider, bank):
    provider.fallback, sam = lambda _: answer("Done."), member(engine, "sam")
    bank.after_paying, bank.approvals = lambda: Accepted("tr_1"), int
    first, second = engine.run(propose(refund_call(1, "A"), refund_call(2, "B"))).operations.order_by("id")
    approve(sam, second)
    engine.approve(first)
    settling.settle(sam, first.pk, False, "It bounced.")
    assert (engine.approve(second).state, len(bank.ledger)) == ("pending", 1)


def test_an_unknown_outcome_may_turn_out_to_be_accepted(engine, bank):
    bank.after_paying, bank.on_reconcile = raises(TimeoutError()), lambda: Accepted("tr_9")
    operation = engine.approve(ask(engine))
    assert (operation.state, now(operation.task).status) == ("accepted", "completed")
    bank.on_reconcile = raises(ToolError("RETURNED", "It came back."))
    assert nudge(engine, operation).failed_late


def test_erasure_and_retention_wait_for_it(engine, settings, bank, accepted):
    settings.RETENTION_DAYS = 1
    with pytest.raises(Conflict, match="has not finished"):
        privacy.erase(SYSTEM, [accepted.task_id])
    settling.settle(member(engine, "sam"), accepted.pk, False, "It bounced.")
    engine.pass_time(3 * 86400)
    privacy.erase_old()
    assert not now(accepted.task).erased_at
    settling.acknowledge(engine.actor("sam"), accepted.pk, "Told them.")
    privacy.erase_old()
    assert (now(accepted).accepted_reference, accepted.settlement) == ("", "")


def test_an_auditor_cannot_nudge(engine, accepted):
    with pytest.raises(Forbidden):
        settling.check(engine.actor("auditor"), accepted.pk)
