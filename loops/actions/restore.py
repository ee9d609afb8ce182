"""Make a restored database safe to work from. Whatever was open in the backup may have run since."""

from django.utils import timezone

from loops.audit import log as audit
from loops.core.vocabulary import UNDER_WAY, State
from loops.models import SYSTEM, Task, WorkerHeartbeat, WriteSwitch
from loops.models.db import writing
from loops.runner import tasks
from loops.runner.writes import outcomes, restore_guard


def recover(*, keep_pending: bool = False) -> int:
    """Make unknown every write that may have run since the backup, and return how many those are.

    No server or worker may be running. To do this twice is harmless.
    """
    with writing():
        restore_guard.pause_until_restored("A restore of this database was begun, and has not finished.")
        WriteSwitch.objects.update(restored_at=timezone.now())
        WorkerHeartbeat.objects.all().delete()
        audit.record("database.restore", SYSTEM, kept_pending=keep_pending)
    states = [State.APPROVED, State.DISPATCHED]
    if not keep_pending:
        states.append(State.PENDING)
    under_way = list(Task.objects.filter(status__in=UNDER_WAY).values_list("pk", flat=True))
    doubted = sum(_recover_task(task_id, states) for task_id in under_way)
    with writing():
        WriteSwitch.objects.update(needs_restore="")  # What is left is an ordinary pause, which a resume ends.
    return doubted


def _recover_task(task_id: str, states: list[State]) -> int:
    with tasks.locked(task_id) as task:
        doubted = list(task.operations.filter(state__in=states).order_by("id"))
        for operation in doubted:
            outcomes.doubt_after_restore(operation)
        if task.holder:
            tasks.abandon(task)
        if doubted:
            tasks.resume(task)
    return len(doubted)
