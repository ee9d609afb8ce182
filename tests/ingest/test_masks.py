"""A gate session and its recording are one conversation, so each hides what the other has seen."""

import json

import pytest

from loops import read_tool
from loops.actions import calls
from loops.insight import indexer
from loops.insight.models import Document
from tests.ingest.support import result, said, user
from tests.support.provider import answer, call, propose

IBAN = "DE00123456780000000001"


@read_tool(sensitive=["iban"])
def get_account(known: bool) -> dict:
    """Look up the customer's account."""
    return {"iban": IBAN} if known else {}


@pytest.fixture
def gate(engine, upstream, dana):
    upstream.serve(tools=[get_account])

    def gate(known, **more):
        new = calls.NewCall("get_account", json.dumps({"known": known}), "T-1", "c1", **more)
        task = calls.make(dana.actor, "desk", new).call.proposal.task
        engine.work()
        return task

    return gate


def shown(engine, *tasks):
    client = engine.client("developer")
    return "".join([client.get("/tasks/").text, *(client.get(f"/tasks/{task.pk}/").text for task in tasks)])


def test_a_recording_hides_what_its_session_learns_later_and_search_forgets_it(engine, dana, gate):
    recording = dana.chat([user(f"Is {IBAN} my account?")], answer("I will look."), session="T-1")
    indexer.catch_up()
    assert IBAN in shown(engine, recording)
    session = gate(known=True)
    assert IBAN not in shown(engine, session, recording)
    indexer.catch_up()
    assert IBAN.lower() not in repr(list(Document.objects.values())).lower()


def test_a_session_hides_what_only_its_recording_has_seen(engine, dana, gate):
    session = gate(known=False, messages=[user(f"Is {IBAN} my account?")])
    history = [user("Hello."), said(propose(call("look", {}, call_id="c9"))), result("c9", str({"iban": IBAN}))]
    dana.chat(history, answer("Yes."), session="T-1")
    assert IBAN not in shown(engine, session)


@pytest.mark.parametrize("is_repeat", [False, True], ids=["new call", "repeated call"])
def test_a_session_hides_what_came_only_in_a_calls_messages(engine, gate, is_repeat):
    asked = [user(f"Is {IBAN} my account?")]
    looked_up = [*asked, said(propose(call("look", {}, call_id="c9"))), result("c9", json.dumps({"iban": IBAN}))]
    if is_repeat:
        gate(known=False, messages=asked)
    assert IBAN not in shown(engine, gate(known=False, messages=looked_up))
