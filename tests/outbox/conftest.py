import pytest
from django.utils import timezone

from loops.outbox import deliveries
from loops.outbox.addresses import Channel, read_addresses, read_keys
from loops.outbox.models import Delivery
from tests.support.receiver import SECRET, Receiver


class Outbox:
    def __init__(self, settings):
        self.settings = settings

    def configure(self, webhooks="", notify="", secrets=(SECRET,)):
        addresses = read_addresses(Channel.WEBHOOK, webhooks) + read_addresses(Channel.NOTIFICATION, notify)
        self.settings.OUTBOX_ADDRESSES, self.settings.WEBHOOK_KEYS = addresses, read_keys(secrets, needed=True)

    def send(self):
        for address in self.settings.OUTBOX_ADDRESSES:
            while deliveries.send_next(address):
                pass

    def hurry(self):
        """Skip every wait, and send."""
        Delivery.objects.exclude(due_at=None).update(due_at=timezone.now())
        self.send()


@pytest.fixture
def outbox(settings, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    return Outbox(settings)


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver
