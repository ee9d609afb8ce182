"""Messages that come while a task is busy, at each point where one can."""

import threading

import pytest

from loops import Budget, ToolError
from loops.actions import decisions, settling, tasks
from loops.actions.errors import Conflict, Forbidden, Invalid, TooMany
from loops.audit.verify import verify
from loops.models import Message
from loops.runner import worker
from tests.support.bank import order_call, raises, refund_call
from tests.support.provider import answer, http_error, propose


@pytest.fixture
def say(engine):
    def say(task, text, if_busy="queue", by="operator", **options):
        return tasks.follow_up(engine.actor(by, "operator"), task.pk, text, if_busy=if_busy, **options)

    return say


def once(deed):
    """For a hook or a tool, which the engine runs on another thread while it holds no lock."""
    left = [deed]
    return lambda *_: left.pop()() and None if left else None


def meanwhile(deed, reply):
    return lambda _: deed() and reply


def heard(provider):
    return [(m["role"], m["content"]) for m in provider.requests[-1]["messages"][2:] if m["role"] != "tool"]


def test_a_queued_message_takes_away_every_approval_and_then_reaches_the_model(engine, provider, bank, say):
    task = engine.run(propose(refund_call(600), refund_call(order_id="B2")))
    first, second = (engine.approve(operation) for operation in task.operations.order_by("id"))
    assert (first.state, second.state) == ("pending", "approved")
    say(task, "I found the parcel.")
    for before in (first, second):
        now = task.operations.get(pk=before.pk)
        assert (now.state, now.approvals(), now.expires_at) == ("pending", [], before.expires_at)
        with pytest.raises(Conflict):
            decisions.approve(engine.actor("other", "approver"), before.pk, before.digest)
        assert "I found the parcel." in engine.client("approver").get(f"/approvals/{now.pk}/").text
    assert (engine.work(task).status, len(provider.requests)) == ("awaiting_approval", 1)
    for operation in task.operations.order_by("id"):
        decisions.reject(engine.actor("approver"), operation.pk, operation.digest, "Found.")
    assert (engine.work(task).status, bank.ledger) == ("completed", [])
    assert heard(provider) == [("assistant", ""), ("user", "I found the parcel.")]
    assert verify().problems == []


@pytest.mark.parametrize("if_busy, state", [("queue", "pending"), ("interrupt", "cancelled")])
def test_a_message_during_the_last_check_stops_the_dispatch(engine, bank, say, if_busy, state):
    task = engine.run(propose(refund_call()))
    bank.on_preview = once(lambda: say(task, "Do not.", if_busy))
    assert (engine.approve(task.operations.get()).state, bank.ledger) == (state, [])


@pytest.mark.parametrize("when", ["the request", "the hook", "the check before dispatch"])
def test_policy_approves_nothing_that_the_model_proposed_without_the_message(engine, provider, bank, say, when):
    bank.approvals, task = lambda _: 0, engine.start()
    send, previews = once(lambda: say(task, "Do not.")), []
    provider.script.append(lambda _: (when == "the request" and send()) or propose(refund_call()))
    bank.on_preview = lambda: previews.append(1) or (len(previews) == (1 if when == "the hook" else 2) and send())
    assert (engine.work(task).status, bank.ledger) == ("awaiting_approval", [])
    assert engine.approve(task.operations.get()).state == "succeeded"

    provider.script.append(propose(refund_call(order_id="B2")))
    assert (engine.work(say(task, "Now B2.")).status, len(bank.ledger)) == ("completed", 2)


def test_an_answer_goes_on_to_all_that_wait_with_a_new_budget(engine, provider, bank, say):
    engine.serve(*bank.tools, budget=Budget(requests=1))
    task = engine.start()
    provider.script += [meanwhile(lambda: [say(task, "One."), say(task, "Two.")], answer("First.")), answer("Second.")]
    assert (engine.work(task).status, task.requests, task.attempts) == ("completed", 2, 2)
    assert heard(provider) == [("assistant", "First."), ("user", "One."), ("user", "Two.")]


def test_a_message_during_a_read_goes_with_its_result(engine, provider, bank, say):
    task = engine.start(propose(order_call()))
    bank.on_read = once(lambda: say(task, "Also this."))
    assert (engine.work(task).requests, task.attempts) == (2, 2)
    assert [message["role"] for message in provider.requests[1]["messages"][-2:]] == ["tool", "user"]


def test_undelivered_messages_outlast_a_stop_and_go_first(engine, provider, bank, say):
    task = engine.run(propose(refund_call()))
    say(task, "One.")
    tasks.cancel(engine.actor("operator"), task.pk)
    say(task, "We are looking.", role="staff")
    assert (task.messages.filter(waiting=True).count(), verify().problems) == (2, [])
    assert engine.work(say(task, "Two.", "reject")).status == "completed"
    assert [text.splitlines()[-1] for _, text in heard(provider)[1:]] == ["One.", "We are looking.", "Two."]
    assert verify().problems == []


@pytest.mark.parametrize("continued", [False, True])
@pytest.mark.parametrize("tamper", [lambda rows: rows.update(text="Do refund."), lambda rows: rows.delete()])
def test_verify_notices_a_change_to_an_undelivered_message(engine, bank, say, tamper, continued):
    task = engine.run(propose(refund_call()))
    say(task, "Do not refund.")
    tasks.cancel(engine.actor("operator"), task.pk)
    tamper(Message.objects.filter(waiting=True))
    if continued:
        engine.work(say(task, "Well?"))
    assert any(task.pk in problem for problem in verify().problems)


def test_a_retry_delivers_what_waited(engine, provider, bank, say):
    task = engine.start()
    provider.script.append(meanwhile(lambda: say(task, "Hello?"), http_error(402)))
    assert engine.work(task).stop_reason == "provider_balance"
    engine.work(tasks.retry(engine.actor("operator"), task.pk))
    assert heard(provider) == [("user", "Hello?")]


def test_an_interruption_drops_the_request_in_flight(engine, provider, bank, say):
    task, over = engine.start(), threading.Event()
    provider.script.append(lambda _: say(task, "Stop.", "interrupt") and over.wait(60) and propose(refund_call()))
    assert (engine.work(task).status, task.requests, task.attempts) == ("completed", 1, 2)
    over.set()
    assert (heard(provider), task.operations.count()) == ([("user", "Stop.")], 0)


def test_an_interruption_waits_for_a_dispatched_write_and_cancels_the_rest(engine, provider, bank, say):
    task = engine.run(propose(refund_call(), refund_call(order_id="B2"), order_call()))
    first, second = task.operations.order_by("id")
    engine.approve(second)
    bank.before_paying = once(lambda: say(task, "Stop.", "interrupt"))
    engine.approve(first)
    assert [call["code"] for call in engine.calls(task)] == [None, "NOT_RUN", "NOT_RUN"]
    assert (len(bank.ledger), bank.reads, heard(provider)[-1]) == (1, [], ("user", "Stop."))


def test_an_interruption_waits_for_an_unknown_outcome(engine, provider, bank, say):
    bank.after_paying, task = raises(ValueError()), engine.run(propose(refund_call()))
    operation = engine.approve(task.operations.get())
    assert (engine.work(say(task, "Stop.", "interrupt")).status, len(provider.requests)) == ("needs_reconciliation", 1)
    settling.settle(engine.actor("approver"), operation.pk, True, "The ledger.")
    assert (engine.work(task).status, heard(provider)[-1]) == ("completed", ("user", "Stop."))


def test_twenty_may_wait_and_an_interruption_still_gets_through(engine, provider, bank, say):
    task = engine.run(propose(refund_call()))
    for number in range(20):
        say(task, str(number))
    digest = task.operations.get().digest
    with pytest.raises(TooMany):
        say(task, "One too many.")
    assert (task.operations.get().digest != digest, task.messages.count()) == (True, 21)
    engine.work(say(task, "Stop.", "interrupt"))
    assert [text for _, text in heard(provider)[1:]] == [*map(str, range(20)), "Stop."]


def test_the_same_key_says_nothing_twice_and_asks_nobody_again(engine, bank, say):
    task = engine.run(propose(refund_call()))
    say(task, "Hello.", idempotency_key="k")
    digest = task.operations.get().digest
    say(task, "Hello.", idempotency_key="k")
    assert (task.messages.count(), task.operations.get().digest) == (2, digest)
    with pytest.raises(Conflict):
        say(task, "Hello.", "interrupt", idempotency_key="k")


def test_staff_pass_the_context_hook_and_ask_no_model(engine, provider, bank, say):
    engine.serve(*bank.tools, context=lambda user, _: {} if user != "otto" else raises(ToolError("NO", "No."))())
    task = engine.run()
    for role in ("user", "staff"):
        with pytest.raises(Forbidden):
            say(task, "Refund me.", by="otto", role=role)
    with pytest.raises(Forbidden):
        tasks.retry(engine.actor("otto"), task.pk)
    assert (engine.work(say(task, "At noon.", by="lee", role="staff")).status, task.attempts) == ("completed", 1)
    assert verify().problems == []
    engine.work(say(task, "When?"))
    assert heard(provider)[1:] == [
        ("assistant", "[lee, a member of staff, told the user:]\nAt noon."),
        ("user", "When?"),
    ]


def test_staff_cannot_interrupt_but_on_an_ended_task_any_way_will_do(engine, bank, say):
    task = engine.start()
    with pytest.raises(Invalid):
        say(task, "At noon.", "interrupt", role="staff")
    engine.work(task)
    for if_busy in ("reject", "queue", "interrupt"):
        assert say(task, "At noon.", if_busy, role="staff").status == "completed"
    assert task.messages.filter(role="staff", waiting=False).count() == 3


def test_what_staff_queue_does_not_keep_a_task_going(engine, provider, bank, say):
    task = engine.start()
    provider.script.append(meanwhile(lambda: say(task, "At noon.", role="staff"), answer("Done.")))
    worker.work(task.pk)
    assert (engine.work(task).status, task.attempts, task.messages.filter(waiting=True).count()) == ("completed", 1, 0)
    assert verify().problems == []


def test_a_write_is_for_whom_the_message_before_it_named(engine, bank, say):
    task = engine.start(propose(order_call()), propose(refund_call()), on_behalf_of="dana")
    bank.on_read = once(lambda: say(task, "Refund it.", on_behalf_of="lee"))
    assert engine.work(task).operations.get().on_behalf_of == "lee"
