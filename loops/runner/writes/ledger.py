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
from loops.models.allowances import AllowanceSecret, AllowanceTotal, Spend
from loops.policy import allowances
from loops.policy.declarations import Allowance


def spend_of(operation: Operation, allowance: Allowance | None) -> str:
    """Return the id of the allowance's total and the amount spent, as an operation's terms hold them."""
    return f"{_total_id(operation, allowance)} {allowances.plain(allowance.spend)}" if allowance else ""


def shortfall(operation: Operation, allowance: Allowance | None) -> str | None:
    """Say why the allowance does not cover this write, or return None if it does.

    It also brings the stored total up to date. What the write has reserved itself is not counted against it.
    """
    if allowance is None:
        return None
    Head.locked()
    now = timezone.now()
    since = now - timedelta(seconds=allowance.seconds)
    if WriteSwitch.objects.filter(restored_at__gt=since).exists():
        return f"The allowance {allowance.name} counts as spent, since the database was restored from a backup."
    total_id = _total_id(operation, allowance)
    stored = AllowanceTotal.objects.filter(pk=total_id).first()
    used = stored.used_since(since) if stored else Decimal(0)
    AllowanceTotal(
        id=total_id,
        team=operation.team,
        name=allowance.name,
        has_key=allowance.key is not None,
        total_text=str(used),
        counted_since=since,
        limit_text=str(allowance.limit),
        seconds=allowance.seconds,
        checked_at=now,
    ).save(force_insert=stored is None)
    if own := Spend.objects.filter(pk=operation.pk, total_id=total_id, given_back=False).first():
        used = allowances.less(used, Decimal(own.amount_text))
    return allowances.shortfall(allowance, used)


def follow(operation: Operation) -> None:
    """Bring the ledger into line with an operation that has just moved, in the same transaction."""
    Head.locked()
    spend = Spend.objects.select_related("total").filter(pk=operation.pk).first()
    before = spend.counted if spend else Decimal(0)
    if spend is None:
        total_id, amount = operation.spend.split()
        spend = Spend(operation=operation, total_id=total_id, amount_text=amount)
    spend.given_back = not operation.holds_its_spend
    if operation.dispatched_at and not spend.sent_at:
        spend.sent_at = max(timezone.now(), operation.dispatched_at)  # After a restore, that is only the earliest.
    spend.save()
    if spend.counted != before:
        total = allowances.total([allowances.less(Decimal(spend.total.total_text), before), spend.counted])
        AllowanceTotal.objects.filter(pk=spend.total_id).update(total_text=str(total))


def _total_id(operation: Operation, allowance: Allowance) -> str:
    """The allowance's key may name a customer, so it is stored only inside a keyed digest."""
    key = AllowanceSecret.objects.first()
    if key is None:
        Head.locked()
        key, _ = AllowanceSecret.objects.get_or_create(pk=1)
    return keyed(key.secret, canonical([operation.team, allowance.name, allowance.key]))
