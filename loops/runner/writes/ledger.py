"""Check, reserve and give back what writes spend from allowances.

Every transaction that comes here also appends to the audit log, and holds the log's lock until it commits. So the
ledger takes that same lock, a moment sooner: racing workers take turns, and there is no further lock to deadlock on.
"""

from datetime import timedelta
from decimal import Decimal

from django.utils import timezone

from loops.audit.chain import canonical, keyed
from loops.audit.models import Head
from loops.models import Operation, WriteSwitch
from loops.models.allowances import Purse, PurseKey, Spend
from loops.policy import allowances
from loops.policy.declarations import Allowance


def spend_of(operation: Operation, allowance: Allowance | None) -> str:
    """The purse and the amount, as an operation's terms hold them."""
    return f"{_purse_id(operation, allowance)} {allowances.plain(allowance.spend)}" if allowance else ""


def shortfall(operation: Operation, allowance: Allowance | None) -> str | None:
    """Why the allowance does not cover this write, if it does not. What the write has reserved itself is left out."""
    if allowance is None:
        return None
    Head.locked()
    now = timezone.now()
    since = now - timedelta(seconds=allowance.seconds)
    if WriteSwitch.objects.filter(restored_at__gt=since).exists():
        return f"The allowance {allowance.name} counts as spent, since the database was restored from a backup."
    purse_id = _purse_id(operation, allowance)
    purse = Purse.objects.filter(pk=purse_id).first()
    used = purse.used_since(since) if purse else Decimal(0)
    names = {"team": operation.team, "name": allowance.name, "has_key": allowance.key is not None}
    window = {"limit_text": str(allowance.limit), "seconds": allowance.seconds, "checked_at": now}
    Purse(purse_id, total_text=str(used), counted_since=since, **names, **window).save(force_insert=not purse)
    if own := Spend.objects.filter(pk=operation.pk, purse_id=purse_id, given_back=False).first():
        used = allowances.less(used, Decimal(own.amount_text))
    return allowances.shortfall(allowance, used)


def follow(operation: Operation) -> None:
    """Bring the ledger into line with an operation that has just moved, in the same transaction."""
    Head.locked()
    spend = Spend.objects.select_related("purse").filter(pk=operation.pk).first()
    before = spend.counted if spend else Decimal(0)
    if spend is None:
        purse_id, amount = operation.spend.split()
        spend = Spend(operation=operation, purse_id=purse_id, amount_text=amount)
    spend.given_back = not operation.holds_its_spend
    if operation.dispatched_at and not spend.sent_at:
        spend.sent_at = max(timezone.now(), operation.dispatched_at)  # After a restore, that is only the earliest.
    spend.save()
    if spend.counted != before:
        total = allowances.total([allowances.less(Decimal(spend.purse.total_text), before), spend.counted])
        Purse.objects.filter(pk=spend.purse_id).update(total_text=str(total))


def _purse_id(operation: Operation, allowance: Allowance) -> str:
    if (key := PurseKey.objects.first()) is None:
        Head.locked()
        key, _ = PurseKey.objects.get_or_create(pk=1)
    return keyed(key.secret, canonical([operation.team, allowance.name, allowance.key]))
