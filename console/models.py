"""What the pages keep for themselves. None of it is part of the record."""

from django.db import models

from loops.models import Account, Operation


class Presence(models.Model):
    """The operation that an approver last had open. It is in the database so that every web process sees it."""

    account = models.OneToOneField(Account, models.CASCADE, primary_key=True, related_name="+")
    operation = models.ForeignKey(Operation, models.CASCADE, related_name="+", db_index=False)
    seen_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"account {self.account_id} on {self.operation_id}"
