from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from django.db import connection
from hypothesis import given, settings
from hypothesis import strategies as st

from loops import Allowance, Approvers, ToolError
from loops.actions import decisions, privacy, restore, settling, switch, tasks
from loops.audit import rules as rules_history
from loops.audit.verify import verify
from loops.core import results
from loops.models import SYSTEM, AllowanceTotal, Operation, Spend
from loops.runner import tasks as task_moves
from loops.runner import worker
from loops.runner.writes import moves, outcomes
from tests.support.bank import raises, refund_call
from tests.support.office import approve, ask, decide, member, now, words
from tests.support.provider import answer, propose


@pytest.fixture(autouse=True)
def rules(bank):
    """Change these, to change what the hook returns."""
    rules = {"name": "small", "limit": 100, "seconds": 3600, "otherwise": Approvers("supervisors")}
    bank.approvals = lambda amount: Allowance(**{"spend": amount, **rules})
    return rules


def states(engine, *amounts):
    return [ask(engine, amount).state for amount in amounts]


def test_it_approves_up_to_the_limit_and_says_why_it_then_asks(engine):
    assert states(engine, 60, 40) == ["succeeded", "succeeded"]
    over = ask(engine, Decimal("0.01"))
    assert (over.state, over.needed) == ("pending", (Approvers("supervisors"),))
    sue = engine.client("sue", "approver", groups=["supervisors"])
    assert "does not cover 0.01 more: 100 of 100 was used in the last hour" in words(sue.get(f"/approvals/{over.pk}/"))
    assert "small 100 of 100 Used up in the last hour" in words(sue.get("/agents/"))
    engine.pass_time(3601)
    assert (states(engine, 100, 1), verify().problems) == (["succeeded", "pending"], [])


@pytest.mark.parametrize("is_keyed", [False, True])
def test_the_agents_page_shows_no_room_that_a_lower_limit_or_a_restore_has_taken(engine, rules, is_keyed):
    def shown():
        return words(engine.client("sue", "approver").get("/agents/"))

    rules["key"] = "first" if is_keyed else None
    assert (states(engine, 60), "small 60 of 100" in shown()) == (["succeeded"], True)
    rules.update(limit=50, key="second" if is_keyed else None)
    rules_history.record("The limit is 50 now.")
    assert "of 100" not in shown() and "The limit was 100 before the rules last changed" in shown()
    states(engine, 1)
    assert "small 60 of 50 Used up" in shown()
    rules["limit"] = 500
    states(engine, 2)
    restore.recover()
    assert "small Counts as spent" in shown()
    engine.pass_time(3601)
    assert "small 0 of" in shown()


def test_racing_workers_never_pass_it(engine, provider, bank):
    provider.fallback = lambda r: (
        answer("Done.") if len(r["messages"]) > 2 else propose(refund_call(9, r["messages"][1]["content"]))
    )
    started = [engine.start(prompt=f"R{number}").pk for number in range(24)]

    def work(task_id):
        worker.work(task_id)
        connection.close()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, started))
    assert (len(bank.ledger), Operation.objects.filter(state="pending").count(), verify().problems) == (11, 13, [])


def test_keys_and_teams_have_totals_of_their_own(engine, bank, rules):
    engine.serve(*bank.tools, name="billing", team="billing")
    assert states(engine, 100) == ["succeeded"]
    assert ask(engine, 100, agent="billing", by=engine.actor("bea", "operator", teams=["billing"])).state == "succeeded"
    rules["key"] = "customer@example.com"
    assert states(engine, 100, 1) == ["succeeded", "pending"]
    assert "customer" not in str([*AllowanceTotal.objects.values(), *Operation.objects.values()])


def test_only_what_definitely_did_not_happen_is_given_back(engine, bank):
    bank.before_paying = raises(ToolError("NO", "Declined."))
    assert states(engine, 100) == ["failed"]
    bank.before_paying = raises(RuntimeError())
    unknown = ask(engine, 100)
    bank.before_paying = lambda: None
    assert (unknown.state, states(engine, 1)) == ("unknown", ["pending"])
    settling.settle(member(engine, "sue", "supervisors"), unknown.pk, False, "Not there.")
    engine.work()
    assert states(engine, 1) == ["succeeded"]
    with task_moves.locked(unknown.task_id) as task:  # It did happen after all.
        outcomes.record_tool_result(moves.read_operation(task, unknown.pk), results.success({}))
    assert (states(engine, 1), verify().problems) == (["pending"], [])


def test_an_unsent_spend_never_ages_out_and_a_cancel_frees_it(engine):
    switch.set_paused(SYSTEM, True)
    held = ask(engine, 100)
    engine.pass_time(7200)
    assert (held.state, states(engine, 1)) == ("approved", ["pending"])
    tasks.cancel(engine.actor("operator"), held.task_id)
    assert states(engine, 100) == ["approved"]


@pytest.mark.parametrize("change", [{"name": "other"}, {"key": 7}, {"spend": 1}, {"limit": 99}])
def test_a_change_before_dispatch_asks_people_and_frees_the_reservation(engine, bank, rules, change):
    switch.set_paused(SYSTEM, True)
    held, before = ask(engine, 100), dict(rules)
    rules.update(change)
    switch.set_paused(SYSTEM, False)
    engine.hurry(held.task)
    assert (now(held).state, held.needed, bank.ledger) == ("pending", (Approvers("supervisors"),), [])
    rules.clear()
    rules.update(before)
    assert (states(engine, 100), verify().problems) == (["succeeded"], [])


def test_a_write_that_fell_to_people_stays_with_them_and_reserves_nothing(engine, bank):
    operation, sue = ask(engine, 500, "A1"), member(engine, "sue", "supervisors")
    decide(decisions.edit, member(engine, "lee"), operation, '{"order_id": "A1", "amount": 5}')
    assert engine.work(operation.task).status == "awaiting_approval"
    engine.work(approve(sue, operation).task)
    repeat = ask(engine, 5, "A1")
    assert (len(bank.ledger), repeat.state, repeat.why_people) == (1, "pending", "It may be a repeat.")
    assert not Spend.objects.exists()


def test_erasure_gives_nothing_back_and_a_restore_spends_it_all(engine, rules):
    privacy.erase(SYSTEM, [ask(engine, 100).task_id])
    assert (states(engine, 1), verify().problems) == (["pending"], [])
    rules["name"] = "unused"
    restore.recover(keep_pending=True)
    switch.set_paused(SYSTEM, False)
    assert "restored from a backup" in ask(engine, 1).why_people
    engine.pass_time(86401)
    assert states(engine, 1) == ["succeeded"]


@pytest.mark.parametrize(
    "tamper",
    [
        lambda: AllowanceTotal.objects.update(total_text="0"),
        lambda: Spend.objects.all().delete() and AllowanceTotal.objects.update(total_text="0"),
        lambda: Spend.objects.update(given_back=True) and AllowanceTotal.objects.update(total_text="0"),
        lambda: Spend.objects.update(amount_text="1") and AllowanceTotal.objects.update(total_text="1"),
        lambda: Spend.objects.update(sent_at="2001-01-01 00:00Z") and AllowanceTotal.objects.update(total_text="0"),
    ],
)
def test_verify_notices_a_doctored_ledger(engine, tamper):
    ask(engine, 100)
    tamper()
    assert any("spend" in problem for problem in verify().problems)


def test_the_running_total_is_the_sum_over_any_window(engine, bank, rules):
    steps = st.lists(
        st.tuples(st.integers(1, 70), st.sampled_from([0, 700, 2500]), st.sampled_from([1000, 3000])), max_size=6
    )
    names = iter(range(1000))

    @settings(max_examples=8)
    @given(steps)
    def compare(steps):
        rules["name"], clock, paid = f"n{next(names)}", 0, []
        for amount, wait, rules["seconds"] in steps:
            engine.pass_time(wait)
            clock += wait
            fits = amount + sum(spent for at, spent in paid if at > clock - rules["seconds"]) <= 100
            assert states(engine, amount) == ["succeeded" if fits else "pending"]
            paid += [(clock, amount)] * fits

    compare()
