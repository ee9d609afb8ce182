import json

from tests.support.bank import order_call
from tests.support.provider import http_error, propose


def post(client, path, **body):
    return client.post(f"/api/v1{path}", json.dumps(body), "application/json")


def test_a_task_is_retried_and_its_attempts_and_cost_are_told(engine, provider, bank):
    engine.serve(*bank.tools, model={"prices": {"input": "0.1", "output": "0.3"}})
    task, operator = engine.run(http_error(402, "Top up.")), engine.api("operator")
    assert post(operator, f"/tasks/{task.pk}/retry").json()["status"] == "queued"
    engine.work()
    assert post(operator, f"/tasks/{task.pk}/retry").status_code == 409
    assert operator.get(f"/api/v1/tasks/{task.pk}").json()["used"]["cost"] == "0.000012"
    plain, whole = (api.get(f"/api/v1/tasks/{task.pk}/rounds/1").json() for api in (operator, engine.api("developer")))
    assert ([attempt["error"] for attempt in plain["attempts"]], plain["request"]) == (["Top up.", None], None)
    assert json.loads(whole["request"]) == provider.requests[-1]


def test_a_fork_is_made_with_the_warnings_that_its_page_would_show(engine, bank):
    task, developer = engine.run(propose(order_call())), engine.api("developer")
    sound, broken = (post(developer, f"/tasks/{task.pk}/forks", round=2, results=[text]) for text in ("{}", '{"ok": '))
    [warning] = broken.json()["warnings"]
    assert (sound.json()["warnings"], broken.status_code, "call 1 is not valid JSON" in warning) == ([], 201, True)


def test_a_task_is_forked_replayed_and_exported(engine, provider, bank):
    task, developer = engine.run(propose(order_call())), engine.api("developer")
    fork = post(developer, f"/tasks/{task.pk}/forks", round=2, results=['{"ok": true, "data": "typed"}'])
    engine.work()
    assert (fork.status_code, provider.told()) == (201, [{"ok": True, "data": "typed"}])
    exported = json.loads(developer.get(f"/api/v1/tasks/{task.pk}/export").text)
    assert [message["role"] for message in exported["messages"]] == ["system", "user", "assistant", "tool", "assistant"]
    engine.serve(bank.tools[1])
    [difference] = developer.get(f"/api/v1/tasks/{task.pk}/replay").json()["differences"]
    assert (difference["call"], difference["then"]["word"], difference["now"]["word"]) == (
        0,
        "accepted",
        "UNKNOWN_TOOL",
    )
