"""A provider that hangs, asks for a long wait or sends odd ids, as the task and the overview then show it."""

import secrets
import threading

import pytest

from loops import Agent, Budget, Model
from loops.models import Task
from loops.runner import agent_registry
from tests.support.bank import order_call, refund_call
from tests.support.office import words
from tests.support.provider import http_error, propose


@pytest.fixture
def hang():
    over = threading.Event()
    yield lambda _: over.wait(30) and http_error(500)
    over.set()


def assert_blamed_on_the_provider(engine, task, why):
    assert (task.stop_reason, why in task.detail) == ("provider_unavailable", True)
    operator = engine.api("operator")
    assert "Retry Asks the model again" in words(engine.client("operator").get(f"/tasks/{task.pk}/"))
    assert operator.post(f"/api/v1/tasks/{task.pk}/retry").status_code == 200
    assert engine.work(task).status == "completed"


def test_a_provider_that_hangs_twice_until_the_time_is_up(engine, provider, bank, hang):
    provider.fallback = hang
    engine.serve(*bank.tools, model={"timeout": 0.1})
    task = engine.run()
    engine.serve(*bank.tools)  # The second wait is cut short by the budget, and the retry has all the time it needs.
    Task.objects.filter(pk=task.pk).update(turn_seconds=Budget().seconds - 0.09)
    engine.hurry(task)
    provider.reset()
    assert_blamed_on_the_provider(engine, task, "provider used up the 900 s")


def test_a_wait_that_is_longer_than_the_working_time(engine, bank):
    task = engine.run(http_error(429, **{"Retry-After": "3600"}))
    assert_blamed_on_the_provider(engine, task, "a wait of 3,600 s")


def test_a_thought_signature_in_a_calls_id_goes_back_whole(engine, provider, bank):
    model = Model("gemini-flash", profile="generic", base_url=provider.url)
    agent_registry.agents()["shop"] = Agent("shop", model=model, tools=bank.tools)
    ids = [f"call_{number}__thought__{secrets.token_urlsafe(6000)}" for number in range(2)]  # No index compresses it.
    task = engine.run(propose(order_call() | {"id": ids[0]}, refund_call() | {"id": ids[1]}))
    assert engine.approve(task.operations.get()).state == "succeeded"
    proposed, *results = provider.requests[-1]["messages"][-3:]
    assert [call["id"] for call in proposed["tool_calls"]] == [result["tool_call_id"] for result in results] == ids


@pytest.mark.parametrize(
    "variable, reply, said",
    [
        ("NO_SUCH_KEY", None, "the worker has no API key"),
        (None, http_error(403, "Country, region, or territory not supported"), "does not serve the region"),
        (None, http_error(401, "Incorrect API key provided."), "refused the API key"),
    ],
)
def test_each_cause_of_provider_auth_has_its_own_words(engine, bank, variable, reply, said):
    engine.serve(*bank.tools, model={"api_key_env": variable})
    task = engine.run(reply)
    page = words(engine.client("operator").get(f"/tasks/{task.pk}/"))
    assert (task.stop_reason, said in page) == ("provider_auth", True)
    assert ("refused the API key" in page) == (said == "refused the API key")


def test_a_refusal_keeps_its_details(engine, bank):
    engine.serve(*bank.tools, model={"profile": "anthropic", "api_key_env": "DEEPSEEK_API_KEY"})
    details = {"type": "refusal", "category": "cyber", "explanation": "This could do harm."}
    task = engine.run({"stop_reason": "refusal", "content": [], "stop_details": details})
    assert (task.stop_reason, task.detail) == ("content_filter", "This could do harm. (Category: cyber)")
