"""A task, and its operations, change only while it is locked."""

import pytest

from loops.models import Task
from loops.models.db import writing
from loops.runner import tasks
from loops.runner.writes import decide
from tests.support.bank import refund_call
from tests.support.provider import propose


@pytest.mark.parametrize(
    "change",
    [
        decide.expire,
        lambda operation: tasks.resume(operation.task),
        lambda operation: operation.task.note_author("sam"),
    ],
    ids=["operation", "status", "authors"],
)
def test_a_change_needs_its_own_task_locked_in_this_transaction(engine, bank, change):
    operation = engine.run(propose(refund_call())).operations.get()
    other = engine.start()
    with tasks.locked(operation.task_id):
        pass
    before = list(Task.objects.order_by("pk").values())

    for wrong in (writing(), tasks.locked(other.pk)):
        with pytest.raises(RuntimeError, match="must be locked"), wrong:
            change(operation)
    assert list(Task.objects.order_by("pk").values()) == before

    with tasks.locked(operation.task_id):
        change(operation)
    assert list(Task.objects.order_by("pk").values()) != before or operation.state == "expired"
