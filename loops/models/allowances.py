"""The ledger of allowances. Changed only by `loops.runner.writes.ledger`."""

from datetime import datetime
from decimal import Decimal

from django.db import models

from loops.models.fields import new_salt
from loops.models.operations import Operation
from loops.policy import allowances


class AllowanceSecret(models.Model):
    """The one secret under which allowances' keys are digested. It is in the database, so backups carry it."""

    secret = models.CharField(max_length=64, default=new_salt)

    class Meta:
        db_table = "loops_pursekey"

    def __str__(self) -> str:
        return "the key of allowances' totals"


class AllowanceTotal(models.Model):
    """An allowance's total: what one team has spent under one name and key.

    It is a running total, so that a check never has to add up all the spends.
    """

    id = models.CharField(primary_key=True, max_length=64)  # A keyed digest of the three.
    team = models.CharField(max_length=64, blank=True)
    name = models.CharField(max_length=64)
    has_key = models.BooleanField()
    # The sum of the spends that were not given back, and that are unsent or were sent after `counted_since`.
    total_text = models.TextField(default="0")  # SQLite would round a decimal column.
    counted_since = models.DateTimeField()
    # As the hook last gave them, for the Agents page.
    limit_text = models.TextField()
    seconds = models.FloatField()
    checked_at = models.DateTimeField()

    class Meta:
        db_table = "loops_purse"
        indexes = [models.Index(fields=["team", "name", "checked_at"], name="purse_by_name")]

    def __str__(self) -> str:
        return self.name

    def used_since(self, since: datetime) -> Decimal:
        """Return the total for a window that begins then, reading only the spends that have left or entered it."""
        start, end = sorted([self.counted_since, since])
        between = self.spends.filter(given_back=False, sent_at__gt=start, sent_at__lte=end)
        moved = allowances.total(map(Decimal, between.values_list("amount_text", flat=True)))
        stored = Decimal(self.total_text)
        return allowances.less(stored, moved) if since > self.counted_since else allowances.total([stored, moved])


class Spend(models.Model):
    """What one write that policy approved adds to an allowance's total. Erasing the write gives nothing back."""

    operation = models.OneToOneField(Operation, models.PROTECT, primary_key=True, related_name="spent")
    total = models.ForeignKey(
        AllowanceTotal, models.PROTECT, related_name="spends", db_index=False, db_column="purse_id"
    )
    amount_text = models.TextField()
    sent_at = models.DateTimeField(null=True)
    given_back = models.BooleanField(default=False)

    class Meta:
        indexes = [models.Index(fields=["total", "sent_at"], name="spend_by_time")]

    def __str__(self) -> str:
        return f"spend of {self.pk}"

    @property
    def counted(self) -> Decimal:
        """How much of the stored total is this spend."""
        is_counted = not self.given_back and (self.sent_at is None or self.sent_at > self.total.counted_since)
        return Decimal(self.amount_text if is_counted else 0)
