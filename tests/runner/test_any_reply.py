"""Whatever the model replies, every history sent is well formed and no budget is passed."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loops import Budget
from loops.actions import decisions, tasks
from tests.support.bank import Bank
from tests.support.provider import completion, http_error

BUDGET = Budget(requests=4, calls=5, batch=3, argument_bytes=60, retries=1, tokens=900, history_bytes=3000)
GOOD = [("get_order", '{"order_id": "A1"}'), ("refund", '{"order_id": "A1", "amount": 0.01}')]
BAD = [("nope", "{}"), ("get_order", '{"order_id"'), ("refund", None), (None, "{}"), ("get_order", " " * 61)]
ids = st.one_of(st.uuids().map(str), st.uuids().map(str), st.sampled_from(["a", "b", "", None, "\x00"]))
calls = st.builds(
    lambda call_id, what: {"id": call_id, "type": "function", "function": {"name": what[0], "arguments": what[1]}},
    ids,
    st.sampled_from(GOOD * 6 + BAD),
)
tool_rounds = st.builds(completion, st.just("tool_calls"), st.none(), st.lists(calls, min_size=1, max_size=3))
anything = st.builds(
    completion,
    st.sampled_from(["tool_calls", "stop", "length", "content_filter", "aborted", "odd", None]),
    st.sampled_from([None, "", "Done.", "x" * 2500]),
    st.lists(calls, max_size=4),
)
replies = st.one_of(tool_rounds, tool_rounds, tool_rounds, anything, st.sampled_from([400, 500]).map(http_error))


def assert_well_formed(messages):
    awaited, seen = [], []
    for message in messages:
        if message["role"] == "tool":
            assert message["tool_call_id"] == awaited.pop(0)
        else:
            assert not awaited
            awaited = [call["id"] for call in message.get("tool_calls", [])]
            seen += awaited
    assert not awaited
    assert all(seen)
    assert len(set(seen)) == len(seen)


@pytest.mark.slow
@settings(max_examples=60)
@given(
    script=st.lists(replies, min_size=2, max_size=10),
    profile=st.sampled_from(["deepseek", "generic"]),
    choices=st.lists(st.sampled_from(["approve", "reject", "cancel"]), min_size=1),
)
def test_histories_are_whole_and_budgets_hold(engine, provider, script, profile, choices):
    provider.reset()
    engine.serve(*Bank(subject=None).tools, budget=BUDGET, model={"profile": profile})
    operator, approver = engine.actor("operator"), engine.actor("approver")
    task = engine.run(*script)
    for turn in range(2):
        while engine.hurry(task).is_under_way:
            choices = [*choices[1:], choices[0]]
            if not (operation := task.operations.filter(state="pending").order_by("id").first()):
                continue
            if choices[0] == "cancel":
                tasks.cancel(operator, task.pk)
            else:
                reason = ["No."] if choices[0] == "reject" else []
                getattr(decisions, choices[0])(approver, operation.pk, operation.digest, *reason)
        assert task.stop_reason != "internal_error", task.trace
        assert task.turn_requests <= BUDGET.requests
        assert task.executions <= task.calls
        assert task.turn_calls <= BUDGET.calls
        assert task.tokens < BUDGET.tokens + 100 or task.attempts > task.requests
        assert not task.proposals.filter(result=None).exists()
        if turn == 0:
            tasks.follow_up(operator, task.pk, "And then?")
    assert task.attempts == len(provider.requests) <= (task.requests + 2) * (BUDGET.retries + 1)
    for request in provider.requests:
        assert_well_formed(request["messages"])
