"""Recover from a clock that was set back.

The times that were stored before then lie in the future, so their tasks would sit still until the clock caught up.
"""

import logging
from datetime import timedelta

from django.utils import timezone

from loops.models import Task
from loops.runner import tasks

log = logging.getLogger(__name__)
SKEW = timedelta(seconds=10)  # How far the clocks of two hosts may differ without being taken for such a step.


def catch_up() -> None:
    """Bring forward the tasks that were last changed in the future, since the old clock must have changed them."""
    later = timezone.now() + SKEW
    for column in ("due_at", "lease_until"):
        ahead = Task.objects.filter(updated_at__gt=later).filter(**{f"{column}__gt": later})
        for task_id in list(ahead.values_list("pk", flat=True)):
            with tasks.locked(task_id) as task:
                if task.updated_at > later:
                    log.warning("task=%s is ahead of the clock, which must have been set back", task_id)
                    tasks.bring_forward(task)
