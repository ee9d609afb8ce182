"""What is kept beside a task for those who study it."""

from django.db import models

from loops.models import Message, Operation, Proposal, Round, Task
from loops.models.fields import CompressedTextField, ContentField

PROVIDER_ERROR = "provider_error"  # The rule of a `Finding` that holds the provider's own error.


class Finding(models.Model):
    """What lint said of an import. It stands at its proposal, else its round or message, else above them all."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="findings")
    rule = models.CharField(max_length=40)
    severity = models.CharField(max_length=8)  # "error", "warning" or "info".
    cause = ContentField()
    mend = models.TextField()
    is_refused = models.BooleanField(default=False)  # A provider refuses a request that has it.
    provider_said = ContentField(blank=True, default="")  # Of a provider's error, which `cause` then explains.
    message_index = models.PositiveIntegerField(null=True)  # In the file's own list, from 0.
    message = models.ForeignKey(Message, models.CASCADE, null=True, related_name="findings")
    round = models.ForeignKey(Round, models.CASCADE, null=True, related_name="findings")
    proposal = models.ForeignKey(Proposal, models.CASCADE, null=True, related_name="findings")

    is_said_above = False  # Set by a page that shows it under a provider's error which it explains.

    class Meta:
        ordering = ["id"]
        indexes = [models.Index(fields=["rule", "task"], name="finding_by_rule")]

    def __str__(self) -> str:
        return f"{self.rule} in {self.task_id}"


class Import(models.Model):
    """Where an imported task came from."""

    task = models.OneToOneField(Task, models.CASCADE, primary_key=True, related_name="imported")
    format = models.CharField(max_length=16)
    source = ContentField()  # The file's name, and the place in it.
    model = ContentField(blank=True)
    tools = ContentField(blank=True, has_own_keys=True)  # JSON: each declared tool's schema by name, or empty.
    envelope = ContentField()  # JSON: the record less its messages. For developers only.
    notes = ContentField(blank=True, default="")  # How it was read, and what else to know: a sentence a line.
    checked = models.TextField(blank=True, default="")  # Which rules lint applied, in a sentence.
    has_times = models.BooleanField(default=False)  # Its rows' `created_at` is the file's, or else the task's own.

    def __str__(self) -> str:
        return f"import of {self.task_id}"


class SubAgentMark(models.Model):
    """A round or a message of an import that is a sub-agent's, and not the main agent's."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="+")
    round = models.OneToOneField(Round, models.CASCADE, null=True, related_name="sub_agent")
    message = models.OneToOneField(Message, models.CASCADE, null=True, related_name="sub_agent")
    name = ContentField()
    run = models.PositiveIntegerField(null=True)  # Which of the task's runs of a sub-agent, from 1.
    # The call that started the run, where that is known.
    call_round = models.PositiveIntegerField(null=True)
    call_position = models.PositiveIntegerField(null=True)

    def __str__(self) -> str:
        return f"sub-agent mark {self.pk} of {self.task_id}"


class RawEntries(models.Model):
    """A run of an imported file's entries, as JSON, one a line. For developers only."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="+", db_index=False)
    first_index = models.PositiveIntegerField()
    lines = ContentField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["task", "first_index"], name="raw_entries_once")]

    def __str__(self) -> str:
        return f"entries of {self.task_id} from {self.first_index}"


class Change(models.Model):
    """The search index and the daily totals have yet to catch up with this task."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="+")

    def __str__(self) -> str:
        return f"change of {self.task_id}"


class Document(models.Model):
    """A task as search knows it, masked. The migration keeps the database's full-text index of `terms`."""

    task = models.OneToOneField(Task, models.CASCADE, related_name="+")
    mask_digest = models.CharField(max_length=64)
    terms = models.TextField()
    passages = CompressedTextField(null=True)  # For snippets: a label, a tab and its text on each line.

    def __str__(self) -> str:
        return f"document of {self.task_id}"


class DailyTotal(models.Model):
    """The sum of the tallies of one agent's tasks that started on one day (UTC)."""

    day = models.DateField()
    team = models.CharField(max_length=64, blank=True)
    agent = models.CharField(max_length=64)
    counts = models.JSONField(default=dict)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["day", "team", "agent"], name="daily_total_once")]

    def __str__(self) -> str:
        return f"{self.agent} on {self.day}"


class Tally(models.Model):
    """What a task last added to its day, to be taken out when it is counted again. It holds no content."""

    task = models.OneToOneField(Task, models.CASCADE, primary_key=True, related_name="+")
    total = models.ForeignKey(DailyTotal, models.CASCADE, related_name="+", db_index=False)
    counts = models.JSONField()

    def __str__(self) -> str:
        return f"tally of {self.task_id}"


class DoubledCall(models.Model):
    """A recorded call that the overview does not count, since another task of its conversation holds it too."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="+")
    # This is no foreign key, since a late span may replace the call while it is being counted.
    proposal = models.BigIntegerField(db_index=True)

    def __str__(self) -> str:
        return f"doubled call {self.proposal} of {self.task_id}"


class Trouble(models.Model):
    """One of `problems.TROUBLES`, which the task list shows and filters by. Each task of the conversation has it."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="+")
    kind = models.CharField(max_length=16)

    class Meta:
        indexes = [models.Index(fields=["kind", "task"], name="trouble_by_kind")]

    def __str__(self) -> str:
        return f"{self.kind} in {self.task_id}"


class Wait(models.Model):
    """How long a request had waited when a person decided it, or when it expired. It holds no content.

    A row never changes. A request that is decided twice, as by two approvers, has a row for each decision.
    """

    operation = models.ForeignKey(Operation, models.CASCADE, related_name="+", db_index=False)
    outcome = models.CharField(max_length=16)  # "approved", "rejected", "sent_back" or "expired".
    ended_at = models.DateTimeField()
    seconds = models.PositiveIntegerField()  # Since the request was made.
    team = models.CharField(max_length=64, blank=True)
    # The report splits waits by these.
    day = models.DateField(db_index=True)  # Of its end, in UTC.
    hour = models.PositiveSmallIntegerField()  # In which the request was made, in UTC.
    tool = models.CharField(max_length=64)
    group = models.CharField(max_length=200, blank=True)  # The groups that were asked, or empty for any approver.
    person = models.CharField(max_length=150, blank=True)  # Empty if it expired.

    def __str__(self) -> str:
        return f"wait of {self.operation_id}"


class WaitTotal(models.Model):
    """The sum of one day's and team's waits whose column `split` has the value `key`."""

    day = models.DateField()
    team = models.CharField(max_length=64, blank=True)
    split = models.CharField(max_length=8)
    key = models.CharField(max_length=200, blank=True)
    approved = models.PositiveIntegerField()
    rejected = models.PositiveIntegerField()
    sent_back = models.PositiveIntegerField()
    expired = models.PositiveIntegerField()
    # These three are of decisions alone.
    slow = models.PositiveIntegerField()
    seconds = models.PositiveBigIntegerField()
    longest = models.PositiveIntegerField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["day", "team", "split", "key"], name="wait_total_once")]

    def __str__(self) -> str:
        return f"waits of {self.split} {self.key} on {self.day}"
