import json
import logging
import threading
from decimal import Decimal

import pytest

from loops import Budget, Context, ToolError, read_tool
from loops.actions import tasks
from loops.actions.errors import Conflict
from loops.models import Attempt, Task, ToolResult
from loops.runner.loop import rounds
from tests.support.bank import order_call, raises, refund_call
from tests.support.provider import Provider, answer, call, completion, http_error, propose


def outcomes(engine, task):
    return [(call["outcome"], call["code"]) for call in engine.calls(task)]


def test_each_call_is_judged_alone_and_answered_in_order(engine, provider, bank):
    task = engine.run(propose(call("get_ordr", {}), call("get_order", {"order_id": 1}), order_call()))
    assert outcomes(engine, task) == [
        ("refused", "UNKNOWN_TOOL"),
        ("refused", "INVALID_ARGUMENTS"),
        ("succeeded", None),
    ]
    assert [told["ok"] for told in provider.told()] == [False, False, True]
    assert (task.status, task.requests, task.calls, task.executions, task.tokens) == ("completed", 2, 3, 1, 200)


def test_a_stopped_round_is_kept_but_never_sent_back(engine, provider, bank):
    task = engine.run(completion("length", "Half", [order_call(call_id="a")]))
    assert (task.stop_reason, outcomes(engine, task), task.calls) == ("truncated", [("refused", "NOT_RUN")], 0)
    provider.script.append(propose(order_call("A2", call_id="a")))
    engine.work(tasks.follow_up(engine.actor("operator"), task.pk, "Again."))
    assert "Half" not in json.dumps(provider.requests)
    assert bank.reads == ["A2"]


def test_arguments_sent_as_an_object_are_mended_only_for_other_servers(engine, bank):
    as_object = {"id": "a", "type": "function", "function": {"name": "get_order", "arguments": {"order_id": "A1"}}}
    assert engine.run(propose(as_object)).stop_reason == "malformed_call"
    engine.serve(*bank.tools, model={"profile": "generic"})
    assert (engine.run(propose(as_object)).stop_reason, bank.reads) == ("final_answer", ["A1"])


def test_a_replayed_write_gets_its_stored_result_and_no_second_operation(engine, provider, bank):
    task = engine.run(propose(refund_call(call_id="a")), propose(refund_call(call_id="a")))
    engine.approve(task.operations.get())
    assert [call["replayed"] for call in engine.calls(task)] == [False, True]
    assert (len(bank.ledger), task.operations.count(), provider.told()[0]) == (1, 1, provider.told()[1])


def test_any_text_is_stored_and_given_back_exactly(engine, bank):
    odd = "nul \x00, half \ud800, escape ␛0000"
    bank.on_read = lambda: {odd: odd}
    task = engine.run(
        completion("tool_calls", odd, [order_call(), call(odd, odd, call_id=odd)]), answer(odd), prompt=odd
    )
    assert [round_.text for round_ in task.rounds.all()] == [odd, odd]
    first, second = engine.calls(task)
    assert (task.messages.get().text, first["result"]["data"], second["call_id"]) == (odd, {odd: odd}, odd)


@pytest.mark.parametrize("value", [object(), float("nan"), b"\xff"])
def test_a_read_whose_result_is_no_json_fails(engine, bank, value):
    bank.on_read = lambda: {"value": value}
    assert outcomes(engine, engine.run(propose(order_call()))) == [("failed", "TOOL_ERROR")]


def test_a_read_is_retried_after_a_crash_but_not_after_a_tool_error(engine, provider):
    errors = [RuntimeError("password=hunter2"), SystemExit(1), ToolError("NO", "No."), RuntimeError()]

    @read_tool(retries=5)
    async def flaky() -> None:
        raise errors.pop(0)

    engine.serve(flaky)
    task = engine.run(propose(call("flaky", {})))
    assert (outcomes(engine, task), task.executions) == ([("failed", "NO")], 3)


def test_a_traceback_is_for_developers_and_not_for_the_model_or_the_log(engine, provider, bank, caplog):
    bank.on_read = raises(RuntimeError("password=hunter2"))
    with caplog.at_level(logging.DEBUG, "loops"):
        task = engine.run(propose(order_call("order-text")), answer("answer-text"), prompt="prompt-text")
    assert "hunter2" in ToolResult.objects.get().trace
    assert "hunter2" not in json.dumps(provider.requests)
    assert task.pk in caplog.text
    assert not [text for text in ("hunter2", "-text", Provider.KEY) if text in caplog.text]


def test_reads_run_side_by_side_up_to_the_budget(engine, bank):
    pair, inside, most = threading.Barrier(2, timeout=20), [], []

    def meet():
        inside.append(1)
        pair.wait()
        most.append(len(inside))
        pair.wait()
        inside.pop()

    bank.on_read = meet
    engine.serve(*bank.tools, budget=Budget(parallel=2))
    task = engine.run(propose(*[order_call() for _ in range(6)]))
    assert (outcomes(engine, task), max(most), task.executions) == ([("succeeded", None)] * 6, 2, 6)


def test_no_tool_can_change_the_context_for_the_next(engine, provider):
    @read_tool
    def meddle(ctx: Context) -> dict:
        before = dict(ctx.data["customer"])
        ctx.data["customer"]["id"] = "someone else"
        return before

    engine.serve(meddle)
    engine.run(propose(call("meddle", {})), propose(call("meddle", {})), context={"customer": {"id": 1}})
    assert [told["data"] for told in provider.told()] == [{"id": 1}, {"id": 1}]


def test_a_retry_waits_without_a_worker_and_reruns_no_tool(engine, provider, bank):
    task = engine.run(propose(order_call()), http_error(429, **{"Retry-After": "30"}))
    assert (task.status, task.holder) == ("queued", "")
    engine.pass_time(20)
    assert engine.work(task).attempts == 2
    engine.pass_time(11)
    assert (engine.work(task).status, task.attempts, bank.reads) == ("completed", 3, ["A1"])
    assert list(Attempt.objects.order_by("id").values_list("round_number", "status")) == [(1, 200), (2, 429), (2, 200)]


def test_a_wait_longer_than_the_working_time_is_not_begun(engine, bank):
    task = engine.run(http_error(429, **{"Retry-After": "3600"}))
    assert (task.stop_reason, "a wait of 3,600 s" in task.detail) == ("provider_unavailable", True)


def test_a_provider_that_used_up_the_time_is_blamed_and_a_retry_has_time_again(engine, provider, bank):
    task = engine.run(http_error(503, **{"Retry-After": "30"}))
    Task.objects.filter(pk=task.pk).update(turn_seconds=900)
    assert (engine.hurry(task).stop_reason, "provider used up" in task.detail) == ("provider_unavailable", True)
    assert engine.work(tasks.retry(engine.actor("operator"), task.pk)).status == "completed"


def test_retry_resumes_after_a_provider_stop_and_after_no_other(engine, provider, bank):
    task = engine.run(propose(order_call()), http_error(402, "Top up."))
    assert (task.stop_reason, "Top up." in task.detail) == ("provider_balance", True)
    assert engine.work(tasks.retry(engine.actor("operator"), task.pk)).status == "completed"
    assert (bank.reads, provider.requests[1]) == (["A1"], provider.requests[2])
    with pytest.raises(Conflict):
        tasks.retry(engine.actor("operator"), task.pk)


def test_cost_adds_up_exactly_and_bounds_the_whole_task(engine, provider, bank):
    prices = {"input": "0.1", "cached_input": "0.01", "output": "0.3"}
    engine.serve(*bank.tools, model={"prices": prices}, budget=Budget(cost=Decimal("0.000024")))
    task = engine.run(propose(order_call()), propose(order_call()))
    assert (task.stop_reason, task.cost, bank.reads) == ("cost_budget", Decimal("0.000024"), ["A1"])
    engine.work(tasks.follow_up(engine.actor("operator"), task.pk, "Go on."))
    assert len(provider.requests) == 2


def test_verify_can_reject_an_answer(engine, bank):
    def looked_up(calls, text):
        if not any(call["tool"] == "get_order" and call["outcome"] == "succeeded" for call in calls):
            raise ToolError("NO_LOOKUP", f"{text!r} rests on nothing.")

    engine.serve(*bank.tools, verify=looked_up)
    task = engine.run(answer("Shipped."))
    assert (task.stop_reason, task.detail) == ("answer_rejected", "NO_LOOKUP: 'Shipped.' rests on nothing.")
    assert engine.run(propose(order_call()), answer("Shipped.")).status == "completed"
    engine.serve(*bank.tools, verify=raises(KeyError("oops")))
    assert engine.run(answer("Shipped.")).stop_reason == "answer_rejected"


def test_a_bug_in_the_engine_ends_the_task(engine, bank, monkeypatch):
    monkeypatch.setattr(rounds, "judge", raises(ZeroDivisionError()))
    task = engine.run(answer("Hi."))
    assert (task.stop_reason, task.holder, "ZeroDivisionError" in task.trace) == ("internal_error", "", True)


def test_a_cancel_closes_the_request_under_way(engine, provider, bank):
    task, release = engine.start(), threading.Event()

    def cancel_then_hang(request):
        tasks.cancel(engine.actor("operator"), task.pk)
        release.wait()

    provider.script.append(cancel_then_hang)
    assert (engine.work(task).stop_reason, task.requests, Attempt.objects.get().possibly_billed) == (
        "cancelled",
        0,
        True,
    )
    release.set()


def test_sensitive_values_are_learned_from_arguments_results_and_context(engine):
    @read_tool(sensitive=["card", "iban"])
    def payee(card: str) -> dict:
        return {"account": {"iban": "DE-0042"}}

    engine.serve(payee)
    task = engine.run(propose(call("payee", {"card": "4000-0001"})), context={"iban": "FR-0099"})
    assert task.stored_mask.values == {"4000-0001", "DE-0042", "FR-0099"}


def test_no_read_starts_after_a_cancel(engine, bank):
    engine.serve(*bank.tools, budget=Budget(parallel=1))
    task = engine.start(propose(*[order_call() for _ in range(6)]))
    bank.on_read = lambda: len(bank.reads) == 2 and tasks.cancel(engine.actor("operator"), task.pk) and None
    assert (engine.work(task).executions, len(bank.reads)) == (2, 2)
