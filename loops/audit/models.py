"""The log's entries."""

from django.db import models


class Head(models.Model):
    """One row: where the chain ends. Appending locks it, so entries are numbered without gaps."""

    length = models.PositiveBigIntegerField(default=0)
    digest = models.CharField(max_length=64, blank=True)

    def __str__(self) -> str:
        return f"{self.length} entries"


class Entry(models.Model):
    number = models.PositiveBigIntegerField(primary_key=True)
    kind = models.CharField(max_length=40)
    facts = models.TextField()
    digest = models.CharField(max_length=64)

    def __str__(self) -> str:
        return f"entry {self.number}"
