"""The provider's own error, which leads the page of an import or a recording that ended on one."""

from loops.insight.models import PROVIDER_ERROR, Finding
from loops.models import Attempt, Task


def refusal_of(task: Task) -> Finding | None:
    """A recording may have gone on since, and then its earlier errors are only history."""
    if not task.ran_elsewhere:
        return None
    errors = Finding.objects.filter(rule=PROVIDER_ERROR, task=task).order_by("-pk")
    if task.is_recording:
        last = Attempt.objects.filter(task=task, round_number=task.requests + 1).order_by("-pk")
        errors = errors.filter(provider_said=last.values("error")[:1])
    return errors.first()
