"""The rows of a task's transcript. It is append-only, and each message is stored once."""

from typing import Any, Self

from django.db import models
from django.db.models import Q
from django.utils import timezone

from loops.core.results import Picture, Result
from loops.core.vocabulary import Outcome, StopReason
from loops.models import screen
from loops.models.accounts import Account
from loops.models.fields import ContentField
from loops.models.pictures import Attachment, ResultPicture, from_list
from loops.models.tasks import AgentSnapshot, Task

CUT = "cut"  # The finish reason of a recorded reply that did not arrive whole.


class Message(models.Model):
    """What a "user" wrote, what "staff" told that user, or a "notice" from us to the model.

    In an import also a system message, or an entry that no reader understood. In a recording also our own "mark".
    """

    task = models.ForeignKey(Task, models.CASCADE, related_name="messages")
    after_round = models.PositiveIntegerField()
    role = models.CharField(max_length=16, default="user")
    author = models.ForeignKey(Account, models.PROTECT, null=True, related_name="+", db_index=False)
    text = ContentField()
    on_behalf_of = models.CharField(max_length=150, blank=True)
    # Digests: of the account, the task and the Idempotency-Key; and of the request's body. In a session they are of the
    # message's own id, and of the report that brought it.
    identity = models.CharField(max_length=64, blank=True)
    request_digest = models.CharField(max_length=64, blank=True)
    attachments = ContentField(blank=True, has_own_keys=True)  # JSON: the list of its pictures.
    unseen_pictures = models.PositiveSmallIntegerField(default=0)  # How many a request to the model had to leave out.
    # Not yet part of the transcript. `after_round` is set anew when it is delivered.
    waiting = models.BooleanField(default=False)
    # In a session, if a recording brought it late: how many calls were proposed before the model had it.
    said_after = models.PositiveIntegerField(null=True)
    aside = models.CharField(max_length=8, blank=True)  # In a recording, one of `histories.Aside`.
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"message {self.pk} of {self.task_id}"

    @property
    def attached(self) -> list[Attachment]:
        return from_list(self.attachments)

    @property
    def calls_before(self) -> int:
        """How many of its task's rounds the model had proposed before it could have seen this."""
        return self.after_round if self.said_after is None else self.said_after

    @property
    def speaker(self) -> str:
        if self.on_behalf_of:
            return self.on_behalf_of
        return self.author.username if self.author else ""


class Round(models.Model):
    """One completion, and the verdict on it."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="rounds", db_index=False)
    number = models.PositiveIntegerField()
    setup = models.ForeignKey(AgentSnapshot, models.PROTECT, null=True, related_name="+", db_index=False)
    finish_reason = ContentField()
    text = ContentField(null=True)
    reasoning = ContentField(null=True)  # For developers only.
    message = ContentField(default="{}")  # The reply whole, reasoning and all: for developers only.
    # A digest of what its reasoning is valid for: see `loops.providers.conversation`.
    reasoning_scope = models.CharField(max_length=64, blank=True)
    provider_calls = ContentField(blank=True)  # JSON: what ran at the provider.
    stop_reason = models.CharField(max_length=32, blank=True)  # Empty for an accepted tool round.
    detail = ContentField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    proposed: list["Proposal"]  # Set by `load_transcript`.

    class Meta:
        constraints = [models.UniqueConstraint(fields=["task", "number"], name="round_once")]

    def __str__(self) -> str:
        return f"round {self.number} of {self.task_id}"

    @classmethod
    def from_db(cls, *loaded: Any, **options: Any) -> Self:
        return screen.noted(super().from_db(*loaded, **options))

    @property
    def is_accepted(self) -> bool:
        """Only accepted rounds are sent back to the model."""
        return self.stop_reason in ("", StopReason.FINAL_ANSWER)


class Attempt(models.Model):
    """One request for a round. Its last attempt brought the round, if the round exists."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="+")
    round_number = models.PositiveIntegerField()
    status = models.PositiveIntegerField(null=True)
    error = ContentField(blank=True)
    possibly_billed = models.BooleanField(default=False)
    request_id = ContentField(blank=True)
    resolved_model = ContentField(blank=True)
    started_at = models.DateTimeField()
    seconds = models.FloatField(null=True)
    input_tokens = models.PositiveBigIntegerField(null=True)
    cached_tokens = models.PositiveBigIntegerField(null=True)
    output_tokens = models.PositiveBigIntegerField(null=True)
    reasoning_tokens = models.PositiveBigIntegerField(null=True)
    total_tokens = models.PositiveBigIntegerField(null=True)
    cache_write_tokens = models.PositiveBigIntegerField(null=True)
    cost_text = models.TextField(blank=True)

    def __str__(self) -> str:
        return f"attempt {self.pk} of {self.task_id}"


class Proposal(models.Model):
    """One call as the model made it. Its key is its round and position; the provider's id only correlates."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="proposals")
    round = models.ForeignKey(Round, models.CASCADE, related_name="proposals", db_index=False)
    position = models.PositiveIntegerField()
    call_id = ContentField(null=True)
    alias = models.CharField(max_length=16, blank=True)  # Sent back in place of an id that would not do.
    tool = ContentField()
    arguments = ContentField(null=True)
    # "read" or "write", or in a recording "outside". Empty if the agent has no such tool.
    kind = models.CharField(max_length=8, blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["round", "position"], name="proposal_once")]

    def __str__(self) -> str:
        return f"proposal {self.pk} of {self.task_id}"

    @property
    def wire_id(self) -> str:
        return self.alias or self.call_id or ""


class Source(models.TextChoices):
    """Where a result came from, if not from judging or running its own call."""

    OWN = ""
    REPLAYED = "replayed"  # From an earlier call with the same id and text.
    RECORDED = "recorded"  # From the task that this one was forked from, or from an imported file.
    SIMULATED = "simulated"  # A write in a fork.
    EDITED = "edited"  # Typed in by whoever made the fork.


WENT_WRONG = ~Q(outcome=Outcome.SUCCEEDED.value, code="")


class ToolResult(models.Model):
    """What the model is told of a call. The call is the primary key, so it can have only one result."""

    proposal = models.OneToOneField(Proposal, models.CASCADE, primary_key=True, related_name="result")
    outcome = models.CharField(max_length=16)
    code = ContentField(blank=True)
    text = ContentField()  # Exactly what the model is told.
    trace = ContentField(blank=True)  # For developers only.
    source = models.CharField(max_length=16, choices=Source, blank=True)
    seconds = models.FloatField(null=True)  # How long the tool ran.
    created_at = models.DateTimeField(default=timezone.now)
    unsaved_pictures: tuple[Picture, ...] = ()

    class Meta:
        indexes = [models.Index(fields=["outcome", "proposal"], name="result_went_wrong", condition=WENT_WRONG)]

    def __str__(self) -> str:
        return f"result {self.pk}"

    @classmethod
    def of(cls, proposal: Proposal, result: Result, *, source: str = "", seconds: float | None = None) -> Self:
        """An unsaved row, which `proposal.result` returns from now on."""
        row = cls(
            proposal=proposal,
            outcome=result.outcome,
            text=result.text,
            code=result.code,
            trace=result.trace,
            source=source,
            seconds=seconds,
        )
        row.unsaved_pictures = result.pictures
        return row

    def save_pictures(self, task: Task) -> None:
        """Store the result's pictures, if its task came through the gate. Our own loop sends a model only the text."""
        if self.unsaved_pictures and task.is_session:
            ResultPicture.objects.bulk_create(
                ResultPicture(proposal=self.proposal, media_type=media_type, data=data)
                for media_type, data in self.unsaved_pictures
            )
