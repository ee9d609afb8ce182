"""Who has which operation open. It is a courtesy, and locks nothing."""

from collections import defaultdict
from datetime import timedelta

from django.utils import timezone

from console.models import Presence
from loops.models import Account, Operation
from loops.models.db import writing

RENEWED_AFTER = timedelta(seconds=6)
GONE_AFTER = timedelta(seconds=15)


def note(account: Account, operation: Operation) -> None:
    """Record that this account has the operation open. To spare the database, a recent record is left as it is."""
    now = timezone.now()
    if not Presence.objects.filter(account=account, operation=operation, seen_at__gt=now - RENEWED_AFTER).exists():
        with writing():
            Presence.objects.update_or_create(account=account, defaults={"operation": operation, "seen_at": now})


def colleagues(account: Account) -> dict[str, list[str]]:
    """The others' names, by the id of the operation that they have open."""
    present = Presence.objects.filter(seen_at__gt=timezone.now() - GONE_AFTER).exclude(account=account)
    names = defaultdict(list)
    for operation_id, name in present.order_by("account__username").values_list("operation", "account__username"):
        names[operation_id].append(name)
    return dict(names)
