"""A write that the model proposed, each version of it, and each decision on it."""

from datetime import datetime, timedelta
from typing import Any, Self

from django.db import models
from django.db.models import Func, Q
from django.utils import timezone

from loops.core import jsontext, money
from loops.core.digests import digest
from loops.core.vocabulary import SENT, State
from loops.models.accounts import Account, Right
from loops.models.calls import GateCall
from loops.models.fields import ContentField, new_operation_id, new_salt
from loops.models.lookups import folded
from loops.models.prepared import Prepared, given
from loops.models.rounds import Proposal
from loops.models.screen import as_stored
from loops.models.tasks import Task
from loops.policy.declarations import Approvers, Needs
from loops.policy.quorum import load_needs

DIGEST_VERSION = 3
_SENT = sorted(map(str, SENT))
# The columns that mark a write as worth an auditor's look.
FLAGS = (
    "self_approved",
    "by_policy",
    "by_token",
    "edited",
    "repeated",
    "settled_by_person",
    "contradicted",
    "failed_late",
    "escalated_needs",
    "self_settled",
    "new_passkey",
)
# It has any of those marks, or its outcome was unknown for a time. An index holds this condition, just as it stands.
FLAGGED = Q(
    *(~Q(escalated_needs=[]) if flag == "escalated_needs" else Q(**{flag: True}) for flag in FLAGS),
    unknown_at__isnull=False,
    _connector=Q.OR,
)
WAITS_ITS_TURN = Q(state=State.APPROVED, by_policy=True, turn_came_at=None)
UNACKNOWLEDGED = (Q(contradicted=True) | Q(failed_late=True)) & Q(acknowledged_at=None)
# Only the start of a service's reference is indexed, because PostgreSQL refuses a long value in an index.
REFERENCE_INDEXED = 64
REFERENCE_START = Func("service_reference", template=f"SUBSTR(%(expressions)s, 1, {REFERENCE_INDEXED})")


class Terms(models.Model):
    """What a person is asked to approve."""

    revision = models.PositiveIntegerField(default=0)
    arguments = ContentField()  # JSON, with the defaults filled in.
    runs_with = ContentField(blank=True)  # JSON: what the tool gets, if its validators change a value.
    summary = ContentField()
    changes = ContentField(default="{}")  # JSON: label -> [before, after].
    amount = models.CharField(max_length=64, blank=True)  # An exact decimal, or empty if the preview gave none.
    currency = models.CharField(max_length=3, blank=True)
    approvals_needed = models.PositiveIntegerField()  # 0: policy approves.
    needs = models.TextField(blank=True)  # JSON: who must approve, unless policy does. Read it as `needed`.
    allowance = models.CharField(max_length=64, blank=True)  # The one that the hook named, whether or not it sufficed.
    spend = ContentField(blank=True)  # The id of the allowance's total and the amount, with a space between.
    why_people = ContentField(blank=True)  # Why policy did not approve, where the hook would have let it.
    carried_from = models.PositiveIntegerField(null=True)  # After a withdrawal, approvals since this revision count.
    digest = models.CharField(max_length=64)
    digest_version = models.PositiveSmallIntegerField(default=1)  # A stored revision keeps its formula.
    reason = ContentField(blank=True)  # Why it is asked again, or ended as it did.

    class Meta:
        abstract = True

    @property
    def changes_by_label(self) -> dict[str, list[Any]]:
        return jsontext.loads(self.changes or "{}")

    @property
    def amount_in_words(self) -> str:
        return money.in_words(self.amount, self.currency) if self.amount else ""

    @property
    def exact_request(self) -> str:
        """The arguments that are shown for approval: those that the tool will get."""
        return self.runs_with or self.arguments

    @property
    def needed(self) -> Needs:
        if self.needs:
            return load_needs(self.needs)
        return (Approvers(count=max(self.approvals_needed, 1)),)  # Older terms have only a number.


class OperationQuerySet(models.QuerySet["Operation"]):
    def visible_to(self, account: Account) -> Self:
        return self.filter(account.visibility())

    def decidable_by(self, account: Account) -> Self:
        """An auditor sees every team, but decides, like anyone, only for their own."""
        return self.filter(team__in=["", *account.teams]) if account.may(Right.DECIDE) else self.none()


class Operation(Terms):
    """One write that a model proposed. Its terms are a copy of those of its latest revision.

    Only `loops.runner.writes` changes it, and that package's opening tells its life.
    """

    id = models.CharField(primary_key=True, max_length=32, default=new_operation_id)
    task = models.ForeignKey(Task, models.PROTECT, related_name="operations")
    proposal = models.OneToOneField(Proposal, models.PROTECT, related_name="operation")
    team = models.CharField(max_length=64, blank=True)
    on_behalf_of = models.CharField(max_length=150, blank=True)
    state = models.CharField(max_length=16, default=State.PENDING)

    # The tool as it was declared when the call was made.
    tool = models.CharField(max_length=64)
    tool_version = models.TextField()
    fingerprint = models.CharField(max_length=64)
    self_approval = models.BooleanField()
    keeps_self_approval = models.BooleanField(default=False)  # It waited while the default of that option changed.
    timeout = models.FloatField()
    by_caller = models.BooleanField(default=False)  # An outside agent claims it, and runs it itself.

    repeatable = models.BooleanField(default=False)  # Its tool is declared so, and it has no amount.
    subject_key = models.CharField(max_length=64, blank=True)  # A digest of the subject's name and value.
    repeat_key = models.CharField(max_length=64)  # Of the tool and the subject, or else the arguments.
    proposed_key = models.CharField(max_length=64, blank=True)  # Its first repeat_key, if an edit has changed that.
    # If a migration has replaced the two keys: what they were, which is what the log has until the next move.
    logged_keys = models.CharField(max_length=129, blank=True)
    # Its hold on its subject: the `hold_key` while it has the hold, or else NULL. Being unique, it admits one holder.
    claim = models.CharField(max_length=64, null=True, unique=True)  # noqa: DJ001
    authors = models.TextField(blank=True)  # The keys of the accounts that have had a hand in it, as " 3 7 ".

    # What stood around it when its digest was made. None of it is a time, so no check depends on the machines' clocks.
    first_seen = models.CharField(max_length=32, blank=True)  # Its warnings, as `Review.seen` gives them.
    repeats_sent = models.PositiveIntegerField(default=0)  # How many repeats had been dispatched, for the log.
    which_repeats_sent = models.CharField(max_length=64, blank=True)  # As `Review.which_repeats_sent` gives them.
    earlier_failed_writes = models.PositiveIntegerField(null=True, db_column="fallen_before")  # At the first approval.

    escalated_needs = models.JSONField(default=list)  # The entries that have escalated, by `escalation_name`.
    escalate_at = models.DateTimeField(null=True)  # When the next one will.
    open_to = models.TextField(blank=True)  # For the inbox: " a b " if only these groups can fill a seat now.

    tries = models.PositiveIntegerField(default=0)  # Hook failures before dispatch; reconcile attempts after it.
    retry_at = models.DateTimeField(null=True)  # When its hooks are due: to refresh it, before dispatch, or after.
    checked_at = models.DateTimeField(null=True)  # When the reconcile hook last could not tell.
    tool_ended = models.BooleanField(default=False)
    queued_at = models.DateTimeField(null=True)  # Set while it sleeps behind a pause, its subject or a hung tool.
    running_until = models.DateTimeField(null=True)  # Renewed by a process whose tool has overrun its timeout.
    running_on = models.CharField(max_length=200, blank=True)  # That worker's name.
    late_result = ContentField(blank=True)  # What the tool said after its outcome had been settled.
    trace = ContentField(blank=True)  # For developers only.

    # A write that was accepted. Its call keeps the first result, so how it ended is told here.
    accepted_reference = ContentField(blank=True)
    accepted_at = models.DateTimeField(null=True)
    overdue_at = models.DateTimeField(null=True)
    settlement = ContentField(blank=True)  # JSON, in the shape of a result.
    failed_late = models.BooleanField(default=False)
    model_was_told = models.BooleanField(default=False)  # Of the late failure.
    acknowledged_at = models.DateTimeField(null=True)  # A late failure or a contradiction has been dealt with.

    # The books. An erasure keeps the amount, and a reference that is not sensitive, so each has a salt of its own.
    amount_salt = models.CharField(max_length=64, default=new_salt)
    service_reference = ContentField(blank=True)
    reference_field = ContentField(blank=True)  # The name under which the tool's results give it.
    reference_salt = models.CharField(max_length=64, blank=True)
    rules = models.CharField(max_length=64, blank=True)  # The digest of the rules under which it was last judged.

    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField()
    approved_at = models.DateTimeField(null=True)
    turn_came_at = models.DateTimeField(null=True)  # If policy approved it: when no earlier write held it up any more.
    dispatched_at = models.DateTimeField(null=True)
    unknown_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)

    self_approved = models.BooleanField(default=False)
    by_policy = models.BooleanField(default=False)
    by_token = models.BooleanField(default=False)
    edited = models.BooleanField(default=False)
    repeated = models.BooleanField(default=False)
    settled_by_person = models.BooleanField(default=False)
    self_settled = models.BooleanField(default=False)  # A barred author said that it did not happen.
    new_passkey = models.BooleanField(default=False)  # An approval was signed with one that was under a day old.
    contradicted = models.BooleanField(default=False)
    restored = models.BooleanField(default=False)  # Open in a restored backup: what came of it was lost.

    objects = OperationQuerySet.as_manager()

    class Meta:
        indexes = [
            # The inbox counts what waits for someone from this alone.
            models.Index(
                fields=["state", "expires_at", "id", "team", "open_to", "approvals_needed", "self_approval"],
                name="operation_by_state",
            ),
            models.Index(fields=["subject_key"], name="operation_by_subject"),
            models.Index(fields=["escalate_at"], name="operation_escalates", condition=Q(escalate_at__isnull=False)),
            models.Index(fields=["state", "retry_at"], name="operation_hooks_due", condition=Q(retry_at__isnull=False)),
            models.Index(fields=["repeat_key"], name="operation_repeats"),
            models.Index(fields=["proposed_key"], name="operation_as_proposed", condition=Q(proposed_key__gt="")),
            models.Index(fields=["created_at"], name="operation_by_start"),
            models.Index(folded("on_behalf_of"), name="operation_on_behalf", condition=~Q(on_behalf_of="")),
            models.Index(fields=["ended_at"], name="operation_by_end"),
            models.Index(fields=["team", "ended_at"], name="operation_by_team", condition=Q(ended_at__isnull=False)),
            models.Index(fields=["created_at"], name="operation_flagged", condition=FLAGGED),
            models.Index(fields=["ended_at"], name="operation_unacknowledged", condition=UNACKNOWLEDGED),
            models.Index(REFERENCE_START, name="operation_by_reference", condition=~Q(service_reference="")),
            models.Index(
                fields=["state", "currency", "amount", "tool", "created_at"],
                name="operation_amounts",
                condition=~Q(amount=""),
            ),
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
                | Q(repeatable=True)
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

    @as_stored()
    def digest_of(self, terms: Terms) -> str:
        """Digest what an approval of these terms covers. Terms that are stored keep the formula of their time."""
        shown = [terms.arguments, terms.summary, terms.changes, terms.approvals_needed]
        if terms.digest_version > 1:
            shown += [terms.runs_with, terms.needs, terms.allowance, terms.spend, terms.carried_from]
        if terms.digest_version > 2:
            shown += [terms.amount, terms.currency]
        return digest([self.id, terms.revision, self.fingerprint, self.task.salt, self.task.context, *shown])

    @property
    def hold_key(self) -> str:
        """The key under which only one write at a time is sent.

        A repeatable write needs none, since a conversation's writes take turns anyway.
        """
        if self.repeatable:
            return ""
        return self.subject_key or self.repeat_key

    def is_repeated_by(self) -> Q:
        """A filter for the operations that count as its repeats. In a session, see `GateCall.twins`."""
        if self.subject_key and not self.repeatable:
            return Q(subject_key=self.subject_key, tool=self.tool)
        # The second test lets the database use the index, which leaves out the writes that nobody edited.
        same = Q(repeat_key=self.repeat_key) | (Q(proposed_key=self.repeat_key) & Q(proposed_key__gt=""))
        if self.task.is_session:
            same |= Q(proposal_id__in=GateCall.objects.get(proposal_id=self.proposal_id).twins)
        return same

    def on_same_subject(self) -> OperationQuerySet:
        """Its repeats, and other tools' writes on its subject, in any team. A repeatable write has only repeats."""
        alike = self.is_repeated_by()
        if self.subject_key and not self.repeatable:
            alike = Q(subject_key=self.subject_key) & (Q(tool=self.tool) | Q(repeatable=False))
        return Operation.objects.filter(alike).exclude(pk=self.pk).exclude(repeat_key="").order_by("id")

    def repeats(self) -> OperationQuerySet:
        """The other operations of this tool on this subject, in any task that this one's team can see."""
        return self.on_same_subject().filter(self.is_repeated_by(), team__in={"", self.team})

    def related(self) -> OperationQuerySet:
        """The operations of other tools on this subject, in any task that this one's team can see."""
        return self.on_same_subject().filter(team__in={"", self.team}).exclude(self.is_repeated_by())

    def approvals(self) -> list["Decision"]:
        """People's approvals that count now. Prefetch `decisions` to list many operations.

        A new revision clears them all, unless a withdrawal made it. Then the others' approvals are carried over.
        """
        counts_from = self.carried_from or self.revision
        standing: dict[int | None, Decision] = {}
        for decision in self._decisions_with_accounts():
            if decision.verdict == Verdict.WITHDRAW:
                standing.pop(decision.account_id, None)
            elif decision.verdict == Verdict.APPROVE and decision.revision >= counts_from:
                standing[decision.account_id] = decision
        return list(standing.values())

    def comments(self) -> list["Decision"]:
        return [decision for decision in self._decisions_with_accounts() if decision.verdict == Verdict.COMMENT]

    def _decisions_with_accounts(self) -> list["Decision"]:
        if "decisions" in getattr(self, "_prefetched_objects_cache", ()):
            return list(self.decisions.all())
        decisions = _DECISIONS.all(operation=self.pk)
        for decision in decisions:
            decision.operation = self
        return decisions

    @property
    def waits_its_turn(self) -> bool:
        """Whether policy would approve it, but has yet to see how the conversation's earlier writes end."""
        return self.state == State.APPROVED and self.by_policy and self.turn_came_at is None

    @property
    def is_asked_again(self) -> bool:
        """Whether people are asked anew. If policy has stepped aside, they are asked for the first time."""
        return self.state == State.PENDING and self.reason not in ("", self.why_people)

    @property
    def claimable_since(self) -> datetime | None:
        """Since when a by_caller write has waited for nothing but its caller's claim. None for any other."""
        if not self.by_caller or self.state != State.APPROVED:
            return None
        return self.turn_came_at if self.by_policy else self.approved_at

    @property
    def holds_its_spend(self) -> bool:
        """Whether it counts against its allowance. It stops once it surely did not happen, or goes to people."""
        may_happen = self.state == State.APPROVED or (self.state in SENT and self.state != State.FAILED)
        return self.by_policy and (may_happen or self.contradicted)

    @property
    def deadline(self) -> datetime:
        """The time after which a dispatched write's tool must not be entered."""
        assert self.dispatched_at
        return self.dispatched_at + timedelta(seconds=self.timeout)

    @property
    def is_overdue(self) -> bool:
        return self.state == State.ACCEPTED and self.overdue_at is not None and self.overdue_at <= timezone.now()

    @property
    def is_unacknowledged(self) -> bool:
        return (self.contradicted or self.failed_late) and self.acknowledged_at is None

    @property
    def is_still_running(self) -> bool:
        """Whether a living process says that the tool has not returned."""
        return self.running_until is not None and self.running_until > timezone.now()

    @property
    def why(self) -> str:
        """What an approved operation waits for, or else the reason for its state."""
        if self.state == State.APPROVED and self.task.detail:
            return self.task.detail
        return self.reason

    @property
    def may_arrive_until(self) -> datetime | None:
        """Until when the write may still be on its way, so that nobody can know that it did not happen."""
        if self.tool_ended or self.dispatched_at is None or self.accepted_at:
            return None
        sent_by = self.dispatched_at
        if self.restored and self.unknown_at:  # It may have been sent at any time up to the restore.
            sent_by = self.unknown_at
        until = sent_by + timedelta(seconds=2 * self.timeout)
        return until if until > timezone.now() else None


class Revision(Terms):
    """One version of an operation's terms. An edit, a withdrawal or asking again makes the next."""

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
    SEND_BACK = "send_back", "sent back"
    WITHDRAW = "withdraw", "approval withdrawn"
    EDIT = "edit", "edited"
    COMMENT = "comment", "commented on"
    ACKNOWLEDGE = "acknowledge", "acknowledged"
    HAPPENED = "happened", "settled as happened"
    NOT_HAPPENED = "not_happened", "settled as not happened"


class Decision(models.Model):
    """What one person, or policy, said of one revision. A withdrawal is a later decision, and deletes nothing."""

    operation = models.ForeignKey(Operation, models.PROTECT, related_name="decisions")
    revision = models.PositiveIntegerField()  # The one that was shown, with its digest.
    digest = models.CharField(max_length=64)
    verdict = models.CharField(max_length=16, choices=Verdict)
    account = models.ForeignKey(Account, models.PROTECT, null=True, related_name="+")  # None: by policy.
    credential = models.CharField(max_length=64, blank=True)
    roles = models.JSONField(default=list)
    teams = models.JSONField(default=list)
    groups = models.JSONField(default=list)
    note = ContentField(blank=True)  # A rejection's reason, a settlement's evidence, a comment, and so on.
    warnings = ContentField(blank=True)  # Of an approval: those that stood beside the request, one to a line.
    signature = models.JSONField(null=True)  # Of an approval that a passkey signed. See `loops.audit.signatures`.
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


_DECISIONS = Prepared(lambda: Decision.objects.select_related("account").filter(operation=given(Decision, "operation")))
