"""Erase a service's reference to a write, if it is sensitive.

An erasure otherwise leaves each write's amount, currency and reference, because the books must keep them.
"""

from collections.abc import Sequence

from loops import masks
from loops.audit import log
from loops.models import AnyActor, Operation


def erase_sensitive_references(task_ids: Sequence[str], actor: AnyActor) -> None:
    """Call it before the tasks are emptied, while their masks still say what is sensitive.

    Each such erasure is logged, so that verification can tell it from a reference that somebody removed.
    """
    referenced = Operation.objects.filter(task_id__in=task_ids).exclude(service_reference="").select_related("task")
    for operation in referenced.order_by("pk"):
        if masks.hides(operation, "service_reference"):
            Operation.objects.filter(pk=operation.pk).update(service_reference="", reference_salt="")
            log.record("reference.erase", actor, task=operation.task_id, operation=operation.pk)
