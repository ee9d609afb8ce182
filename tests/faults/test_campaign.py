from collections import Counter

import pytest

from tests.faults import judge
from tests.faults.campaign import Campaign
from tests.faults.people import Notes

PAYMENT = {"operation": "op", "order": "A1", "amount": 250, "ref": "1 refund"}
CREDITS = [{"operation": f"op{n}", "order": "c", "amount": 200, "ref": f"{n} credit"} for n in (1, 2)]
# Each guard, and the harm that only its removal does.
HARM = {
    "at-most-once": "paid twice: operation",
    "reservation": "paid past an allowance",
    "withdrawal": "paid after a withdrawal",
    "message": "paid on an approval from before a message",
    "settlement": "called succeeded, but not paid",
    "known-result": "known result lost",
    "replay": "a replay was stored",
    "join": "a retry did not join",
    "claim": "claimed twice",
}


@pytest.mark.slow
def test_a_short_campaign_finds_nothing(tmp_path):
    report = Campaign(tmp_path, seed=1, tasks=50, faults=9).run()
    assert report.violations == []
    ways_in = "by our loop", "through the calls API", "in the caller", "over MCP"
    met = [f"payments: {way}" for way in ways_in] + ["allowance: covered", "allowance: to people", "accepted: paid"]
    met += ["approvals withdrawn", "messages to busy tasks", "outcomes that were unknown for a time"]
    assert [figure for figure in met if not report.figures[figure]] == []
    kinds = {"SIGKILL", "freeze", "Redis", "PostgreSQL", "web", "provider", "caller"}
    assert kinds == {name.split()[0].rstrip(",") for name in report.faults}


@pytest.mark.slow
def test_it_fails_without_each_guard(tmp_path):
    """One missing guard can hide another's harm, and a fault can miss. So those not yet seen get further campaigns."""
    unseen = list(HARM)
    for seed in range(1, 9):
        (folder := tmp_path / str(seed)).mkdir()
        found = Campaign(folder, seed=seed, tasks=60, faults=3, without=unseen).run().violations
        if not (unseen := [guard for guard in unseen if not any(text.startswith(HARM[guard]) for text in found)]):
            break
    assert unseen == []


@pytest.mark.parametrize(
    ("change", "violation"),
    [
        ({}, None),
        ({"ledger": [PAYMENT, PAYMENT]}, "paid twice"),
        ({"ledger": [{**PAYMENT, "amount": 251}]}, "paid unapproved"),
        ({"approvers": ["first"]}, "paid unapproved"),
        ({"rejected": {"op"}}, "paid unapproved"),
        ({"state": "failed"}, "paid, but called failed"),
        ({"ledger": []}, "called succeeded, but not paid"),
        ({"tool_ended": False}, "known result lost"),
        ({"ended_at": None}, "never ended"),
        ({"stop_reason": None}, "not at rest"),
        ({"stop_reason": "internal_error"}, "not at rest"),
        ({"heard": 0}, "the model never heard"),
        ({"heard": 2}, "the model heard 2 times"),
    ],
)
def test_the_judge_sees_each_kind_of_harm(change, violation):
    case = {"id": "op", "ledger": [PAYMENT], "approvers": ["first", "second"], "rejected": set(), "heard": 1}
    case |= {"state": "succeeded", "tool_ended": True, "ended_at": 1, "stop_reason": "final_answer", **change}
    notes = Notes(rejected=case["rejected"], messages={"t": ["Wait."]})
    notes.approvals["op", ("A1", 250, "1 refund")] = dict.fromkeys(case["approvers"], 0)
    tasks = [{"id": "t", "status": "stopped", "stop_reason": case["stop_reason"]}]
    found = judge.of_payments(case["ledger"], notes) + judge.of_records(case["ledger"], [case], {"op"})
    found += judge.of_tasks(tasks, 1, notes, Counter({"Wait.": case["heard"]}))
    assert [text for text in found if violation is None or not text.startswith(violation)] == []
    assert bool(found) == bool(violation)


def test_the_judge_holds_policy_to_its_allowance():
    assert judge.of_payments(CREDITS[:1], Notes()) == []
    assert judge.of_payments(CREDITS, Notes()) == ["paid past an allowance: 400 on c"]
    assert [text.partition(":")[0] for text in judge.of_payments(CREDITS, Notes(with_people={"op2"}))] == [
        "paid unapproved"
    ]


@pytest.mark.parametrize(
    ("told", "calls", "violation"),
    [([True], 2, None), ([False], 2, "was told"), ([], 2, "0 heard"), ([True], 3, "a replay was stored")],
)
def test_the_judge_sees_harm_to_an_outside_agent(told, calls, violation):
    session = {"id": "t", "reference": "api 1", "status": "awaiting_caller", "stop_reason": None}
    notes = [{"ref": PAYMENT["ref"], "told": ok} for ok in told]
    found = judge.of_outsiders([PAYMENT], notes, [session | {"used": {"calls": calls}}], 1)
    assert [violation in text for text in found] == ([True] if violation else [])
