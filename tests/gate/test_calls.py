"""Sessions, calls and retries."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from loops import Budget, ToolError
from loops.actions import calls, decisions, privacy, restore, switch, tasks
from loops.actions.errors import Conflict, Forbidden
from loops.audit.verify import verify
from loops.models import SYSTEM, GateCall, Task
from tests.gate.support import Desk, Shop

ORDER = {"order_id": "A1"}
CHAT = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "It arrived broken."}]


def test_the_tools_are_listed_as_chat_completions_takes_them(desk):
    first, *others = desk.http.get("/api/v1/agents/desk/tools").json()["items"]
    assert (first["type"], first["function"]["name"], len(others)) == ("function", "get_order", 3)
    assert first["function"]["parameters"]["required"] == ["order_id"]


def test_each_call_is_judged_alone_and_is_a_round_of_its_session(engine, desk, shop):
    shop.serve(budget=Budget(argument_bytes=60, calls=1, requests=1))
    made = [
        desk.ask("a", "get_order", ORDER),
        desk.ask("b", "refund", '{"order_id": "A1", "amount": 1, "amount": 2}'),
        desk.ask("c", "drop_tables", {}),
        desk.ask("d", "get_order", {"order_id": "A" * 60}),
        desk.refund("e", amount=5000),
    ]
    codes = [None, "INVALID_ARGUMENTS", "UNKNOWN_TOOL", "INVALID_ARGUMENTS", "TOO_MUCH"]
    assert [desk.get(call)["code"] for call in made] == codes
    assert desk.get(made[0])["result"] == {"ok": True, "data": {"order_id": "A1", "paid": 1000}}
    session = desk.session(made[0])
    assert [call["call_id"] for call in engine.calls(session)] == list("abcde")
    assert (session.status, session.calls, session.executions, shop.reads) == ("awaiting_caller", 5, 1, ["A1"])


def test_a_retry_is_the_same_call_however_its_arguments_are_written(desk, shop):
    desk.approve(call := desk.refund("w"))
    again = desk.send("w", "refund", '{ "amount": 10.0, "order_id": "A1" }').json()
    assert (again["id"], again["outcome"], len(shop.ledger)) == (call, "succeeded", 1)
    for tool, arguments in [("refund", ORDER | {"amount": 11}), ("refund", ORDER | {"amount": "10"}), ("email", {})]:
        assert desk.send("w", tool, arguments).status_code == 409
    assert desk.refund("w", session="ticket-8") != call
    assert desk.operation(desk.refund("w2")).repeats().first() == desk.operation(call)


def test_first_calls_that_race_make_one_session_and_one_call(desk):
    def make(number):
        try:
            new = calls.NewCall("get_order", json.dumps(ORDER), session="s", call_id=str(number % 2))
            return calls.make(desk.actor, "desk", new).call.pk
        finally:
            connection.close()

    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(make, range(8)))) == 2
    assert (Task.objects.get().calls, GateCall.objects.count()) == (2, 2)


def test_the_context_passes_the_hook_once_and_is_then_frozen(desk, shop):
    asked = []

    def hook(user, given):
        if asked.append(user) or "ticket" not in given:
            raise ToolError("NO", "Name a ticket.")
        return {"customer": "C7"}

    shop.serve(context=hook)
    assert desk.send("a", "get_order", ORDER).status_code == 403
    call = desk.ask("a", "get_order", ORDER, context={"ticket": 7})
    given = [{"ticket": 7}, None, {"ticket": 8}, {}]
    assert [desk.send("b", "get_order", ORDER, context=each).status_code for each in given] == [200, 200, 409, 409]
    assert (json.loads(desk.session(call).context), asked) == ({"customer": "C7"}, ["service"] * 2)


def test_only_the_sessions_own_account_reaches_a_call(engine, desk, shop):
    shop.serve("other")
    call = desk.refund("w")
    for stranger in (Desk(engine, account="colleague"), Desk(engine, "other")):
        assert stranger.http.get(f"/api/v1/calls/{call}").status_code == 404
        bodies = {"cancel": {}, "claim": {}, "report": {"ok": True}}
        assert [stranger.post(f"calls/{call}/{verb}", body).status_code for verb, body in bodies.items()] == [404] * 3
        assert stranger.refund("w") != call


def test_a_session_whose_agent_changed_team_takes_no_new_call(engine, shop):
    desk = Desk(engine, teams=["billing"])
    desk.refund("a")
    shop.serve(team="billing")
    assert desk.send("b", "get_order", ORDER).status_code == 409


@pytest.mark.parametrize(
    "fields",
    [{"session": " "}, {"session": "s" * 201}, {"url": "javascript:1"}, {"messages": [1]}, {"on_behalf_of": "a\nb"}],
)
def test_bad_fields_are_refused_and_store_nothing(desk, fields):
    assert (desk.send("a", "get_order", ORDER, **fields).status_code, Task.objects.exists()) == (422, False)


def test_a_session_has_at_most_so_many_calls_open(desk, monkeypatch):
    monkeypatch.setattr(calls, "MAX_OPEN", 2)
    first, _ = desk.refund("a"), desk.refund("b")
    assert desk.send("c", "get_order", ORDER).status_code == 429
    assert desk.refund("a") == first
    desk.reject(first)
    assert desk.send("c", "get_order", ORDER).status_code == 200


def test_an_idle_session_ends_and_a_new_call_continues_it(engine, desk):
    call = desk.refund("w")
    engine.pass_time(3600)
    assert engine.work(desk.session(call)).status == "awaiting_approval"
    desk.reject(call)
    engine.pass_time(1790)
    assert engine.work(desk.session(call)).status == "awaiting_caller"
    engine.pass_time(20)
    session = engine.work(desk.session(call))
    assert (session.status, session.stop_reason, verify().problems) == ("completed", "session_idle", [])
    assert (desk.refund("w"), desk.session(call).status) == (call, "completed")
    with pytest.raises(Conflict):
        tasks.follow_up(engine.actor("operator"), session.pk, "Hello?")
    later = desk.ask("r", "get_order", ORDER)
    assert (desk.session(later), desk.get(later)["outcome"]) == (session, "succeeded")


def test_a_call_is_withdrawn_unless_it_was_dispatched(desk, shop):
    pending, sent = desk.refund("a"), desk.refund("b", "A2")
    desk.approve(sent)
    unseen = desk.send("c", "refund", {"order_id": "A3", "amount": 1}).json()["id"]
    answers = [desk.post(f"calls/{call}/cancel").json() for call in (pending, sent, unseen, pending)]
    assert [answer["code"] for answer in answers] == ["NOT_RUN", None, "NOT_RUN", "NOT_RUN"]
    desk.work()
    assert (desk.operation(pending).state, desk.get(unseen)["operation"], len(shop.ledger)) == ("cancelled", None, 1)


def test_a_call_that_is_withdrawn_while_its_hooks_run_is_never_put_up(desk, shop):
    call = desk.send("w", "refund", ORDER | {"amount": 1}).json()["id"]
    shop.on_preview = lambda: calls.cancel(desk.actor, call)
    desk.work()
    assert (desk.get(call)["code"], desk.get(call)["operation"]) == ("NOT_RUN", None)
    assert desk.session(call).status == "awaiting_caller"


def test_the_account_and_everyone_it_acted_for_are_authors(engine):
    shop, desk = Shop(self_approval=False).serve(), Desk(engine)
    call = desk.refund("w", on_behalf_of="Dana")
    told = desk.ask("e", "email", {"text": "Hi"}, session="other", on_behalf_of="lee")
    assert desk.get(told)["result"]["data"] == {"for": "lee"}
    with pytest.raises(Forbidden):
        desk.approve(call, "dana")
    desk.approve(call, "sam", work=False)
    desk.ask("r", "get_order", ORDER, on_behalf_of="sam")
    assert (desk.operation(call).state, desk.operation(call).on_behalf_of, shop.ledger) == ("pending", "Dana", [])


def test_the_reported_conversation_is_stored_once_even_if_it_is_trimmed(desk):
    more = [{"role": "assistant", "content": "Refund it?"}, {"role": "user", "content": "Yes."}]
    for call_id, messages in enumerate([CHAT, CHAT, CHAT + more, [*more, *more], {"messages": CHAT}]):
        call = desk.ask(str(call_id), "get_order", ORDER, messages=messages)
    said = [message.text for message in desk.session(call).messages.order_by("id")]
    assert said == ["It arrived broken.", "Refund it?", "Yes.", "Refund it?", "Yes."]


def test_a_replay_after_erasure_runs_nothing(engine, desk, shop):
    desk.approve(call := desk.refund("w", messages=CHAT))
    erased = tasks.cancel(engine.actor("operator"), desk.session(call).pk)
    privacy.erase(SYSTEM, [erased.pk])
    assert desk.http.get(f"/api/v1/calls/{call}").status_code == 410
    assert desk.send("w", "refund", ORDER | {"amount": 10}).status_code == 410
    assert desk.session(desk.ask("r", "get_order", ORDER)) != erased
    assert (desk.send("w", "refund", ORDER | {"amount": 10}).status_code, len(shop.ledger)) == (410, 1)


def test_forgetting_a_calls_name_shows_in_the_audit(engine, shop):
    desk = Desk(engine)
    tasks.cancel(engine.actor("operator"), desk.session(desk.refund("w")).pk)
    GateCall.objects.update(key=None)
    assert "transcript" in verify().problems[0]


def test_for_a_day_after_a_restore_every_write_needs_a_person(engine, desk, shop):
    restore.recover()
    switch.set_paused(SYSTEM, False)
    engine.pass_time(86000)
    operation = desk.operation(desk.ask("a", "email", {"text": "Hi"}))
    assert operation.state == "pending" and "restored" in operation.why_people
    engine.pass_time(500)
    desk.ask("b", "email", {"text": "Bye"}, session="later")
    assert shop.emails == ["Bye"]


def test_a_result_is_unmasked_for_the_caller_alone(engine):
    Shop(sensitive=["note"]).serve()
    desk = Desk(engine)
    call = desk.ask("w", "refund", ORDER | {"amount": 1, "note": "DE89370400440532"})
    decisions.edit(
        engine.actor("editor", "approver"),
        desk.operation(call).pk,
        desk.operation(call).digest,
        json.dumps(ORDER | {"amount": 2, "note": "DE89370400440532"}),
    )
    desk.approve(call)
    assert desk.get(call)["result"]["edited_arguments"]["note"] == "DE89370400440532"
    assert "DE8937" not in engine.api("auditor").get(f"/api/v1/tasks/{desk.session(call).pk}").text


def test_a_sensitive_value_that_the_context_hook_drops_is_still_masked(engine):
    Shop(sensitive=["note"]).serve(context=lambda user, given: {"customer": "C7"})
    desk, said = Desk(engine), [{"role": "user", "content": "Pay it to DE89370400440532."}]
    call = desk.ask("r", "get_order", ORDER, context={"note": "DE89370400440532"}, messages=said)
    assert "DE8937" not in engine.api("auditor").get(f"/api/v1/tasks/{desk.session(call).pk}").text


def test_a_call_id_may_hold_a_thought_signature(desk):
    long = f"3-call_1__thought__{'A' * 4500}"
    assert desk.refund(long) == desk.refund(long) != desk.refund(f"{long}B")
    assert desk.send("x" * (calls.MAX_CALL_ID + 1), "get_order", ORDER).status_code == 422


@pytest.mark.parametrize(("metadata", "status"), [("NaN", 200), ("[" * 600 + "]" * 600, 422)], ids=["nan", "deep"])
def test_odd_metadata_in_the_conversation_is_read_or_refused(desk, metadata, status):
    messages = [CHAT[1] | {"metadata": json.loads(metadata)}]
    assert desk.send("r", "get_order", ORDER, messages=messages).status_code == status
