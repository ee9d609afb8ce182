"""A write that the model proposed, each version of it, and each decision on it."""

from datetime import datetime, timedelta
from typing import Any, Self

from django.db import models
from django.db.models import Q
from django.utils import timezone

from loops.core import jsontext
from loops.core.digests import digest
from loops.core.vocabulary import IN_DOUBT, Outcome, State
from loops.models.accounts import Account, Right
from loops.models.fields import ContentField, new_operation_id
from loops.models.tasks import Message, Proposal, Task

_SENT = sorted(map(str, IN_DOUBT | {State.SUCCEEDED, State.FAILED}))
FLAGS = ("self_approved", "by_policy", "by_token", "edited", "repeated", "settled_by_person", "contradicted")


class Terms(models.Model):
    """What a person is asked to approve."""

    revision = models.PositiveIntegerField(default=0)
    arguments = ContentField()  # JSON, with the defaults filled in.
    summary = ContentField()
    changes = ContentField(default="{}")  # JSON: label -> [before, after].
    approvals_needed = models.PositiveIntegerField()
    digest = models.CharField(max_length=64)
    reason = ContentField(blank=True)  # Why it is asked again, or ended as it did.

    class Meta:
        abstract = True

    @property
    def changes_by_label(self) -> dict[str, list[Any]]:
        return jsontext.loads(self.changes or "{}")


class OperationQuerySet(models.QuerySet["Operation"]):
    def visible_to(self, account: Account) -> Self:
        return self.filter(account.visibility())

    def decidable_by(self, account: Account) -> Self:
        """An auditor sees every team, but decides, like anyone, only for their own."""
        return self.filter(team__in=["", *account.teams]) if account.may(Right.DECIDE) else self.none()


class Operation(Terms):
    """Changed only by `loops.runner.writes.operations`. Its terms are those of its latest revision."""

    id = models.CharField(primary_key=True, max_length=32, default=new_operation_id)
    task = models.ForeignKey(Task, models.PROTECT, related_name="operations")
    proposal = models.OneToOneField(Proposal, models.PROTECT, related_name="operation")
    team = models.CharField(max_length=64, blank=True)
    state = models.CharField(max_length=16, default=State.PENDING)

    # The tool as it was declared when the call was made.
    tool = models.CharField(max_length=64)
    tool_version = models.TextField()
    fingerprint = models.CharField(max_length=64)
    self_approval = models.BooleanField()
    timeout = models.FloatField()

    subject_key = models.CharField(max_length=64, blank=True)  # A digest of the subject's name and value.
    repeat_key = models.CharField(max_length=64)  # Of the tool and the subject, or else the arguments.
    claim = models.CharField(max_length=64, null=True, unique=True)  # noqa: DJ001 (the subject_key, while held)
    # Counted, not timed, so that the check at dispatch does not depend on the machines' clocks.
    repeats_sent = models.PositiveIntegerField(default=0)  # Repeats dispatched when the digest was made.
    earlier_failed_writes = models.PositiveIntegerField(null=True, db_column="fallen_before")  # At the first approval.

    tries = models.PositiveIntegerField(default=0)  # Hook failures before dispatch; reconcile attempts after it.
    retry_at = models.DateTimeField(null=True)
    checked_at = models.DateTimeField(null=True)  # When the reconcile hook last could not tell.
    tool_ended = models.BooleanField(default=False)
    late_result = ContentField(blank=True)  # What the tool said after its outcome had been settled.
    trace = ContentField(blank=True)  # For developers only.

    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField()
    approved_at = models.DateTimeField(null=True)
    dispatched_at = models.DateTimeField(null=True)
    unknown_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)

    self_approved = models.BooleanField(default=False)
    by_policy = models.BooleanField(default=False)
    by_token = models.BooleanField(default=False)
    edited = models.BooleanField(default=False)
    repeated = models.BooleanField(default=False)
    settled_by_person = models.BooleanField(default=False)
    contradicted = models.BooleanField(default=False)
    restored = models.BooleanField(default=False)  # Open in a restored backup: what came of it was lost.

    objects = OperationQuerySet.as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["state", "expires_at", "id"], name="operation_by_state"),
            models.Index(fields=["repeat_key"], name="operation_repeats"),
            models.Index(fields=["created_at"], name="operation_by_start"),
            models.Index(fields=["ended_at"], name="operation_by_end"),
            models.Index(fields=["ended_at"], name="operation_contradicted", condition=Q(contradicted=True)),
            # The audit page counts from this alone, in its order.
            models.Index(fields=["state", "tool", *FLAGS, "unknown_at", "created_at", "task"], name="operation_totals"),
        ]
        constraints = [
            models.CheckConstraint(name="operation_state", condition=Q(state__in=[state.value for state in State])),
            models.CheckConstraint(
                name="operation_dispatched_iff_sent", condition=Q(state__in=_SENT) ^ Q(dispatched_at=None)
            ),
            models.CheckConstraint(
                name="operation_approved_before_sent",
                condition=~Q(state__in=["approved", *_SENT]) | Q(approved_at__isnull=False) | Q(restored=True),
            ),
            models.CheckConstraint(
                name="operation_claims_only_while_open",
                condition=Q(claim=None) | Q(state__in=["approved", "dispatched", "unknown"]),
            ),
            models.CheckConstraint(
                name="operation_in_doubt_holds_its_subject",
                condition=~Q(state__in=["dispatched", "unknown"], restored=False)
                | Q(subject_key="")
                | Q(claim__isnull=False),
            ),
            models.UniqueConstraint(
                name="operation_one_in_doubt_per_task",
                fields=["task"],
                condition=Q(state__in=["dispatched", "unknown"], restored=False),
            ),
        ]

    def __str__(self) -> str:
        return self.id

    def digest_of(self, terms: Terms) -> str:
        shown = [terms.arguments, terms.summary, terms.changes, terms.approvals_needed]
        return digest([self.id, terms.revision, self.fingerprint, self.task.salt, self.task.context, *shown])

    def repeats(self) -> OperationQuerySet:
        """The other operations of this tool on this subject, in any task that this one's team can see."""
        alike = Operation.objects.filter(repeat_key=self.repeat_key, team__in={"", self.team})
        return alike.exclude(pk=self.pk).exclude(repeat_key="").order_by("id")

    def count_sent_repeats(self) -> int:
        return self.repeats().filter(dispatched_at__isnull=False).count()

    def count_earlier_failed_writes(self) -> int:
        """How many earlier writes of its batch have ended without success."""
        earlier = Proposal.objects.filter(round_id=self.proposal.round_id, position__lt=self.proposal.position)
        return earlier.filter(kind="write", result__outcome__in=[Outcome.REFUSED, Outcome.FAILED]).count()

    def approvals(self) -> list["Decision"]:
        """People's approvals of the present terms. Prefetch `decisions` to list many operations."""
        return [d for d in self.decisions.all() if d.verdict == Verdict.APPROVE and d.revision == self.revision]

    def is_own_work_of(self, account: Account) -> bool:
        wrote = Message.objects.filter(task_id=self.task_id, author=account).exists()
        return wrote or self.decisions.filter(account=account, verdict=Verdict.EDIT).exists()

    def approval_blocker(self, account: Account) -> str | None:
        """Why this account may not approve, if it may not."""
        if not account.may(Right.DECIDE) or not account.works_for(self.team):
            return f"{account} is not an approver for this agent."
        if not self.self_approval and self.is_own_work_of(account):
            return f"{self.tool} must be approved by someone who neither asked for it nor edited it."
        return None

    @property
    def why(self) -> str:
        """What an approved operation waits for, or else the reason for its state."""
        return (self.state == State.APPROVED and self.task.detail) or self.reason

    @property
    def may_arrive_until(self) -> datetime | None:
        """While the write may still be on its way, nobody can know that it did not happen."""
        if self.tool_ended or self.dispatched_at is None:
            return None
        sent_by = (self.restored and self.unknown_at) or self.dispatched_at
        until = sent_by + timedelta(seconds=2 * self.timeout)
        return until if until > timezone.now() else None


class Revision(Terms):
    operation = models.ForeignKey(Operation, models.PROTECT, related_name="revisions", db_index=False)
    editor = models.ForeignKey(Account, models.PROTECT, null=True, related_name="+", db_index=False)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["revision"]
        constraints = [models.UniqueConstraint(fields=["operation", "revision"], name="revision_once")]

    def __str__(self) -> str:
        return f"revision {self.revision} of {self.operation_id}"


class Verdict(models.TextChoices):
    APPROVE = "approve", "approved"
    POLICY = "policy", "approved by policy"
    REJECT = "reject", "rejected"
    EDIT = "edit", "edited"
    HAPPENED = "happened", "settled as happened"
    NOT_HAPPENED = "not_happened", "settled as not happened"


class Decision(models.Model):
    operation = models.ForeignKey(Operation, models.PROTECT, related_name="decisions")
    revision = models.PositiveIntegerField()  # The one that was shown, with its digest.
    digest = models.CharField(max_length=64)
    verdict = models.CharField(max_length=16, choices=Verdict)
    account = models.ForeignKey(Account, models.PROTECT, null=True, related_name="+")  # None: by policy.
    credential = models.CharField(max_length=64, blank=True)
    roles = models.JSONField(default=list)
    teams = models.JSONField(default=list)
    note = ContentField(blank=True)  # A rejection's reason, or a settlement's evidence.
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["id"]
        constraints = [
            models.UniqueConstraint(
                name="decision_one_approval_each",
                fields=["operation", "revision", "account"],
                condition=Q(verdict="approve"),
            ),
            models.UniqueConstraint(
                name="decision_one_last_word",
                fields=["operation"],
                condition=Q(verdict__in=["reject", "happened", "not_happened"]),
            ),
        ]

    def __str__(self) -> str:
        return f"decision {self.pk} on {self.operation_id}"
