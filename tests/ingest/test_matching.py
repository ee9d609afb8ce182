"""Which task a proxied request belongs to."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import OperationalError

from console.external import proxy
from loops.actions import accounts
from loops.ingest.proxy import provider_ids
from loops.models import SYSTEM, Attempt, Task
from tests.ingest.support import as_json, outline, result, said, settle, task_of, user
from tests.support.provider import answer, call, completion, propose

ASK = user("Where is P-7?")
TRACK = completion("tool_calls", "I will look.", [call("track", '{"parcel": "P-7", "n": 1.0}', call_id="a")])
BUSY = as_json({"error": {"message": "Busy."}}, 429)
WHOLE = ["user: Where is P-7?", "model: I will look.", "track a -> ok", "model: Found."]


@pytest.mark.parametrize(
    "changed",
    [
        {"content": None},
        {"content": [{"type": "text", "text": "I will look. "}], "refusal": None},
        {"tool_calls": [call("track", '{"n":1,"parcel":"P-7"}', call_id="a") | {"index": 0}]},
    ],
)
def test_a_reply_that_comes_back_in_other_bytes_is_the_same_reply(dana, changed):
    task = dana.chat([ASK], TRACK)
    assert dana.chat([ASK, said(TRACK) | changed, result("a")], answer("Found.")) == task
    assert outline(task) == WHOLE
    assert list(Attempt.objects.values_list("resolved_model", "total_tokens")) == [("m", 100)] * 2


def test_conversations_that_are_alike_all_the_way_stay_two(dana):
    opened = {dana.chat([ASK], TRACK) for _ in range(2)}
    assert {dana.chat([ASK, said(TRACK), result("a")], answer("Found.")) for _ in range(2)} == opened
    assert [outline(task) for task in opened] == [WHOLE] * 2


def test_equal_requests_at_once_are_two_conversations(dana):
    both = threading.Barrier(2)

    def reply(handler):
        both.wait(60)
        as_json(answer("Hi."))(handler)

    with ThreadPoolExecutor(2) as pool:
        sent = [pool.submit(dana.post, "chat/completions", {"messages": [ASK]}, reply) for _ in range(2)]
    assert [outline(task) for task in {task_of(each.result()) for each in sent}] == [[WHOLE[0], "model: Hi."]] * 2


@pytest.mark.parametrize("session", ["", "ticket-7"])
def test_nobody_continues_the_conversation_of_another_account_agent_or_team(dana, outsider, upstream, session):
    first, going_on = dana.chat([ASK], TRACK, session), {"messages": [ASK, said(TRACK), result("a")]}
    upstream.serve("other")
    strangers = [
        outsider("eve").post("chat/completions", going_on, answer("Found."), Countersign_Session=session),
        dana.post("chat/completions", going_on, answer("Found."), agent="other", Countersign_Session=session),
    ]
    upstream.serve(team="billing")
    accounts.set_access(SYSTEM, dana.actor.account, ["operator"], ["billing"])
    strangers.append(dana.post("chat/completions", going_on, answer("Found."), Countersign_Session=session))
    assert [task_of(each).recording.diverged_from for each in strangers] == [None] * 3
    assert (Task.objects.count(), outline(first)[-1]) == (4, "track a -> None")


@pytest.mark.parametrize("session", ["", "ticket-7"])
def test_a_request_that_is_sent_again_is_another_attempt(dana, session):
    later = [ASK, said(TRACK), result("a")]
    steps = [([ASK], BUSY), ([ASK], TRACK), (later, BUSY), (later, BUSY), (later, answer("Found."))]
    [task] = {dana.chat(messages, reply, session) for messages, reply in steps}
    assert outline(task) == WHOLE
    attempts = Attempt.objects.order_by("pk").values_list("round_number", "status")
    assert list(attempts) == [(1, 429), (1, 200), (2, 429), (2, 429), (2, 200)]


def test_a_history_that_diverges_starts_a_task_linked_to_the_old(dana, engine):
    old = dana.chat([ASK], TRACK)
    dana.chat([ASK, said(TRACK), result("a")], answer("Found."))
    new = dana.chat([ASK, said(TRACK), result("a", "lost")], answer("Sorry."))
    assert (outline(old), outline(new)[2:]) == (WHOLE, ["track a -> lost", "model: Sorry."])
    pages = engine.client("operator")
    assert f'href="/tasks/{old.pk}/"' in pages.get(f"/tasks/{new.pk}/").text
    assert f'href="/tasks/{new.pk}/"' in pages.get(f"/tasks/{old.pk}/").text


@pytest.mark.parametrize(
    ("kept", "added"),
    [
        ([said(answer("Found."))], ["mark"]),
        ([], ["mark"]),
        ([ASK, said(TRACK), result("a", "(cleared)"), said(answer("Found."))], ["mark"]),
        ([user("So far: P-7."), said(answer("Found."))], ["mark", "user: So far: P-7."]),
    ],
)
def test_a_named_session_stays_one_task_with_a_mark(dana, kept, added):
    dana.chat([ASK], TRACK, "s")
    dana.chat([ASK, said(TRACK), result("a")], answer("Found."), "s")
    again = propose(call("track", {}, call_id="b"))
    dana.chat([*kept, user("And P-8?")], again, "s")
    dana.chat([*kept, user("And P-8?"), said(again), result("b")], answer("Too."), "s")
    task = Task.objects.get(reference="s")
    assert outline(task) == [*WHOLE, *added, "user: And P-8?", "track b -> ok", "model: Too."]


def test_a_window_that_slides_with_every_request_stores_each_message_once(dana):
    messages = [{"role": "system", "content": "Be brief."}, ASK]
    for number in range(5):
        reply = propose(call("track", {}, call_id=f"c{number}"))
        task = dana.chat([*messages[:2], *messages[2:][-4:]], reply, "s")
        messages += [said(reply), result(f"c{number}", f"r{number}")]
    calls = [f"track c{number} -> {f'r{number}' if number < 4 else None}" for number in range(5)]
    assert [line for line in outline(task) if line != "mark"] == ["system: Be brief.", WHOLE[0], *calls]


def response(response_id, item):
    return {"id": response_id, "object": "response", "status": "completed", "output": [item], "usage": None}


CALLED = response("resp_1", {"type": "function_call", "id": "fc_1", "call_id": "a", "name": "track", "arguments": "{}"})
FOUND = response("resp_2", {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hi"}]})
TOLD = {"type": "function_call_output", "call_id": "a", "output": "ok"}


@pytest.mark.parametrize(
    "second",
    [
        {"previous_response_id": "resp_1", "input": [TOLD]},
        {"input": [ASK, {"type": "item_reference", "id": "fc_1"}, TOLD]},
    ],
)
def test_a_request_may_name_the_response_that_it_follows(dana, second):
    task = task_of(dana.post("responses", {"input": "Where is P-7?"}, CALLED))
    provider_ids._recent.clear()  # As in another process.
    assert task_of(dana.post("responses", second, as_json({"error": {"message": "Busy."}}, 429))) == task
    assert task_of(dana.post("responses", second, FOUND)) == task
    assert outline(task) == [WHOLE[0], "track a -> ok", "model: Hi"]


def test_no_request_names_a_response_that_is_not_its_accounts(dana, outsider, upstream, monkeypatch):
    monkeypatch.setattr(proxy, "_NEW_ID_SECONDS", 0)
    dana.post("responses", {"input": "Hi", "conversation": "conv_1"}, CALLED)
    settle()
    bodies = [
        {"previous_response_id": "resp_1"},
        {"previous_response_id": "resp_made_elsewhere"},
        {"Previous_Response_ID": "resp_1"},
        {"conversation": {"id": "conv_1"}},
        {"input": [{"type": "item_reference", "id": "fc_1"}]},
        {"input": [{"id": "fc_1"}]},
        {"input": [{"type": "reasoning", "id": "fc_1", "summary": []}]},
        b'{"previous_response_id": "resp_1", "previous_response_id": null}',
        b'{"previous_response_\\u0069d": "resp_1"}',
        json.dumps({"previous_response_id": "resp_1"}).encode("utf-16"),
    ]
    eve = outsider("eve")
    assert [eve.post("responses", body).status_code for body in bodies] == [404] * len(bodies)
    assert eve.post("responses?previous_response_id=resp_1", {}).status_code == 404
    assert eve.post("responses", b'{"previous_response_id": "resp_1"} x').status_code == 400
    assert len(upstream.seen) == 1


def test_naming_a_response_as_a_conversation_does_not_make_it_ones_own(dana, upstream, monkeypatch):
    monkeypatch.setattr(proxy, "_NEW_ID_SECONDS", 0)
    dana.post("responses", {"conversation": "resp_elsewhere"}, as_json({"error": {"message": "Unknown."}}, 404))
    assert dana.post("responses", {"previous_response_id": "resp_elsewhere"}, FOUND).status_code == 404
    assert len(upstream.seen) == 1


def test_a_conversation_goes_on_while_the_database_cannot_be_written(dana, monkeypatch):
    def full():
        raise OperationalError

    body, reply = {"input": "Hi", "conversation": "conv_1"}, FOUND | {"id": ""}
    task_of(dana.post("responses", body, reply))
    monkeypatch.setattr(provider_ids, "writing", full)
    assert dana.post("responses", body, reply).status_code == 200
