from typing import Literal

import pytest

from loops import Budget, read_tool, write_tool
from loops.actions import tasks
from loops.models.transcript import load_transcript
from loops.replay.rejudge import replay
from loops.runner import agent_registry
from tests.support.bank import order_call, refund_call
from tests.support.provider import answer, call, completion, propose
from tests.support.transcripts import calls, imported, result, says, user


def differences(task):
    found = []
    for each in replay(task, load_transcript(task), agent_registry.agents()["shop"]):
        found += [(each.round.number, each.then.word, each.now.word)] if each.differs else []
        found += [(c.proposal.tool, c.then.word or c.then.kind, c.now.word or c.now.kind) for c in each.changed_calls]
    return found


@pytest.mark.parametrize(
    "replies",
    [
        [propose(order_call(), call("nope", {}), refund_call(-1), refund_call(5000)), answer("Hm.")],
        [propose(order_call(call_id="a")), propose(order_call(call_id="a")), propose(order_call("B", call_id="a"))],
        [propose(order_call() | {"type": "custom"})],
        [propose(order_call()) for _ in range(12)],
        [completion("length", None, [order_call()])],
    ],
)
def test_under_the_same_agent_nothing_differs(engine, bank, replies):
    task = engine.run(*replies)
    tasks.follow_up(engine.actor("operator"), task.pk, "Again.")
    assert engine.work(task).requests == len(replies) + 1
    assert differences(task) == []


def test_a_changed_tool_is_reported_and_nothing_runs(engine, bank, provider):
    task = engine.run(propose(order_call("A1"), order_call("B2"), call("nope", {}), refund_call(5000)))
    entered = []

    @write_tool
    def get_order(order_id: Literal["A1"]) -> None:
        """Now a write, of one order only."""
        entered.append(order_id)

    @read_tool
    def nope() -> None:
        """Now there."""
        entered.append("nope")

    engine.serve(get_order, nope)
    assert differences(task) == [
        *[("get_order", "read", "write"), ("get_order", "read", "INVALID_ARGUMENTS")],
        *[("nope", "UNKNOWN_TOOL", "read"), ("refund", "write", "UNKNOWN_TOOL")],
    ]
    assert "4 decisions would differ" in engine.client("developer").get(f"/tasks/{task.pk}/replay/").text
    assert (entered, len(provider.requests)) == ([], 2)


@pytest.mark.parametrize(
    ("budget", "expected"),
    [
        (Budget(requests=2), [(2, "", "request_budget")]),
        (Budget(tokens=200), [(2, "", "token_budget")]),
        (Budget(calls=0), [(1, "", "call_budget")]),
        (Budget(result_bytes=10), [("get_order", "read", "RESULT_TOO_LARGE")] * 3),
    ],
)
def test_a_changed_budget_is_reported_where_it_first_bites(engine, bank, budget, expected):
    task = engine.run(*(propose(order_call()) for _ in range(3)))
    engine.serve(*bank.tools, budget=budget)
    assert differences(task) == expected


def test_an_import_is_judged_by_the_chosen_agent(engine, bank):
    made = calls((None, "get_order", {"order_id": "A1"}), ("b", "refund", {"order_id": "A1"}))
    task = imported(user("Hi."), made, result("b", "ok"), says("Done."))
    assert differences(task) == [("refund", "", "INVALID_ARGUMENTS")]
    assert engine.client("developer").get(f"/tasks/{task.pk}/replay/?agent=other").status_code == 404
