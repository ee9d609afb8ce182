import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice

import httpx
import pytest
from django.utils import timezone

from console.api import events
from loops import ToolError
from loops.actions import accounts, decisions
from loops.models import SYSTEM, Account, Task, Token
from tests.providers.loopback import delta
from tests.support.bank import Bank, order_call, raises, refund_call
from tests.support.provider import answer, call, http_error, propose
from tests.support.web import live_server  # noqa: F401


@pytest.fixture
def api(engine, live_server):  # noqa: F811
    token = accounts.issue_token(SYSTEM, engine.actor("operator").account, may_decide=False)
    headers = {"Authorization": f"Bearer {token}"}
    with httpx.Client(base_url=f"{live_server.url}/api/v1", headers=headers, trust_env=False, timeout=30) as client:
        yield client


def parsed(lines):
    fields = {}
    for line in lines:
        if line:
            fields.update([line.split(": ", 1)])
        else:
            yield fields.get("event", "comment"), fields.get("id"), json.loads(fields.get("data", "null"))
            fields = {}


@contextmanager
def listening(api, task, after=None):
    with api.stream("GET", f"/tasks/{task.pk}/events", headers={"Last-Event-ID": after} if after else {}) as reply:
        yield parsed(reply.raise_for_status().iter_lines())


def heard(api, task, after=None):
    with listening(api, task, after) as coming:
        return list(coming)


def until(coming, wanted):
    return next(data for name, _, data in coming if name == wanted)


def test_a_late_listener_gets_everything_and_can_resume_after_any_event(engine, bank, api, monkeypatch):
    monkeypatch.setattr(events, "_ROUNDS_AT_ONCE", 2)
    task = engine.run(propose(order_call(), order_call("B2")), propose(refund_call()), answer("Done\u2028now."))
    engine.approve(task.operations.get())
    everything, document = heard(api, task), api.get(f"/tasks/{task.pk}").json()
    names = ["round", "result", "result", "round", "operation", "result", "round", "status"]
    assert [name for name, _, _ in everything] == names
    assert [data for name, _, data in everything if name == "round"] == document["rounds"]
    assert everything[-1][2] == {"status": "completed", "stop_reason": "final_answer", "answer": "Done\u2028now."}
    for at, (_, event_id, _) in enumerate(everything, 1):
        assert heard(api, task, event_id) == everything[at:]
    assert api.get(f"/tasks/{task.pk}/events", headers={"Last-Event-ID": "x"}).status_code == 422


def test_results_that_come_out_of_order_are_each_sent_once(engine, bank, api):
    task = engine.run(propose(refund_call(), refund_call(order_id="B2")))
    first, second = task.operations.order_by("id")
    with listening(api, task) as coming:
        assert until(coming, "status")["status"] == "awaiting_approval"
        decisions.reject(engine.actor("approver"), second.pk, second.digest, "No.")
        assert until(coming, "operation")["state"] == "rejected"
        name, event_id, result = next(coming)
    assert (name, result["operation"]) == ("result", second.pk)
    engine.approve(task.operations.get(pk=first.pk))
    rest = heard(api, task, event_id)
    assert [data["operation"] for name, _, data in rest if name == "result"] == [first.pk]
    assert [data["id"] for name, _, data in rest if name == "operation"] == [first.pk]


def test_a_draft_is_masked_and_is_taken_back_when_its_attempt_fails(engine, api):
    engine.serve(*Bank(sensitive=["order_id"]).tools, model={"stream": True})
    seen = threading.Event()

    def cut_short():
        yield delta(content="Order 4000-0002, and 4000-00")
        seen.wait(30)

    task = engine.start(propose(call("get_order", {"order_id": "4000-0002"})), cut_short(), http_error(402))
    with listening(api, task) as coming, ThreadPoolExecutor() as pool:
        working = pool.submit(engine.work)
        assert until(coming, "draft") == {"text": "Order ••••••, and "}
        seen.set()
        assert until(coming, "draft") == {"text": ""}
        working.result()


def test_an_answer_that_verify_refuses_is_marked_and_has_no_draft(engine, api):
    engine.serve(model={"stream": True}, verify=raises(ToolError("UNTRUE", "Nothing was refunded.")))
    task = engine.start()
    Task.objects.update(draft=json.dumps({"text": "I have refunded", "calls": [], "thinking": False}))
    with listening(api, task) as coming:
        heard = [next(coming)]
        engine.provider.script.append(answer("I have refunded $500."))
        engine.work()
        heard += coming
    (told,) = [(name, data["stop_reason"]) for name, _, data in heard if "I have refunded" in json.dumps(data)]
    assert told == ("round", "answer_rejected")


LOSSES = {
    "revoked": lambda: accounts.revoke_token(SYSTEM, Token.objects.get()),
    "expired": lambda: Token.objects.update(expires_at=timezone.now()),
    "no role": lambda: Account.objects.update(roles=[]),
    "deactivated": lambda: Account.objects.update(is_active=False),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_an_idle_stream_sends_comments_reads_nothing_and_ends_with_its_token(engine, bank, api, monkeypatch, loss):
    reads, read = [], events.Feed.read
    monkeypatch.setattr(events.Feed, "read", lambda feed: reads.append(1) or read(feed))
    monkeypatch.setattr(events, "COMMENT_SECONDS", 0.03)
    with listening(api, engine.run(propose(refund_call()))) as coming:
        for _ in range(8):
            until(coming, "comment")
        assert len(reads) <= 3  # At the start, and when the watcher first finds each of its two topics.
        LOSSES[loss]()
        assert {name for name, _, _ in islice(coming, 500)} <= {"comment"}
        assert next(coming, None) is None


def test_wait_holds_until_a_person_is_needed_or_the_time_is_up(engine, bank, api):
    task = engine.start(propose(refund_call()))
    assert api.get(f"/tasks/{task.pk}?wait=0.05").json()["status"] == "queued"
    with ThreadPoolExecutor() as pool:
        held = pool.submit(api.get, f"/tasks/{task.pk}?wait=300")
        engine.work()
        assert held.result().json()["status"] == "awaiting_approval"
    assert api.get(f"/tasks/{task.pk}?wait=301").status_code == 422
