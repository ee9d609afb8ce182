"""Who has had a hand in a write may not approve it, unless its tool says so."""

import json

import pytest

from loops.actions import decisions, settling, tasks
from loops.actions.errors import Conflict, Forbidden
from loops.models import Operation
from tests.support.bank import Bank, raises, refund_call
from tests.support.office import approve, ask, decide, member, now, words
from tests.support.provider import answer, propose


@pytest.fixture
def bank(engine):
    bank = Bank()
    bank.approvals = lambda amount: 1
    engine.serve(*bank.tools)
    engine.provider.fallback = lambda _: answer("Done.")
    return bank


@pytest.fixture
def sam(engine):
    return member(engine, "sam")


def proposed_again(engine, actor, act, *amounts):
    """The model proposes each amount in turn, and the actor turns down all but the last."""
    task = engine.run(*(propose(refund_call(amount)) for amount in amounts))
    for _ in amounts[1:]:
        decide(act, actor, task.operations.order_by("id").last(), "Well?")
        engine.work()
    return task.operations.order_by("id").last()


def test_by_default_whoever_asked_is_refused_and_told_who_can_approve(engine, bank, sam):
    dana = engine.actor("dana", "operator", "approver")
    with pytest.raises(Forbidden, match=r"sam can approve it\.$"):
        approve(dana, ask(engine, by=dana))


def test_a_developer_is_told_of_the_option(engine, bank):
    me = engine.actor("me", "developer", "approver")
    operation = ask(engine, by=me)
    with pytest.raises(Forbidden, match=r"Nobody else can approve it yet.*self_approval=True"):
        approve(me, operation)
    assert "self_approval=True" in words(engine.client("me").get(f"/approvals/{operation.pk}/"))


@pytest.mark.parametrize("act", [decisions.send_back, decisions.reject])
def test_whoever_turned_a_write_down_is_an_author_of_new_values(engine, bank, sam, act):
    raised = proposed_again(engine, sam, act, 30, 900)
    with pytest.raises(Forbidden):
        approve(sam, raised)
    assert raised.pk not in engine.client("sam").get("/approvals/").text
    assert approve(member(engine, "lee"), raised).state == "approved"


def test_asking_a_question_bars_nobody(engine, bank, sam):
    assert approve(sam, proposed_again(engine, sam, decisions.send_back, 30, 30.0)).state == "approved"


def test_sending_back_the_dictated_values_once_more_does_not_launder_them(engine, bank, sam):
    with pytest.raises(Forbidden):
        approve(sam, proposed_again(engine, sam, decisions.send_back, 30, 900, 900))


def test_rejecting_one_write_of_a_reply_leaves_the_others_open_to_the_same_person(engine, bank, sam):
    first, second = engine.run(propose(refund_call(1, "A"), refund_call(2, "B"))).operations.order_by("id")
    decide(decisions.reject, sam, first, "No.")
    tasks.follow_up(engine.actor("operator"), first.task_id, "Hello?")
    assert approve(sam, second).state == "approved"


def test_the_page_warns_before_an_act_that_would_leave_nobody_to_approve(engine, bank, sam):
    operation, warning = ask(engine), "nobody would be left to approve"
    pages = [f"/approvals/{operation.pk}/", f"/approvals/{operation.pk}/edit/"]
    assert [warning in words(engine.client("sam").get(page)) for page in pages] == [True, True]
    member(engine, "lee")
    assert [warning in words(engine.client("sam").get(page)) for page in pages] == [False, False]


def test_the_writer_of_a_staff_message_is_an_author_and_not_whom_the_task_is_for(engine, bank, sam):
    operation = ask(engine)
    tasks.follow_up(engine.actor("operator"), operation.task_id, "We will.", role="staff", on_behalf_of="Sam")
    with pytest.raises(Forbidden):
        approve(sam, operation)
    assert now(operation).task.on_behalf_of == ""


def test_a_name_that_is_no_accounts_is_a_warning_beside_the_button(engine, bank, sam):
    pages = [
        engine.client("sam").get(f"/approvals/{ask(engine, on_behalf_of=name).pk}/") for name in ("sma", "operator")
    ]
    assert ["No account has the name" in page.text.partition("<footer")[2] for page in pages] == [True, False]


def test_a_request_that_waited_through_the_upgrade_keeps_its_rule(engine):
    engine.serve(*Bank(self_approval=True).tools)
    dana = engine.actor("dana", "operator", "approver")
    kept, tightened = ask(engine, by=dana), ask(engine, by=dana)
    Operation.objects.filter(pk=kept.pk).update(keeps_self_approval=True)
    engine.serve(*Bank().tools)
    assert [engine.approve(each, by="dana").state for each in (kept, tightened)] == ["succeeded", "pending"]


@pytest.fixture
def unknown(engine, bank, sam):
    """Dana asked for it, and sam approved."""
    bank.after_paying = raises(RuntimeError("It broke off."))
    return engine.approve(ask(engine, by=engine.actor("dana", "operator", "approver")), by="sam")


def test_an_author_may_say_that_a_write_happened_but_not_that_it_did_not(engine, unknown):
    with pytest.raises(Forbidden, match="sam can"):
        settling.settle(engine.actor("dana"), unknown.pk, False, "I looked.")
    assert not settling.settle(engine.actor("dana"), unknown.pk, True, "I looked.").self_settled


def test_with_nobody_else_an_author_may_say_so_and_it_is_flagged(engine, sam, unknown):
    type(sam.account).objects.filter(pk=sam.account.pk).update(is_active=False)
    settled = settling.settle(engine.actor("dana"), unknown.pk, False, "I looked.")
    assert (settled.state, settled.self_settled) == ("failed", True)


def test_an_approval_with_no_seen_passes_only_the_warnings_that_its_digest_was_made_with(engine, bank, sam):
    first, second = engine.run(propose(refund_call(1), refund_call(2))).operations.order_by("id")
    decisions.approve(sam, first.pk, first.digest)  # Each stood beside the other from the start.
    decide(decisions.withdraw, sam, first)
    ask(engine, order_id="A1")
    with pytest.raises(Conflict, match="warnings beside this request have changed"):
        decisions.approve(sam, second.pk, second.digest)
    seen = engine.api("sam").get(f"/api/v1/operations/{second.pk}").json()["seen"]
    assert decisions.approve(sam, second.pk, second.digest, seen=seen).state == "approved"


def test_an_editor_stays_an_author_through_later_revisions(engine, bank, sam):
    operation = decide(decisions.edit, sam, ask(engine, order_id="A1"), json.dumps({"order_id": "A1", "amount": 9}))
    tasks.follow_up(engine.actor("operator"), operation.task_id, "Hello?")
    with pytest.raises(Forbidden):
        approve(sam, operation)
