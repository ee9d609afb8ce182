from dataclasses import replace
from decimal import Decimal

import pytest

from loops import Budget
from loops.core.completion import Completion, ProposedCall
from loops.core.judge import BudgetUsage, judge

A, B = ProposedCall("a", "f", "{}"), ProposedCall("b", "g", "{}")


def verdict(finish="tool_calls", batch=(A,), text=None, budget=None, **usage):
    stop = judge(Completion(finish, text, tuple(batch)), BudgetUsage(Budget(**budget or {}), **usage))
    return stop and stop.reason


@pytest.mark.parametrize(
    ("finish", "with_calls", "without_calls"),
    [
        ("tool_calls", None, "inconsistent_completion"),
        ("stop", "inconsistent_completion", "final_answer"),
        ("length", "truncated", "truncated"),
        ("content_filter", "content_filter", "content_filter"),
        ("function_call", "inconsistent_completion", "inconsistent_completion"),
    ],
)
def test_the_finish_reason_comes_first(finish, with_calls, without_calls):
    assert (verdict(finish, [A], "Hi"), verdict(finish, [], "Hi")) == (with_calls, without_calls)


@pytest.mark.parametrize(
    ("text", "reason"),
    [(None, "empty_answer"), (" \n", "empty_answer"), ("<tool_call>{}", "markup_in_answer"), ("0", "final_answer")],
)
def test_an_answer_must_be_one(text, reason):
    assert verdict("stop", [], text) == reason


@pytest.mark.parametrize(
    ("flaw", "mended"),
    [
        ({"call_id": None}, True),
        ({"call_id": ""}, True),
        ({"kind": None}, True),
        ({"arguments": None}, True),
        ({"sent_as_object": True}, True),
        ({"call_id": "x" * 201}, True),
        ({"call_id": "x" * 100_001}, False),
        ({"kind": "shell"}, False),
        ({"name": ""}, False),
    ],
)
def test_one_malformed_call_stops_the_batch(flaw, mended):
    calls = [A, replace(B, **flaw)]
    assert verdict(batch=calls) == "malformed_call"
    assert verdict(batch=calls, lenient=True) == (None if mended else "malformed_call")


def test_ids_matter_only_to_a_strict_server():
    assert (verdict(batch=[A, A]), verdict(batch=[A, A], lenient=True)) == ("duplicate_call_id", None)
    assert verdict(earlier={"a": ("f", "{}")}) is None
    assert verdict(earlier={"a": ("f", "{ }")}) == verdict(earlier={"a": ("g", "{}")}) == "call_id_conflict"
    assert verdict("stop", earlier={"a": ("g", "{}")}, lenient=True) is None


@pytest.mark.parametrize(
    ("field", "enough", "usage", "reason"),
    [
        ("batch", 2, {}, "batch_limit"),
        ("argument_bytes", 10, {}, "argument_limit"),
        ("requests", 4, {"requests": 3}, "request_budget"),
        ("calls", 5, {"calls": 3}, "call_budget"),
        ("tokens", 101, {"tokens": 100}, "token_budget"),
        ("cost", 3, {"cost": Decimal(2)}, "cost_budget"),
        ("history_bytes", 112, {"history_bytes": 100}, "history_limit"),
    ],
)
def test_each_limit_at_its_edge(field, enough, usage, reason):
    calls = [A, replace(B, arguments='{"é":123}')]
    assert verdict(batch=calls, budget={field: enough}, **usage) is None
    assert verdict(batch=calls, budget={field: enough - 1}, **usage) == reason
    assert verdict("stop", [], "Done.", budget={field: enough - 1}, **usage) == "final_answer"


def test_a_server_that_ignores_the_choice_is_caught():
    assert verdict(tool_choice="none", requests=2) == "inconsistent_completion"
    assert verdict("stop", [], "Hi", tool_choice="required") == "inconsistent_completion"
    assert verdict(batch=[A, B], tool_choice="f") == "inconsistent_completion"
    assert verdict(tool_choice="f") is None
    assert verdict("stop", [], "Hi", tool_choice="f", requests=2) == "final_answer"
    assert verdict("length", [], tool_choice="required") == "truncated"
