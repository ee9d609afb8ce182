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
    """The single row that says where the chain ends. Appending locks it, so entries are numbered without gaps."""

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
    """One entry of the log, which the database's triggers refuse to change or delete.

    Its columns are plain text, so that it is hashed exactly as it is stored.
    """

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
        """The entry's facts, decoded."""
        try:
            said = json.loads(self.facts)
        except (ValueError, RecursionError):  # The page that shows a spoiled entry must still open.
            said = None
        if not isinstance(said, dict):
            return {"unreadable": self.facts}
        return {name: value for name, value in said.items() if name != "version"}

    @cached_property
    def moment(self) -> datetime | None:
        """The entry's time, or None if it cannot be read."""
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
    """The result of one verification, for the audit page.

    It proves nothing by itself, since whoever can write the database can write this too.
    """

    created_at = models.DateTimeField(default=timezone.now)
    length = models.PositiveBigIntegerField()
    anchored_to = models.PositiveBigIntegerField(null=True)  # The length of the longest checkpoint that it met.
    with_checkpoint = models.BooleanField(default=False)  # The auditor gave one, besides the scheduled ones.
    problems = models.JSONField(default=list)

    def __str__(self) -> str:
        return f"verification {self.pk}"

    @classmethod
    def standing(cls) -> tuple["Verification | None", bool]:
        """Return the result that counts, and whether a later verification passed in spite of it.

        The latest result counts, with one exception. Problems that were found with an auditor's checkpoint stand until
        another run with a checkpoint, because a run without one cannot see them.
        """
        last = cls.objects.last()
        last_with_checkpoint = cls.objects.filter(with_checkpoint=True).last()
        if last_with_checkpoint and last_with_checkpoint.problems and last and not last.problems:
            return last_with_checkpoint, True
        return last, False
