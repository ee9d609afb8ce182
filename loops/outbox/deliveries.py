"""Send deliveries, and make every change to them.

A worker takes a lease on a delivery by counting the attempt and moving `due_at` ahead. If the worker is lost, the
delivery falls due again, so each is sent at least once. A failed attempt is repeated after a growing wait.
"""

import logging
from datetime import timedelta
from typing import Any

from django.db.models import Q, QuerySet
from django.utils import timezone

from loops.core.backoff import back_off
from loops.models.db import release_connection, writing
from loops.outbox import notifications, webhooks
from loops.outbox.addresses import Address, Channel
from loops.outbox.failure import SECONDS_TO_ANSWER, Gone, Undelivered
from loops.outbox.models import IN_TROUBLE, UNDELIVERED, Delivery, Progress

log = logging.getLogger(__name__)
MAX_ATTEMPTS = 20
KEPT_FOR = timedelta(days=30)
_FIRST_WAIT = 2  # Seconds.
_LONGEST_WAIT = 6 * 3600
_LEASE = timedelta(seconds=4 * SECONDS_TO_ANSWER)
# How long a delivery waits for an address that this worker does not know. Another worker's settings may have it.
_PATIENCE_WITH_LOST_ADDRESS = timedelta(hours=1)
# An address is stopped for as long as one of its failed deliveries has the first of these as its problem.
_STOPPED = "The receiver answered HTTP 410, so it is sent nothing more until you retry."
_WAS_STOPPED = "The receiver had answered HTTP 410."


def due() -> QuerySet[Delivery]:
    return Delivery.objects.filter(due_at__lte=timezone.now())


def send_next(address: Address) -> bool:
    """Attempt the delivery to this address that has been due longest. False if there is none."""
    delivery = due().filter(channel=address.channel, address=address.name).order_by("due_at", "id").first()
    if delivery is None:
        return False
    now = timezone.now()
    if not delivery.problem and _stopped_for(address).exists():  # One that has a problem was retried by an admin.
        _change(delivery, progress=Progress.FAILED, due_at=None, problem=_STOPPED)
    elif _change(delivery, due_at=now + _LEASE, tried_at=now, attempts=delivery.attempts + 1):
        _attempt(address, delivery)
    return True


def retry(deliveries: QuerySet[Delivery]) -> int:
    """Make the deliveries that have gone wrong due now. One that had been given up gets one more attempt."""
    return deliveries.filter(IN_TROUBLE).update(progress=Progress.WAITING, due_at=timezone.now())


def to_any_of(addresses: list[Address]) -> Q:
    """Select the deliveries to these addresses. Only those can be sent."""
    found = Q(pk__in=[])
    for address in addresses:
        found |= Q(channel=address.channel, address=address.name)
    return found


def readdress(gone: str, new: Address) -> int:
    """Give `new` all that has not reached the address named `gone`, to be attempted as if for the first time."""
    left = Delivery.objects.filter(UNDELIVERED, channel=new.channel, address=gone)
    # One that has not gone wrong keeps its time, since it may be a reminder that is not due yet.
    not_yet_tried = left.filter(problem="").update(address=new.name)
    fresh = {"progress": Progress.WAITING, "due_at": timezone.now(), "attempts": 0, "problem": ""}
    return not_yet_tried + left.update(address=new.name, **fresh)


def tidy(addresses: list[Address]) -> None:
    """Give up the deliveries whose address is no longer configured, and delete those that ended long ago."""
    lost = Delivery.objects.filter(due_at__lte=timezone.now() - _PATIENCE_WITH_LOST_ADDRESS).exclude(
        to_any_of(addresses)
    )
    long_ago = timezone.now() - KEPT_FOR
    old = Delivery.objects.filter(due_at=None, created_at__lt=long_ago).exclude(tried_at__gte=long_ago)
    with writing():
        lost.update(progress=Progress.FAILED, due_at=None, problem="This address is no longer configured.")
        old.delete()


def _attempt(address: Address, delivery: Delivery) -> None:
    sender = webhooks if address.channel == Channel.WEBHOOK else notifications
    try:
        message = sender.compose(delivery)
        if message is None or not _is_still_wanted(delivery):
            _change(delivery, progress=Progress.NEEDLESS, due_at=None, attempts=delivery.attempts - 1, problem="")
            return
        release_connection()
        sender.send(address, delivery, message)
    except Gone:
        log.warning("delivery=%s: the receiver answered HTTP 410, and is sent nothing more", delivery)
        with writing():
            waiting = _to(address).filter(progress=Progress.WAITING)
            waiting.update(progress=Progress.FAILED, due_at=None, problem=_STOPPED)
    except Undelivered as failure:
        _put_off(delivery, failure)
    except Exception as error:
        log.exception("delivery=%s could not be attempted", delivery)
        _put_off(delivery, Undelivered(f"An internal error ({type(error).__name__}). The server's log has more."))
    else:
        with writing():
            if delivery.problem:
                _stopped_for(address).update(problem=_WAS_STOPPED)
            _change(delivery, progress=Progress.DELIVERED, due_at=None, problem="")


def _to(address: Address) -> QuerySet[Delivery]:
    return Delivery.objects.filter(channel=address.channel, address=address.name)


def _stopped_for(address: Address) -> QuerySet[Delivery]:
    return _to(address).filter(progress=Progress.FAILED, problem=_STOPPED)


def _is_still_wanted(delivery: Delivery) -> bool:
    """Whether the task is still unerased. Ask after writing the message, since an erasure may come in between."""
    return Delivery.objects.filter(pk=delivery.pk, task__erased_at=None).exists()


def _put_off(delivery: Delivery, failure: Undelivered) -> None:
    log.warning("delivery=%s attempt=%d failed: %s", delivery, delivery.attempts, failure)
    if delivery.attempts >= MAX_ATTEMPTS:
        _change(delivery, progress=Progress.FAILED, due_at=None, problem=str(failure))
    else:
        wait = max(back_off(delivery.attempts, _FIRST_WAIT, _LONGEST_WAIT), min(failure.retry_after, _LONGEST_WAIT))
        _change(delivery, due_at=timezone.now() + timedelta(seconds=wait), problem=str(failure))


def _change(delivery: Delivery, **changes: Any) -> bool:
    """Change a waiting delivery, in the database and in memory. Return False if another worker has taken it."""
    unchanged = Delivery.objects.filter(pk=delivery.pk, progress=Progress.WAITING, attempts=delivery.attempts)
    with writing():
        changed = unchanged.update(**changes)
    for name, value in changes.items():
        setattr(delivery, name, value)
    return bool(changed)
