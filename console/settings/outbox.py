"""Webhooks and notifications."""

from importlib.util import find_spec

from django.core.exceptions import ImproperlyConfigured

from console import environment as env
from loops.core.extras import missing_extra
from loops.outbox.addresses import Channel, read_addresses, read_keys

try:
    OUTBOX_ADDRESSES = [
        address for channel in Channel for address in read_addresses(channel, env.text(channel.variable))
    ]
    WEBHOOK_KEYS = read_keys(env.words("COUNTERSIGN_WEBHOOK_SECRET"), needed=bool(env.text(Channel.WEBHOOK.variable)))
except ValueError as _error:
    raise ImproperlyConfigured(str(_error)) from None
if env.text(Channel.NOTIFICATION.variable) and not find_spec("apprise"):
    raise ImproperlyConfigured(missing_extra(Channel.NOTIFICATION.variable, "notify"))

REMIND_SECONDS = env.number("COUNTERSIGN_REMIND_SECONDS", 3600)
