"""The outbox's part in erasing a task."""

from collections.abc import Iterable

from loops.outbox.models import Delivery


def forget(task_ids: Iterable[str]) -> None:
    """Nothing more is sent about these tasks. Call it in the transaction that erases them."""
    Delivery.objects.filter(task_id__in=list(task_ids)).delete()
