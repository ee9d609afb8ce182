import base64
import threading
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone
from standardwebhooks import WebhookVerificationError

from loops import Approvers
from loops.actions import decisions, privacy, tasks
from loops.actions import deliveries as actions
from loops.actions.errors import Forbidden
from loops.core.budget import Stop
from loops.core.vocabulary import StopReason
from loops.models import Task
from loops.outbox import deliveries, failure, webhooks
from loops.outbox.models import Delivery
from loops.runner import tasks as transitions
from tests.audit.books import Till
from tests.support.bank import Bank, raises, refund_call
from tests.support.product import free_port
from tests.support.provider import answer, call, propose
from tests.support.receiver import SECRET

OTHER_SECRET = "whsec_" + base64.b64encode(b"x" * 32).decode()


@pytest.fixture
def bank(engine, outbox, receiver):
    outbox.configure(f"{receiver.url}/hook?token=hush")
    bank = Bank(sensitive=["note"])
    engine.serve(*bank.tools)
    return bank


def test_a_refund_gives_two_signed_events(engine, outbox, receiver, bank, settings):
    task = engine.run(propose(refund_call(10)), answer("Refunded."), reference="T-7", url="https://desk.example/7")
    operation = engine.approve(task.operations.get())
    outbox.send()
    asked, ended = receiver.events()
    about = {"task": task.id, "agent": "shop", "reference": "T-7", "url": "https://desk.example/7"}
    no_books = {"amount": None, "currency": None, "service_reference": None}
    assert (asked["type"], ended["type"]) == ("operation.approval_needed", "task.ended")
    assert asked["data"] == about | {
        "link": f"{settings.PUBLIC_URL}/approvals/{operation.id}/",
        "operation": operation.id,
        "tool": "refund",
        "summary": "Refund $10 on order A1",
        **no_books,
        "digest": operation.digest,
        "approvals_needed": 1,
        "needs": [{"groups": [], "count": 1}],
        "needs_passkey": False,
        "on_behalf_of": None,
        "expires_at": operation.expires_at.isoformat(),
    }
    assert ended["data"] == about | {
        "link": f"{settings.PUBLIC_URL}/tasks/{task.id}/",
        "status": "completed",
        "stop_reason": "final_answer",
        "answer": "Refunded.",
        "operations": [
            {"id": operation.id, "tool": "refund", "state": "succeeded", "summary": operation.summary, **no_books}
        ],
    }
    assert receiver.posts[0].path == "/hook?token=hush"
    with pytest.raises(WebhookVerificationError):
        receiver.posts[0].verified(OTHER_SECRET)


def test_events_have_the_amount_and_the_services_reference(engine, outbox, receiver, bank):
    Till(engine).paid("re_1")
    outbox.send()
    asked, ended = receiver.events()
    assert (asked["data"]["amount"], asked["data"]["currency"]) == ("12.50", "EUR")
    assert ended["data"]["operations"][0]["service_reference"] == "re_1"


def test_an_event_says_that_a_passkey_is_needed(engine, outbox, receiver, bank):
    bank.approvals = lambda amount: [Approvers("supervisors"), Approvers("finance", passkey=True)]
    engine.run(propose(refund_call()))
    outbox.send()
    [asked] = receiver.events()
    assert asked["data"]["needs_passkey"] is True


def test_either_secret_verifies_while_one_replaces_the_other(engine, outbox, receiver, bank):
    outbox.configure(f"http://desk:p%40ss@{receiver.host}", secrets=[OTHER_SECRET, SECRET])
    engine.run(answer("Hello \x00 \ud800 é"))
    outbox.send()
    [post] = receiver.posts
    assert post.verified(SECRET) == post.verified(OTHER_SECRET)
    assert post.headers["authorization"] == "Basic " + base64.b64encode(b"desk:p@ss").decode()


def test_nothing_is_written_unless_an_address_is_configured(engine):
    engine.serve(*Bank().tools)
    engine.approve(engine.run(propose(refund_call())).operations.get())
    assert Task.objects.get().has_ended and not Delivery.objects.exists()


def test_an_event_rolls_back_with_its_change(engine, bank):
    task = engine.start()
    with pytest.raises(ZeroDivisionError), transitions.locked(task.pk) as locked:
        transitions.stop(locked, Stop(StopReason.CANCELLED, ""))
        assert Delivery.objects.count() == 1
        raise ZeroDivisionError
    assert not Delivery.objects.exists()


def test_a_fork_tells_nobody(engine, bank):
    task = engine.start(answer("Simulated."))
    Task.objects.update(origin="fork")
    assert engine.work(task).has_ended and not Delivery.objects.exists()


def test_approval_by_policy_asks_nobody(engine, outbox, receiver, bank):
    bank.approvals = lambda amount: 0
    engine.run(propose(refund_call()))
    outbox.send()
    assert [event["type"] for event in receiver.events()] == ["task.ended"]


def test_an_edit_and_a_changed_effect_each_ask_again_but_a_first_approval_does_not(engine, outbox, receiver, bank):
    operation = engine.run(propose(refund_call(10))).operations.get()
    edit = '{"order_id": "A1", "amount": 600}'
    operation = decisions.edit(engine.actor("editor", "approver"), operation.pk, operation.digest, edit)
    engine.approve(operation)
    bank.ledger.append(("elsewhere", "A1", 1))
    assert engine.approve(operation, by="second").state == "pending"
    outbox.send()
    asked = [event["data"] for event in receiver.events()]
    assert [each["approvals_needed"] for each in asked] == [1, 2, 2]
    assert [each["digest"] for each in asked] == [revision.digest for revision in operation.revisions.all()]


def test_an_unknown_outcome_is_told(engine, outbox, receiver, bank):
    bank.after_paying = raises(ConnectionError())
    operation = engine.approve(engine.run(propose(refund_call())).operations.get())
    outbox.send()
    told = receiver.events()[-1]
    assert (told["type"], told["data"]["operation"]) == ("operation.outcome_unknown", operation.id)


def test_each_end_of_a_continued_task_is_told_as_it_was(engine, outbox, receiver, bank):
    task = engine.run(answer("First."), propose(refund_call()))
    tasks.follow_up(engine.actor("operator"), task.pk, "And a refund.")
    engine.work()
    tasks.cancel(engine.actor("operator"), task.pk)
    outbox.send()
    ends = [event["data"] for event in receiver.events() if event["type"] == "task.ended"]
    told = [(end["stop_reason"], end["answer"], [each["state"] for each in end["operations"]]) for end in ends]
    assert told == [("final_answer", "First.", []), ("cancelled", None, ["cancelled"])]


def test_a_sensitive_value_is_hidden_wherever_it_is_echoed(engine, outbox, receiver, bank):
    outbox.configure(receiver.url, f"json://{receiver.host}")
    engine.serve(*Bank(sensitive=["order_id"]).tools)
    refund = call("refund", {"order_id": "Quixote-7", "amount": 5})
    task = engine.run(propose(refund), answer("Refunded Quixote-7."), reference="About Quixote-7")
    outbox.send()
    engine.approve(task.operations.get())
    outbox.send()
    assert len(receiver.posts) == 3
    assert all("••••••" in str(post.json()) and b"Quixote" not in post.body for post in receiver.posts)


def test_erasure_stops_all_that_has_not_been_sent(engine, outbox, receiver, bank):
    outbox.configure(receiver.url, f"json://{receiver.host}")
    receiver.script = [500, 500]
    task = engine.run(propose(refund_call()))
    outbox.send()
    tasks.cancel(engine.actor("operator"), task.pk)
    other = engine.run()
    privacy.erase(engine.actor("admin"), [task.pk])
    outbox.hurry()
    assert [post.verified()["data"]["task"] for post in receiver.posts[2:]] == [other.pk]
    assert not Delivery.objects.filter(task=task).exists()


def test_erasure_stops_a_message_that_is_being_written(engine, outbox, receiver, bank, monkeypatch):
    task, compose = engine.run(), webhooks.compose

    def overtaken(delivery):
        message = compose(delivery)
        privacy.erase(engine.actor("admin"), [task.pk])
        return message

    monkeypatch.setattr(webhooks, "compose", overtaken)
    outbox.send()
    assert not receiver.posts and not Delivery.objects.exists()


def test_what_a_lost_worker_was_sending_falls_due_again(engine, outbox, receiver, bank, monkeypatch):
    engine.run()
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(webhooks, "send", raises(SystemExit()))
        outbox.send()
    outbox.send()
    assert not receiver.posts
    outbox.hurry()
    assert len(receiver.events()) == 1


def test_a_team_is_heard_only_by_its_own_addresses_and_those_for_all(engine, outbox, receiver, bank):
    url = receiver.url
    outbox.configure(f"{url}/open billing={url}/billing legal={url}/legal *={url}/all")
    engine.serve(name="invoices", team="billing")
    engine.run(agent="invoices", by=engine.actor("dana", "operator", teams=["billing"]))
    engine.run()
    outbox.send()
    heard = sorted((post.path, post.verified()["data"]["agent"]) for post in receiver.posts)
    assert heard == [("/all", "invoices"), ("/all", "shop"), ("/billing", "invoices"), ("/open", "shop")]


def test_a_failure_backs_off_and_is_sent_again_under_the_same_id(engine, outbox, receiver, bank):
    receiver.script = [500, 500, (429, {"Retry-After": "120"})]
    engine.run()
    waits = []
    for _ in range(3):
        outbox.hurry()
        delivery = Delivery.objects.get()
        waits.append(delivery.due_at - delivery.tried_at)
    assert timedelta(seconds=2) <= waits[0] and timedelta(seconds=4) <= waits[1] < timedelta(seconds=120) <= waits[2]
    assert delivery.problem == "It answered HTTP 429."
    outbox.hurry()
    outbox.hurry()
    assert len(receiver.events()) == 4
    assert len({(post.headers["webhook-id"], post.body) for post in receiver.posts}) == 1
    assert Delivery.objects.values_list("progress", "problem").get() == ("delivered", "")


def test_it_is_given_up_at_last_and_an_admin_can_send_it_to_the_corrected_address(engine, outbox, receiver, bank):
    receiver.script = [404] * deliveries.MAX_ATTEMPTS
    engine.run()
    for _ in range(deliveries.MAX_ATTEMPTS + 2):
        outbox.hurry()
    assert (Delivery.objects.get().progress, len(receiver.posts)) == ("failed", deliveries.MAX_ATTEMPTS)
    outbox.configure(f"{receiver.url}/corrected")
    with pytest.raises(Forbidden):
        actions.retry(engine.actor("developer"))
    assert actions.retry(engine.actor("admin")) == 1
    outbox.send()
    assert (Delivery.objects.get().progress, receiver.posts[-1].path) == ("delivered", "/corrected")
    assert actions.retry(engine.actor("admin")) == 0


def test_a_redirect_is_a_failure(engine, outbox, receiver, bank):
    receiver.script = [(307, {"Location": f"{receiver.url}/elsewhere"})]
    engine.run()
    outbox.send()
    assert len(receiver.posts) == 1 and "Redirects are not followed" in Delivery.objects.get().problem


def test_a_silent_receiver_is_left_and_a_closed_port_is_named(engine, outbox, receiver, bank, monkeypatch):
    released = threading.Event()
    receiver.script = [released.wait]
    outbox.configure(f"{receiver.url}/hush http://127.0.0.1:{free_port()}/hush")
    engine.run()
    to_silent, to_closed = outbox.settings.OUTBOX_ADDRESSES
    deliveries.send_next(to_closed)
    monkeypatch.setattr(failure, "SECONDS_TO_ANSWER", 0.5)
    deliveries.send_next(to_silent)
    released.set()
    silent, closed = Delivery.objects.order_by("id").values_list("problem", flat=True)
    assert silent == "It did not answer within 0.5 s."
    assert "refused" in closed and "hush" not in closed


def test_a_send_holds_no_transaction(engine, outbox, receiver, bank):
    def start_another():
        engine.start()
        connection.close()
        return 200

    engine.run()
    receiver.script = [start_another]
    outbox.send()
    assert (Delivery.objects.get().progress, Task.objects.count()) == ("delivered", 2)


def test_many_workers_send_each_delivery_once(engine, outbox, receiver, bank):
    for _ in range(12):
        engine.run()
    workers = [threading.Thread(target=lambda: (outbox.send(), connection.close())) for _ in range(6)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    sent = sorted(post.headers["webhook-id"] for post in receiver.posts)
    assert len(sent) == 12 and sent == sorted(Delivery.objects.values_list("message_id", flat=True))


def test_tidying_fails_what_has_no_address_and_drops_what_is_old(engine, outbox, receiver, bank, settings):
    engine.run()
    outbox.send()
    engine.run()
    long_ago = timezone.now() - deliveries.KEPT_FOR - timedelta(days=1)
    Delivery.objects.filter(progress="delivered").update(created_at=long_ago, tried_at=long_ago)
    Delivery.objects.filter(progress="waiting").update(due_at=long_ago)
    deliveries.tidy(settings.OUTBOX_ADDRESSES)
    assert Delivery.objects.get().progress == "waiting"
    deliveries.tidy([])
    assert Delivery.objects.values_list("progress", "problem").get() == (
        "failed",
        "This address is no longer configured.",
    )


def test_a_410_stops_the_address_until_an_admin_retries(engine, outbox, receiver, bank):
    def progress():
        outbox.hurry()
        return list(Delivery.objects.order_by("pk").values_list("progress", flat=True)), len(receiver.posts)

    receiver.script = [500, 410, 410]
    engine.run(), engine.run()
    assert progress() == (["failed"] * 2, 2)
    engine.run()
    assert progress() == (["failed"] * 3, 2)
    assert "until you retry" in engine.client("admin").get("/deliveries/").text
    assert actions.retry(engine.actor("admin")) == 3
    assert progress() == (["failed"] * 3, 3)
    actions.retry(engine.actor("admin"), Delivery.objects.latest("pk").pk)
    outbox.send()
    engine.run()
    assert progress() == (["failed", "failed", "delivered", "delivered"], 5)
