"""After the clock is set back, times that were stored before it lie in the future, and their tasks would sit still."""

import logging
from datetime import timedelta

from django.utils import timezone

from loops.models import Task
from loops.runner import tasks

log = logging.getLogger(__name__)
SKEW = timedelta(seconds=10)  # How far the clocks of two hosts may differ without being taken for such a step.


def catch_up() -> None:
    """A task that was last changed in the future was changed by the old clock."""
    later = timezone.now() + SKEW
    for column in ("due_at", "lease_until"):
        for task_id in list(
            Task.objects.filter(updated_at__gt=later, **{f"{column}__gt": later}).values_list("pk", flat=True)
        ):
            with tasks.locked(task_id) as task:
                if task.updated_at > later:
                    log.warning("task=%s is ahead of the clock, which must have been set back", task_id)
                    tasks.bring_forward(task)
