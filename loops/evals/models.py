"""Suites of cases, and the runs that try them."""

from decimal import Decimal
from typing import Any

from django.db import models
from django.db.models import Q
from django.utils import timezone

from loops import masks
from loops.core import jsontext
from loops.core.masking import Mask
from loops.models import Account, AgentSnapshot, Message, Task
from loops.models.fields import ContentField

CAP_REACHED = "The run reached its cost cap."
SEVERAL_TEAMS = "*"  # No team has this name, so only those who see every team see such a run.


class Suite(models.Model):
    name = models.CharField(max_length=64)
    team = models.CharField(max_length=64, blank=True)
    erased_cases = models.PositiveIntegerField(default=0)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["team", "name"], name="suite_once")]

    def __str__(self) -> str:
        return f"{self.team}/{self.name}" if self.team else self.name


class Case(models.Model):
    """One turn of a task. What it expects is read from the task's record whenever it is judged."""

    suite = models.ForeignKey(Suite, models.CASCADE, null=True, related_name="cases", db_index=False)
    task = models.ForeignKey(Task, models.CASCADE, related_name="cases")
    turn = models.PositiveIntegerField()
    message = models.ForeignKey(Message, models.CASCADE, related_name="+")  # What the user said.
    correction = ContentField(blank=True)  # JSON: fields of an `Expected`, which stand in place of the record's.
    unreviewed = models.BooleanField(default=False)  # No person stands behind what it expects.
    label = ContentField(blank=True)  # For a case from a file: the task that the file names.
    # The size of the recorded turn, from which a run's cost is estimated.
    requests = models.PositiveIntegerField(default=1)
    characters_read = models.PositiveBigIntegerField(default=0)
    characters_written = models.PositiveBigIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["suite", "task", "turn"], name="case_once")]

    def __str__(self) -> str:
        return f"{self.label or self.task_id} turn {self.turn}"

    @property
    def corrected(self) -> dict[str, Any]:
        return jsontext.loads(self.correction or "{}")

    @property
    def overruling_writes(self) -> list[dict[str, Any]]:
        """The writes that a developer expects, whatever became of them in the record."""
        corrected = self.corrected
        return corrected.get("writes", []) if corrected.get("basis", "developer") == "developer" else []

    @property
    def mask(self) -> Mask:
        """The task's mask, which also hides any sensitive value that a developer typed into the correction."""
        mask = masks.mask_of(self.task)
        with masks.as_stored():
            return mask.learn((), self.correction)


class Run(models.Model):
    """One version of an agent, tried on a set of cases. Changed only by `loops.actions.evals`."""

    suite = models.ForeignKey(Suite, models.CASCADE, null=True, related_name="runs")
    agent = models.CharField(max_length=64)
    team = models.CharField(max_length=64, blank=True)
    setup = models.ForeignKey(AgentSnapshot, models.PROTECT, related_name="+", db_index=False)
    account = models.ForeignKey(Account, models.PROTECT, null=True, related_name="+", db_index=False)
    repeat = models.PositiveIntegerField(default=1)
    live_reads = models.BooleanField(default=False)
    max_cost_text = models.TextField(blank=True)
    runs_on = models.CharField(max_length=32, blank=True)  # As on a task: the command that alone works on it.

    tokens = models.PositiveBigIntegerField(default=0)  # These two count the trials that have a verdict.
    cost_text = models.TextField(blank=True)
    stopped_because = models.TextField(blank=True)  # Why its remaining trials are given up.
    tended_until = models.DateTimeField(default=timezone.now)  # Until then, one process has a lease on the run.
    created_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [models.Index(fields=["tended_until"], name="run_under_way", condition=Q(ended_at=None))]

    def __str__(self) -> str:
        return f"run {self.pk}"

    @property
    def cost(self) -> Decimal | None:
        return Decimal(self.cost_text) if self.cost_text else None

    @property
    def max_cost(self) -> Decimal | None:
        return Decimal(self.max_cost_text) if self.max_cost_text else None

    @property
    def version(self) -> str:
        """A short name for the agent's version, which changes with its instructions, model, tools or budget."""
        return self.setup.digest[:7]

    @property
    def seconds(self) -> float:
        return ((self.ended_at or timezone.now()) - self.created_at).total_seconds()

    def spent(self) -> Decimal:
        """Return what the run has cost so far, including the forks that have no verdict yet."""
        under_way = self.trials.filter(verdict="", fork__isnull=False).values_list("fork__cost_text", flat=True)
        return sum((Decimal(text) for text in under_way if text), self.cost or Decimal(0))

    def has_reached_its_cap(self) -> bool:
        return self.max_cost is not None and self.spent() >= self.max_cost


class Trial(models.Model):
    """One try at one case. It waits, then has a fork, and then a verdict."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="trials", db_index=False)
    case = models.ForeignKey(Case, models.CASCADE, related_name="trials")
    fork = models.OneToOneField(Task, models.SET_NULL, null=True, related_name="trial")
    verdict = models.CharField(max_length=16, blank=True)
    differences = ContentField(blank=True, has_own_keys=True)  # JSON, masked.

    class Meta:
        indexes = [models.Index(fields=["run", "verdict", "fork"], name="trial_by_progress")]

    def __str__(self) -> str:
        return f"trial {self.pk} of run {self.run_id}"

    def reason_to_stop(self) -> str:
        """Say why its fork may make no further request, as the run stands now. The runner asks before each one."""
        run = Run.objects.filter(trials=self.pk, trials__verdict="").first()
        if run is None:
            return ""
        if run.stopped_because:
            return run.stopped_because
        return CAP_REACHED if run.has_reached_its_cap() else ""
