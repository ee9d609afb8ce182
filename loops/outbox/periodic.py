"""Each address has a thread of its own while anything is due for it, so a dead one holds up no other."""

import logging
import threading

from django.conf import settings
from django.db import connection

from loops.outbox import deliveries
from loops.outbox.addresses import Address
from loops.runner.scheduling import leases

log = logging.getLogger(__name__)
_senders: dict[Address, threading.Thread] = {}


def deliver() -> None:
    wanted = set(deliveries.due().values_list("channel", "address").distinct())
    for address in settings.OUTBOX_ADDRESSES:
        if (address.channel, address.name) in wanted and not (address in _senders and _senders[address].is_alive()):
            _senders[address] = threading.Thread(target=_send_all, args=[address], name="deliver", daemon=True)
            _senders[address].start()


def tidy_deliveries() -> None:
    deliveries.tidy(settings.OUTBOX_ADDRESSES)


def _send_all(address: Address) -> None:
    try:
        while not leases.draining.is_set() and deliveries.send_next(address):
            pass
    except Exception as error:
        log.error("deliveries to %s were interrupted: %s", address.name, type(error).__name__)
    finally:
        connection.close()
