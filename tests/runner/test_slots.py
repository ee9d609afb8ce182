"""A worker's threads are shared fairly."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from loops.actions import decisions
from loops.models import Origin, Task
from loops.runner import worker
from loops.runner.scheduling import slots, sweeper
from loops.runner.scheduling.slots import Lane, Slot
from tests.support.bank import order_call, refund_call
from tests.support.product import eventually
from tests.support.provider import answer, propose


@pytest.fixture(autouse=True)
def nobody_in_line():
    yield
    slots._waiting.clear()


@pytest.fixture
def silence(engine, provider):
    """silence(agent, count) starts tasks whose provider does not answer until the test ends."""
    ends, threads = threading.Event(), ThreadPoolExecutor(16)

    def silence(agent, count):
        for _ in range(count):
            task = engine.start(lambda _: ends.wait(60) and answer("Late."), agent=agent)
            threads.submit(worker.work, task.pk)
            eventually(lambda: not provider.script)

    silence.end = lambda: (ends.set(), threads.shutdown())
    yield silence
    silence.end()


def fill(stack, lane, agent):
    count = 0
    while stack.enter_context(slots.taken(Slot(f"{agent}{count}", agent, lane))):
        count += 1
    return count


@pytest.mark.parametrize(("threads", "shares"), [(256, [224, 28, 3]), (4, [3, 1, 0]), (2, [1, 1, 0]), (1, [1, 0, 0])])
def test_each_agent_that_hangs_leaves_threads_for_the_next(engine, settings, threads, shares):
    settings.WORKER_THREADS = threads
    names = [engine.serve(name=name).name for name in "abc"]
    with ExitStack() as stack:
        assert [fill(stack, Lane.LIVE, name) for name in names] == shares
        assert [fill(stack, Lane.WRITE, name) for name in names] == shares


def test_a_task_past_its_agents_share_waits_and_is_then_taken_up(engine, settings, silence):
    settings.WORKER_THREADS = 4
    engine.serve(name="slow"), engine.serve()
    silence("slow", 3)
    waiting, other = engine.start(agent="slow"), engine.start()
    worker.work(waiting.pk), worker.work(other.pk)
    assert [Task.objects.get(pk=task.pk).status for task in (waiting, other)] == ["queued", "completed"]
    silence.end()
    assert Task.objects.get(pk=waiting.pk).status == "completed"


@pytest.mark.parametrize("limit", ["WORKER_THREADS", "AGENT_RUNNING_TASKS"])
def test_an_approved_write_passes_its_own_agents_silent_provider(engine, bank, provider, settings, silence, limit):
    setattr(settings, limit, 2)
    task = engine.run(propose(refund_call()))
    silence("shop", 2)
    asked, operation = len(provider.requests), task.operations.get()
    decisions.approve(engine.actor("approver"), operation.pk, operation.digest)
    worker.work(task.pk)
    task.refresh_from_db()
    assert (len(bank.ledger), task.status, len(provider.requests)) == (1, "queued", asked)
    silence.end()
    assert engine.work(task).status == "completed"


def test_the_sweeper_sends_an_approved_write_when_there_is_no_room_for_tasks(engine, bank, settings, monkeypatch):
    settings.AGENT_RUNNING_TASKS = 1
    operation = engine.run(propose(refund_call())).operations.get()
    engine.start()
    Task.objects.filter(pk=engine.start().pk).update(holder="busy", lease_until=operation.expires_at, due_at=None)
    decisions.approve(engine.actor("approver"), operation.pk, operation.digest)
    sent = []
    monkeypatch.setattr(sweeper.broker, "send", lambda *message: sent.append(message))
    sweeper.Sweeper().sweep()
    assert sent == [(operation.task_id, "countersign-writes")]


def test_background_work_gets_a_quarter_and_nothing_while_a_live_task_waits(engine, settings):
    settings.WORKER_THREADS = 16
    engine.serve()
    with ExitStack() as background:
        assert fill(background, Lane.BACKGROUND, "shop") == 4
        with ExitStack() as live:
            assert fill(live, Lane.LIVE, "shop") == 12
    assert slots.room(Lane.BACKGROUND, "shop") == 0
    assert [slots.next_waiting() for _ in range(3)] == ["shop12", "shop4", None]


@pytest.mark.parametrize("limit", ["WORKER_THREADS", "AGENT_RUNNING_TASKS"])
def test_an_eval_steps_aside_between_rounds_for_a_live_task(engine, bank, settings, limit):
    setattr(settings, limit, 1)
    trial, live = engine.start(propose(order_call())), []
    Task.objects.filter(pk=trial.pk).update(origin=Origin.LIVE_EVAL)

    def a_customer_asks():
        live.append(engine.start(answer("First."), answer("Second.")))
        worker.work(live[0].pk)

    bank.on_read = a_customer_asks
    engine.work()
    assert (live[0].rounds.get().text, trial.rounds.order_by("number").last().text) == ("First.", "Second.")
