from unittest import mock

import pytest
from django.db import InternalError, OperationalError
from django.utils import timezone

from loops.audit.verify import verify
from loops.models import Task, WorkerHeartbeat
from loops.runner import agent_registry, tasks, worker
from loops.runner.loop import rounds
from loops.runner.scheduling import sweeper
from tests.support.bank import order_call, refund_call
from tests.support.provider import answer, propose


def test_a_doubled_message_does_nothing(engine, provider, bank):
    task = engine.start(propose(order_call()))
    bank.on_read = lambda: worker.work(task.pk)
    worker.work(task.pk)
    worker.work(task.pk)
    assert (len(provider.requests), bank.reads) == (2, ["A1"])


def test_a_worker_that_lost_its_lease_writes_nothing(engine, provider, bank):
    task = engine.start()

    def taken_over(request):
        with tasks.locked(task.pk) as held:
            tasks.abandon(held)
        return answer("Stale.")

    provider.script += [taken_over, answer("Fresh.")]
    assert (engine.work(task).attempts, task.rounds.get().text) == (2, "Fresh.")


def test_a_worker_that_lost_its_lease_dispatches_nothing(engine, bank):
    task = engine.run(propose(refund_call()))
    bank.on_preview = lambda: Task.objects.update(holder="another worker")
    assert (engine.approve(task.operations.get()).state, bank.ledger) == ("approved", [])


def test_a_task_that_keeps_killing_its_workers_is_given_up(engine, bank):
    task = engine.start()
    for _ in range(tasks.MAX_CRASHES):
        assert tasks.take_lease(task.pk, "doomed", ["shop"])
        engine.pass_time(31)
        sweeper.recover_tasks()
    assert engine.work(task).stop_reason == "internal_error"
    assert "Retry</button>" in engine.client("operator").get(f"/tasks/{task.pk}/").text
    engine.api("operator").post(f"/api/v1/tasks/{task.pk}/retry")
    assert (verify().problems, engine.work(task).status) == ([], "completed")


def test_a_task_that_waits_for_its_model_is_no_suspect_until_many_requests_are_lost(engine, bank):
    task, crashes = engine.start(), []
    for _ in range(7):
        tasks.take_lease(task.pk, "doomed", ["shop"])
        Task.objects.update(asking_since=timezone.now())
        engine.pass_time(31)
        sweeper.recover_tasks()
        crashes.append(Task.objects.get().crashes)
    assert crashes == [0, 0, 0, 0, 0, 1, 2]


def test_an_unknown_agent_is_left_for_another_worker_then_given_up(engine, bank):
    task = engine.start()
    agent_registry.agents().clear()
    worker.work(task.pk)
    engine.pass_time(590)
    sweeper.stop_orphans()
    engine.pass_time(20)
    WorkerHeartbeat.objects.create(name="busy", agents=["shop"], alive_until=tasks.lease_end())
    sweeper.stop_orphans()
    assert engine.work(task).status == "queued"
    engine.pass_time(31)
    sweeper.stop_orphans()
    assert engine.work(task).stop_reason == "agent_unavailable"


@pytest.mark.parametrize("error", [OperationalError, InternalError])
def test_a_lost_database_session_is_no_bug_and_the_task_goes_on(engine, bank, error):
    with mock.patch.object(rounds, "insert", side_effect=error):
        task = engine.run(answer("Lost."))
    engine.pass_time(3)
    assert (task.status, task.crashes, engine.work(task).status) == ("queued", 0, "completed")
