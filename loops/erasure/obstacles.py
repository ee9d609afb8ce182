"""Why an erasure must wait."""

from datetime import datetime

from django.db.models import Q

from loops.core.vocabulary import UNSETTLED, State
from loops.erasure.reach import Reach
from loops.ingest.traces import assembling
from loops.models import Message, Operation, Origin, Task
from loops.models.tasks import RECORDINGS


def to_erasure(found: Reach) -> str | None:
    """What an admin must see to first, if anything. A write that may have been paid needs its content to be settled."""
    unsettled = Operation.objects.filter(task_id__in=found.task_ids, state__in=UNSETTLED).order_by("pk")
    for task_id, state in unsettled.values_list("task_id", "state")[:1]:
        if state == State.ACCEPTED:
            return f"A write of {task_id} was accepted, and has not finished. Wait, or have an approver settle it."
        return f"Nobody knows whether a write of {task_id} happened. Have an approver settle it."
    for task in found.tasks:
        if task.is_under_way:
            return f"{task} is {task.status.replace('_', ' ')}. Let it end, or have it cancelled."
    return None


def holds_up_retention(found: Reach, cutoff: datetime) -> bool:
    """Whether any of it was active since `cutoff`, or is still needed. To fork a task is no activity of its own."""
    if to_erasure(found):
        return True
    own = [task for task in found.tasks if not (task.is_fork or task.erased_at)]
    if any(_last_active(task) >= cutoff for task in own):
        return True
    # Staff can add a message to a task that has ended.
    messages = Message.objects.filter(task__in=own, role="staff", created_at__gte=cutoff)
    spans = assembling.rows_naming(found.digests).filter(received_at__gte=cutoff)
    late_failures = Operation.objects.filter(task_id__in=found.task_ids, failed_late=True, acknowledged_at=None)
    return messages.exists() or spans.exists() or late_failures.exists()


def at_rest_since(cutoff: datetime) -> Q:
    """The tasks whose `_last_active` is before the cutoff."""
    ended = Q(ended_at__lt=cutoff)
    imported = Q(origin=Origin.IMPORT, created_at__lt=cutoff)
    recorded = Q(origin__in=RECORDINGS, updated_at__lt=cutoff)
    return ended | imported | recorded


def _last_active(task: Task) -> datetime:
    if task.origin == Origin.IMPORT:
        return task.created_at
    return task.ended_at or task.updated_at
