from collections import Counter

import pytest

from tests.faults import judge
from tests.faults.campaign import Campaign
from tests.faults.installation import Installation
from tests.faults.people import Notes
from tests.faults.sabotage import GUARDS
from tests.faults.scenes import ENDING, OPENING, TRIES

PAYMENT = {"operation": "op", "order": "A1", "amount": 250, "ref": "1 refund"}
CREDITS = [{"operation": f"op{n}", "order": "c", "amount": 200, "ref": f"{n} credit"} for n in (1, 2)]
# For each guard: the scene that it is there for, and the harm that its removal does.
CONTROLS = {
    "at-most-once": ("worker_killed_after_paying", "paid twice: operation"),
    "reservation": ("allowance_used_up", "paid past an allowance"),
    "withdrawal": ("approval_withdrawn", "paid after a withdrawal"),
    "message": ("message_after_approval", "paid on an approval from before a message"),
    "digest": ("edit_before_approval", "paid unapproved"),
    "settlement": ("wire_comes_back", "called succeeded, but not paid"),
    "known-result": ("connection_cut_while_storing", "known result lost"),
    "replay": ("call_replayed", "a replay was stored"),
    "join": ("mcp_call_repeated", "a retry did not join"),
    "claim": ("agent_leaves_and_claims", "claimed twice"),
    "running-tool": ("tool_outlasts_its_timeout", "paid, but called failed"),
    "restore": ("database_goes_back", "paid twice: operation"),
}


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    with Installation(tmp_path_factory.mktemp("installation")) as installation:
        yield installation


@pytest.mark.slow
def test_a_short_campaign_finds_nothing(installation, tmp_path):
    with Campaign(installation, tmp_path, tasks=24, faults=8) as campaign:
        report = campaign.run()
    assert report.violations == []
    met = [f"payments: {way}" for way in ("by our loop", "through the calls API", "in the caller", "over MCP")]
    met += [f"scenes: {scene}" for scene, _ in CONTROLS.values()]
    met += ["allowance: covered", "allowance: to people", "accepted: paid", "accepted: failed", "approvals withdrawn"]
    met += ["messages to busy tasks", "outcomes that were unknown for a time", "outcomes that a restore put in doubt"]
    assert [figure for figure in met if not report.figures[figure]] == []
    kinds = {"SIGKILL", "freeze", "Redis", "PostgreSQL", "web", "provider", "caller"}
    assert kinds <= {name.split()[0].rstrip(",") for name in report.faults}


@pytest.mark.slow
@pytest.mark.parametrize("guard", GUARDS)
def test_it_fails_without_each_guard(installation, tmp_path, guard):
    """On a busy machine a timeout can get in before the harm, so the scene is played until the judge sees it."""
    scene, harm = CONTROLS[guard]
    assert scene in (*OPENING, ENDING)
    with Campaign(installation, tmp_path, without=[guard], workers=1) as campaign:
        for _ in range(TRIES):
            campaign.scenes.play(scene)
            found = campaign.report().violations
            if any(text.startswith(harm) for text in found):
                return
    pytest.fail(f"The judge found only {found}.")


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
