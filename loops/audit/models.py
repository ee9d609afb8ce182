"""The log's entries, where it ends, and what verification last found."""

import json
import secrets
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from django.db import models
from django.utils import timezone

from loops.audit.wording import KINDS
from loops.models import Verdict
from loops.models.fields import ContentField


class Head(models.Model):
    """One row: where the chain ends. Appending locks it, so entries are numbered without gaps."""

    log_id = models.CharField(max_length=64)  # Random. The first entry links to it.
    length = models.PositiveBigIntegerField(default=0)
    digest = models.CharField(max_length=64)
    compacted_to = models.PositiveBigIntegerField(default=0)  # The last erasure that SQLite's files are rid of.

    def __str__(self) -> str:
        return f"{self.length} entries"

    @classmethod
    def locked(cls) -> "Head":
        log_id = secrets.token_hex(32)
        return cls.objects.select_for_update().get_or_create(pk=1, defaults={"log_id": log_id, "digest": log_id})[0]


class Entry(models.Model):
    """Triggers refuse to change or delete one. Its columns are plain text, so that it is hashed as it is stored."""

    number = models.PositiveBigIntegerField(primary_key=True)
    time = models.CharField(max_length=27)
    kind = models.CharField(max_length=40)
    actor = models.CharField(max_length=150, blank=True)
    credential = models.CharField(max_length=64, blank=True)
    task = models.TextField(blank=True)
    operation = models.TextField(blank=True)
    facts = models.TextField()  # JSON.
    digest = models.CharField(max_length=64)

    class Meta:
        indexes = [
            models.Index(fields=[column, "number"], name=f"entry_by_{column}")
            for column in ("time", "kind", "actor", "task")
        ]

    def __str__(self) -> str:
        return f"entry {self.number}"

    @cached_property
    def said(self) -> dict[str, Any]:
        try:
            said = json.loads(self.facts)
        except (ValueError, RecursionError):  # The page that shows a spoiled entry must still open.
            said = None
        if not isinstance(said, dict):
            return {"unreadable": self.facts}
        return {name: value for name, value in said.items() if name != "version"}

    @cached_property
    def moment(self) -> datetime | None:
        """None if the time is spoiled."""
        try:
            return datetime.strptime(self.time, "%Y-%m-%dT%H:%M:%S.%fZ").replace(tzinfo=UTC)
        except (ValueError, TypeError):
            return None

    @property
    def in_words(self) -> str:
        if self.kind == "decision" and self.said.get("verdict") in Verdict.values:
            return Verdict(self.said["verdict"]).label.capitalize()
        return KINDS.get(self.kind, self.kind)


class RulesVersion(models.Model):
    """The text behind a `rules.change` entry. It is kept outside the log, so that an admin can blank it."""

    digest = models.CharField(primary_key=True, max_length=64)
    text = ContentField(blank=True)

    def __str__(self) -> str:
        return self.digest[:12]


class Verification(models.Model):
    """A note of one run, for the audit page. Whoever can write the database can write this too."""

    created_at = models.DateTimeField(default=timezone.now)
    length = models.PositiveBigIntegerField()
    anchored_to = models.PositiveBigIntegerField(null=True)  # The length of the longest checkpoint that it met.
    with_checkpoint = models.BooleanField(default=False)  # One was brought to it, besides the scheduled ones.
    problems = models.JSONField(default=list)

    def __str__(self) -> str:
        return f"verification {self.pk}"

    @classmethod
    def standing(cls) -> tuple["Verification | None", bool]:
        """The result that counts, and whether a later run passed: one without a checkpoint cannot see what one saw."""
        last, held = cls.objects.last(), cls.objects.filter(with_checkpoint=True).last()
        outweighs = bool(held and held.problems and last and not last.problems)
        return held if outweighs else last, outweighs
