from collections import Counter

import pytest

from tests.faults import judge
from tests.faults.campaign import Campaign
from tests.faults.people import Notes

PAYMENT = {"operation": "op", "order": "A1", "amount": 250, "ref": "1 refund"}


@pytest.mark.slow
def test_a_short_campaign_finds_nothing(tmp_path):
    report = Campaign(tmp_path, seed=1, tasks=40, faults=10).run()
    assert report.violations == []
    assert report.figures["payments in the ledger"] > 10
    assert report.figures["outcomes that were unknown for a time"]
    assert report.figures["payments by outside agents"]
    kinds = {"SIGKILL", "freeze", "Redis", "PostgreSQL", "provider", "caller"}
    assert kinds == {name.split()[0] for name in report.faults}


@pytest.mark.slow
def test_it_fails_once_unknown_writes_are_sent_again(tmp_path):
    report = Campaign(tmp_path, seed=1, tasks=100, faults=4, without="at-most-once").run()
    assert any(violation.startswith("paid twice") for violation in report.violations)


@pytest.mark.parametrize(
    ("change", "violation"),
    [
        ({}, None),
        ({"ledger": [PAYMENT, PAYMENT]}, "paid twice"),
        ({"ledger": [{**PAYMENT, "amount": 251}]}, "paid unapproved"),
        ({"approvers": {"first"}}, "paid unapproved"),
        ({"rejected": {"op"}}, "paid unapproved"),
        ({"state": "failed"}, "paid, but called failed"),
        ({"ledger": []}, "called succeeded, but not paid"),
        ({"stop_reason": None}, "not at rest"),
        ({"stop_reason": "internal_error"}, "not at rest"),
    ],
)
def test_the_judge_sees_each_kind_of_harm(change, violation):
    case = {"ledger": [PAYMENT], "approvers": {"first", "second"}, "rejected": set(), "state": "succeeded"}
    case |= {"stop_reason": "final_answer", **change}
    notes = Notes(rejected=case["rejected"], answers=Counter())
    notes.approvals["op", ("A1", 250, "1 refund")] = case["approvers"]
    tasks = [{"id": "t", "status": "stopped", "stop_reason": case["stop_reason"]}]
    found = judge.violations(case["ledger"], notes, [{"id": "op", "state": case["state"]}], tasks, 1)
    assert [text for text in found if violation is None or not text.startswith(violation)] == []
    assert bool(found) == bool(violation)


@pytest.mark.parametrize(
    ("told", "calls", "violation"),
    [([True], 2, None), ([False], 2, "was told"), ([], 2, "0 heard"), ([True], 3, "with its two calls")],
)
def test_the_judge_sees_harm_to_an_outside_agent(told, calls, violation):
    session = {"id": "t", "status": "awaiting_caller", "stop_reason": None, "used": {"calls": calls}}
    found = judge.of_outsiders([PAYMENT], [{"ref": PAYMENT["ref"], "told": ok} for ok in told], [session], 1)
    assert [violation in text for text in found] == ([True] if violation else [])
