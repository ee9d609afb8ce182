import json

import pytest

from console.api import paging, schemas
from loops import ToolError
from loops.models import Task, Token
from tests.support.bank import Bank, order_call, raises, refund_call
from tests.support.provider import answer, propose


@pytest.fixture
def bank(engine):
    bank = Bank(sensitive=["note"])
    engine.serve(*bank.tools)
    return bank


def post(client, path, body=None, **headers):
    text = body if isinstance(body, str | bytes) else json.dumps(body)
    return client.post(f"/api/v1{path}", text, "application/json", headers=headers)


def get(client, path):
    return client.get(f"/api/v1{path}").json()


def test_a_refund_from_start_to_answer(engine, provider, bank):
    operator, approver = engine.api("operator"), engine.api("approver")
    provider.script += [propose(order_call(), refund_call(10)), answer("Refunded.")]
    body = {
        "agent": "shop",
        "prompt": "Refund.",
        "context": {"id": 7},
        "reference": "T-1",
        "url": "https://example.com/1",
    }
    started = post(operator, "/tasks", body)
    assert (started.status_code, started.json()["status"]) == (201, "queued")
    engine.work()
    [operation] = get(approver, f"/operations?task={started.json()['id']}&state=pending")["items"]
    assert (operation["context"], operation["changes"]) == ({"id": 7}, {"Paid": [1000, "990"]})
    edit = {"digest": operation["digest"], "arguments": '{"order_id": "A1", "amount": 0.1000000000000000000001}'}
    edited = post(approver, f"/operations/{operation['id']}/edit", edit).json()
    approved = post(
        engine.api("lee", "approver"), f"/operations/{operation['id']}/approve", {"digest": edited["digest"]}
    ).json()
    assert (approved["state"], approved["approved_by"]) == ("approved", ["lee"])
    engine.work()
    task = get(operator, f"/tasks/{started.json()['id']}")
    assert (task["answer"], task["reference"], str(bank.ledger[0][2])) == (
        "Refunded.",
        "T-1",
        "0.1000000000000000000001",
    )
    assert schemas.Task(**task).model_dump() == task
    assert schemas.Operation(**approved).model_dump() == approved


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ('{"agent": "shop"', 422, "not valid JSON"),
        (b"\xff", 422, "not valid JSON"),
        ("[" * 100_000, 422, "not valid JSON"),
        ([], 422, "body"),
        ({"agent": "shop"}, 422, "prompt: Field required"),
        ({"agent": "shop", "prompt": 3}, 422, "prompt"),
        ({"agent": "shop", "prompt": " "}, 422, "prompt is empty"),
        ({"agent": "shop", "prompt": "x", "contxt": {}}, 422, "contxt"),
        ({"agent": "shop", "prompt": "x", "context": []}, 422, "context"),
        ('{"agent": "shop", "prompt": "x", "context": {"a": NaN}}', 422, "context"),
        ({"agent": "shop", "prompt": "x", "context": {"a": "x" * 70_000}}, 422, "limit is 65,536"),
        ({"agent": "shop", "prompt": "x", "url": "javascript:alert(1)"}, 422, "http or https"),
        ({"agent": "shop", "prompt": "x" * 1_000_001}, 422, "limit is 1,000,000"),
        ({"agent": "shop", "prompt": "x" * 20_000_000}, 413, "limit"),
        ({"agent": "nope\x00", "prompt": "x"}, 404, "no agent"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_told_why(engine, bank, body, status, cause):
    reply = post(engine.api("operator"), "/tasks", body)
    assert (reply.status_code, cause in reply.json()["detail"], Task.objects.count()) == (status, True, 0), reply.json()


def test_odd_text_makes_the_round_trip(engine, bank):
    operator, odd = engine.api("operator"), "a\x00b\ud800c"
    engine.provider.script.append(answer(odd))
    task_id = post(operator, "/tasks", {"agent": "shop", "prompt": odd, "reference": odd}).json()["id"]
    engine.work()
    assert [get(operator, f"/tasks/{task_id}")[field] for field in ("answer", "reference")] == [odd, odd]
    assert operator.get("/api/v1/tasks/%00").status_code == 404
    assert operator.get("/api/v1/operations?task=%00").status_code == 422


def test_every_error_has_a_detail(engine):
    operator = engine.api("operator")
    assert [
        (r.status_code, "detail" in r.json()) for r in (operator.get("/api/v1/nope"), operator.put("/api/v1/tasks"))
    ] == [
        (404, True),
        (405, True),
    ]


def test_the_context_hook_decides_and_fails_closed(engine, bank):
    operator, body = engine.api("operator"), {"agent": "shop", "prompt": "x", "context": {"ticket": 1}}
    engine.serve(context=lambda user, given: {"for": user})
    assert Task.objects.get(pk=post(operator, "/tasks", body).json()["id"]).context == '{"for": "operator"}'
    for hook, status in ((raises(ToolError("NO", "Not yours.")), 403), (raises(KeyError("secret")), 422), (print, 422)):
        engine.serve(context=hook)
        reply = post(operator, "/tasks", body)
        assert (reply.status_code, "secret" in reply.text, Task.objects.count()) == (status, False, 1)


def test_an_idempotency_key_belongs_to_one_account_and_one_body(engine, bank):
    first, second = engine.api("first", "operator"), engine.api("second", "operator")
    body, key = {"agent": "shop", "prompt": "x", "context": {"a": 1, "b": 2}}, {"Idempotency-Key": "k"}
    task_id = post(first, "/tasks", body, **key).json()["id"]
    assert post(first, "/tasks", body | {"context": {"b": 2, "a": 1}}, **key).json()["id"] == task_id
    assert post(first, "/tasks", body | {"reference": "r"}, **key).status_code == 409
    assert post(second, "/tasks", body, **key).json()["id"] != task_id


def test_a_token_ends_with_its_expiry(engine):
    operator = engine.api("operator")
    assert operator.get("/api/v1/tasks").status_code == 200
    Token.objects.update(expires_at=Token.objects.get().created_at)
    assert operator.get("/api/v1/tasks").status_code == 401
    assert engine.client("operator").get("/api/v1/tasks").status_code == 401


def test_lists_are_paged_in_order(engine, bank, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_SIZE", 2)
    tasks = [engine.run(propose(refund_call(n), refund_call(n + 1))) for n in (1, 3, 5)]

    def everything(path):
        page = get(client, f"{path}?")
        yield from page["items"]
        while page["next"]:
            page = get(client, f"{path}?cursor={page['next']}")
            yield from page["items"]

    client = engine.api("approver")
    assert [json.loads(operation["arguments"])["amount"] for operation in everything("/operations")] == [
        1,
        2,
        3,
        4,
        5,
        6,
    ]
    assert [task["id"] for task in everything("/tasks")] == [task.pk for task in reversed(tasks)]


def test_a_sensitive_value_is_shown_only_on_request_to_who_may_see_it(engine, bank):
    call = refund_call()
    call["function"]["arguments"] = '{"order_id": "A1", "amount": 1, "note": "top-secret"}'
    task = engine.run(propose(call), answer("I noted top-secret."))
    paths = f"/api/v1/tasks/{task.pk}", f"/api/v1/operations/{task.operations.get().pk}"
    approver, auditor = engine.api("approver"), engine.api("auditor")
    for path in paths:
        assert "top-secret" not in approver.get(path).text
        assert "top-secret" in approver.get(f"{path}?reveal=true").text
        assert auditor.get(f"{path}?reveal=true").status_code == 403
    engine.approve(task.operations.get())
    assert "top-secret" not in approver.get(paths[0]).text
    assert approver.get(f"{paths[0]}?reveal=true").status_code == 403
