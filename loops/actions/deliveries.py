"""What an admin does about webhooks and notifications."""

from loops.actions import access
from loops.audit import log as audit
from loops.models import Actor, Right
from loops.models.db import writing
from loops.outbox import deliveries
from loops.outbox.models import Delivery


def retry(actor: Actor, delivery_id: int | None = None) -> int:
    """Try one delivery again now, or all that have gone wrong. Returns how many."""
    access.require(actor, Right.MANAGE)
    chosen = Delivery.objects.all() if delivery_id is None else Delivery.objects.filter(pk=delivery_id)
    with writing():
        if count := deliveries.retry(chosen):
            audit.record("delivery.retry", actor, deliveries=count)
    return count
