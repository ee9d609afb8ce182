"""Groups, escalation, and the decisions beyond yes and no."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from console.pages.approvals import queues
from loops import Approvers
from loops.actions import accounts, decisions, settling, switch, tasks
from loops.actions.errors import Conflict, Forbidden, Invalid
from loops.audit.models import Entry
from loops.audit.verify import verify
from loops.models import SYSTEM
from loops.models.review import Review
from tests.support.bank import Bank, raises, refund_call
from tests.support.forms import submitted
from tests.support.office import approve, ask, decide, member, now, words
from tests.support.provider import propose


def by_amount(amount):
    if amount <= 100:
        return Approvers("tier1", "supervisors")
    if amount <= 500:
        return Approvers("supervisors", escalate_to="managers", escalate_after=600)
    return [Approvers("supervisors"), Approvers("finance")]


@pytest.fixture
def bank(engine):
    bank = Bank(self_approval=False)
    bank.approvals = by_amount
    engine.serve(*bank.tools)
    yield bank
    assert verify().problems == []


@pytest.fixture
def sue(engine):
    return member(engine, "sue", "supervisors")


@pytest.fixture
def fin(engine):
    return member(engine, "fin", "finance")


def test_an_approval_that_fills_no_place_is_told_who_is_needed(engine, bank, sue, fin):
    operation = approve(sue, ask(engine, 900))
    with pytest.raises(Forbidden, match="It needs 1 from finance"):
        approve(member(engine, "sal", "supervisors"), operation)
    page = words(engine.client("fin").get(f"/approvals/{operation.pk}/"))
    assert "Needs 1 from finance. sue approved for supervisors." in page
    engine.work(approve(fin, operation).task)
    assert len(bank.ledger) == 1
    decided = Entry.objects.filter(kind="decision").order_by("number")
    assert [entry.said["groups"] for entry in decided] == [["supervisors"], ["finance"]]


def test_membership_and_needs_are_checked_again_at_dispatch(engine, bank, sue):
    left = approve(sue, ask(engine, 50))
    accounts.set_access(SYSTEM, sue.account, ["approver"], [], [])
    engine.work()
    assert (now(left).state, left.reason) == ("pending", "sue may no longer approve this.")
    approve(member(engine, "tia", "tier1"), left)
    bank.approvals = lambda amount: Approvers("tier1", "finance")
    engine.work()
    assert (now(left).state, "to 1 from tier1 or finance" in left.reason, bank.ledger) == ("pending", True, [])


def test_only_the_named_groups_settle(engine, bank, sue, fin):
    bank.after_paying = raises(RuntimeError())
    operation = approve(sue, ask(engine, 50))
    engine.work()
    with pytest.raises(Forbidden, match="tier1 or supervisors"):
        settling.settle(fin, operation.pk, True, "Seen.")
    assert settling.settle(sue, operation.pk, True, "Seen.").state == "succeeded"


def test_escalation_keeps_its_clock_through_an_edit_and_approves_nothing(engine, bank, sue):
    operation, max_ = ask(engine, 300, "E1"), member(engine, "max", "managers")
    engine.pass_time(400)
    digest = decide(decisions.edit, sue, operation, '{"order_id": "E1", "amount": 350}').digest
    engine.work()
    with pytest.raises(Forbidden):
        approve(max_, operation)
    engine.pass_time(201)
    engine.work()
    assert (now(operation).state, operation.digest, list(queues.waiting(max_.account))) == (
        "pending",
        digest,
        [operation],
    )
    engine.work(approve(max_, operation).task)
    assert len(bank.ledger) == 1


def test_an_entry_escalates_only_while_it_is_open(engine, bank, sue):
    bank.approvals = lambda _: [
        Approvers("supervisors", escalate_to="managers", escalate_after=60),
        Approvers("finance"),
    ]
    operation = approve(sue, ask(engine))
    engine.pass_time(61)
    engine.work()
    assert not now(operation).escalated_needs
    decide(decisions.withdraw, sue, operation)
    engine.work()
    assert Review(now(operation)).quorum.open_to == ["supervisors", "managers", "finance"]


def test_a_withdrawal_keeps_the_other_approvals_and_cannot_be_undone_by_a_retry(engine, bank, sue, fin):
    switch.set_paused(SYSTEM, True)
    operation = approve(fin, approve(sue, ask(engine, 900)))
    old = operation.digest
    decide(decisions.withdraw, sue, operation)
    assert (operation.state, [str(d.account) for d in operation.approvals()]) == ("pending", ["fin"])
    with pytest.raises(Conflict, match="sue withdrew an approval"):
        decisions.approve(sue, operation.pk, old)
    with pytest.raises(Conflict, match="nothing to withdraw"):
        decide(decisions.withdraw, sue, operation)
    switch.set_paused(SYSTEM, False)
    engine.work(approve(sue, operation).task)
    assert len(bank.ledger) == 1
    with pytest.raises(Conflict, match="now succeeded"):
        decide(decisions.withdraw, sue, operation)


def test_a_withdrawal_during_the_last_check_wins(engine, bank, sue):
    operation = approve(sue, ask(engine, 50))
    bank.on_preview = lambda: decisions.withdraw(sue, operation.pk, operation.digest) and None
    engine.work()
    assert (now(operation).state, operation.claim, bank.ledger) == ("pending", None, [])


def test_a_withdrawal_does_not_hide_what_happened_since_the_carried_approval(engine, bank, sue, fin):
    first, second = engine.run(propose(refund_call(5, "A"), refund_call(900, "B"))).operations.order_by("id")
    approve(fin, approve(sue, second))
    decide(decisions.reject, sue, first, "No.")
    approve(sue, decide(decisions.withdraw, sue, second))
    engine.work()
    assert (now(second).state, second.approvals(), bank.ledger) == ("pending", [], [])


def test_a_proposal_after_one_that_was_sent_back_needs_a_person_and_shows_the_question(engine, provider, bank, sue):
    first = ask(engine, 50)
    provider.script.append(propose(refund_call(5, "another")))
    bank.approvals = lambda amount: 0
    page = engine.client("sue").get(f"/approvals/{first.pk}/")
    typed = submitted(page.text, "/send-back/") | {"message": "Was postage included?"}
    engine.client("sue").post(f"/approvals/{first.pk}/send-back/", typed)
    second = engine.work(first.task).operations.get(state="pending")
    assert (now(first).state, provider.told(1)[0]["error"]["code"]) == ("sent_back", "SENT_BACK")
    for address in (f"/approvals/{second.pk}/", f"/tasks/{second.task_id}/"):
        assert "Was postage included?" in words(engine.client("sue").get(address))


def test_comments_and_notes_are_masked_and_never_reach_the_model(engine, provider, sue):
    engine.serve(*Bank(sensitive=["order_id"]).tools)
    operation, api = ask(engine, order_id="secret-order"), engine.api("sue")
    path = f"/api/v1/operations/{operation.pk}"
    said = api.post(f"{path}/comments", {"text": "A hunter, see secret-order."}, "application/json").json()
    assert (said["comments"], said["digest"]) == ([{"by": "sue", "text": "A hunter, see ••••••."}], operation.digest)
    api.post(f"{path}/approve", {"digest": operation.digest, "note": "Phoned them."}, "application/json")
    engine.work()
    assert "Phoned them." in words(engine.client("sue").get(f"/approvals/{operation.pk}/"))
    assert not any(word in json.dumps(provider.requests) for word in ("hunter", "Phoned"))


def test_whoever_is_named_in_any_message_is_barred_in_any_letter_case(engine, provider, bank):
    zoe, desk = member(engine, "zoë", "tier1"), engine.actor("desk", "operator")
    task = ask(engine, by=desk, on_behalf_of=" ZOË ").task
    tasks.cancel(desk, task.pk)
    provider.script.append(propose(refund_call(order_id="next")))
    operation = engine.work(tasks.follow_up(desk, task.pk, "More.", on_behalf_of="nobody")).operations.get(
        state="pending"
    )
    with pytest.raises(Forbidden, match="neither asked"):
        approve(zoe, operation)
    assert not queues.waiting(zoe.account).exists()
    assert "asked by desk, for nobody No such account" in words(engine.client("zoë").get(f"/approvals/{operation.pk}/"))
    with pytest.raises(Invalid):
        tasks.start(desk, "shop", "Hello.", on_behalf_of="zo\u200bë")


def test_a_request_that_nobody_could_approve_says_so(engine, bank, sue):
    operation, admin = ask(engine, 900), engine.client("admin")
    page = f"/approvals/{operation.pk}/"
    assert "Nobody can approve this." in words(engine.client("sue").get(page))
    assert "Nobody can approve 1 waiting request. It needs 1 from supervisors and 1 from finance" in words(
        admin.get("/agents/")
    )
    member(engine, "fin", "finance")
    assert "Nobody can" not in words(engine.client("sue").get(page)) + words(admin.get("/agents/"))
    ask(engine, 900, on_behalf_of="fin")
    assert "Nobody can approve 1 waiting request" in words(admin.get("/agents/"))


def test_a_senseless_hook_refuses_the_call_and_tells_the_developer(engine, bank):
    bank.approvals = lambda amount: "finance"
    result = engine.run(propose(refund_call())).proposals.get().result
    assert (result.outcome, "not 'finance'" in result.trace, "finance" in result.text) == ("refused", True, False)


@pytest.mark.slow
def test_the_inbox_lists_exactly_what_the_action_would_let_through(engine, bank):
    held = {
        "a": ["tier1"],
        "b": ["supervisors"],
        "c": ["supervisors", "finance"],
        "d": ["Finance", "managers"],
        "e": [],
    }
    people = [engine.actor(name, "approver", "operator", groups=groups) for name, groups in held.items()]
    someone = st.sampled_from(people)
    deeds = st.lists(
        st.tuples(someone, st.sampled_from(["approve", "approve", "withdraw", "edit", "wait"])), max_size=5
    )

    @settings(max_examples=25)
    @given(st.sampled_from([50, 300, 900]), someone, st.sampled_from(["", "B"]), deeds)
    def compare(amount, asker, on_behalf_of, deeds):
        operation = ask(engine, amount, by=asker, on_behalf_of=on_behalf_of)
        for actor, deed in deeds:
            if deed == "wait":
                engine.pass_time(601)
                engine.work()
                continue
            more = [json.dumps(json.loads(operation.arguments) | {"amount": 901})] if deed == "edit" else []
            try:
                decide(getattr(decisions, deed), actor, operation, *more)
            except (Conflict, Forbidden):
                continue
        for account in (actor.account for actor in people):
            may = now(operation).state == "pending" and not Review(operation).approval_blocker(account)
            assert queues.waiting(account).filter(pk=operation.pk).exists() == may
            assert queues.waiting_for_others(account).filter(pk=operation.pk).exists() == (
                operation.state == "pending" and not may
            )
        tasks.cancel(asker, operation.task_id)

    compare()
