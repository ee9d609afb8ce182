"""What an admin does about webhooks and notifications."""

from django.conf import settings

from loops.actions import access
from loops.actions.errors import Conflict
from loops.audit import log as audit
from loops.models import Actor, Right
from loops.models.db import writing
from loops.outbox import deliveries
from loops.outbox.addresses import Address
from loops.outbox.models import Delivery


def retry(actor: Actor, delivery_id: int | None = None) -> int:
    """Try one delivery again now, or all that have gone wrong. Returns how many.

    One whose address is no longer configured is left as it is, since no worker would send it.
    """
    access.require(actor, Right.MANAGE)
    chosen = Delivery.objects.all() if delivery_id is None else Delivery.objects.filter(pk=delivery_id)
    with writing():
        if count := deliveries.retry(chosen.filter(deliveries.to_any_of(settings.OUTBOX_ADDRESSES))):
            audit.record("delivery.retry", actor, deliveries=count)
    return count


def replacements(channel: str, gone: str) -> list[Address]:
    """List the addresses that may be sent what this one missed. There are none while it is still configured."""
    configured = [address for address in settings.OUTBOX_ADDRESSES if address.channel == channel]
    if any(address.name == gone for address in configured):
        return []
    return [address for address in configured if address.can_replace(gone)]


def readdress(actor: Actor, channel: str, gone: str, new: str) -> int:
    """Send to the address named `new` whatever has not reached the one named `gone`. Returns how many that is."""
    access.require(actor, Right.MANAGE)
    chosen = next((address for address in replacements(channel, gone) if address.name == new), None)
    if chosen is None or not gone.isprintable():
        raise Conflict(
            "Deliveries can go only from an address that is gone, to one that hears the same team and group."
        )
    with writing():
        if count := deliveries.readdress(gone, chosen):
            audit.record("delivery.retry", actor, deliveries=count, address=chosen.name)
    return count
