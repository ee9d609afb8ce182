"""Widen who may approve a request that has waited too long. Nothing is ever approved by waiting."""

from django.utils import timezone

from loops.models import Operation
from loops.runner import tasks
from loops.runner.writes import decide

_AT_ONCE = 500


def escalate_due() -> None:
    due = Operation.objects.filter(escalate_at__lte=timezone.now())
    for task_id in dict.fromkeys(due.values_list("task_id", flat=True)[:_AT_ONCE]):
        with tasks.locked(task_id) as task:
            for operation in task.operations.filter(escalate_at__lte=timezone.now()).order_by("id"):
                decide.escalate(operation)
            tasks.resume(task)
