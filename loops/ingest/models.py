"""What a recording needs in order to grow. Its transcript is in the ordinary tables."""

from django.db import models
from django.db.models import Q

from loops.models import Account, Task


class Recording(models.Model):
    """What is needed to tell how a task goes on. Its digests are made from content, so erasure deletes this row."""

    task = models.OneToOneField(Task, models.CASCADE, primary_key=True, related_name="recording")
    diverged_from = models.ForeignKey(Task, models.SET_NULL, null=True, related_name="divergences")
    merged_into = models.ForeignKey(Task, models.SET_NULL, null=True, related_name="+")
    is_sealed = models.BooleanField(default=False)  # The audit log holds a digest of the transcript as it stands.
    head = models.CharField(max_length=32, blank=True, db_index=True)  # The digest of the conversation so far.
    # The same, with the times in its opening left out. Empty if the opening holds none, or the session has a name.
    timeless_head = models.CharField(max_length=32, blank=True, db_index=True)
    is_unanswered = models.BooleanField(default=False)  # The last request has had no whole reply.
    instructions = models.CharField(max_length=32, blank=True)  # A digest, to notice when they change.
    tools = models.CharField(max_length=32, blank=True)  # Likewise, of the tools' names.
    main_setting = models.CharField(max_length=33, blank=True)  # A `Setting`: that of its last main request.
    # Short digests, with spaces between, that show what has changed. A named session has one for each turn of its last
    # request, an unnamed one for each turn of its opening, and a traced task for each round.
    outline = models.TextField(blank=True)

    class Meta:
        indexes = [models.Index(fields=["task"], name="recording_unsealed", condition=Q(is_sealed=False))]

    def __str__(self) -> str:
        return f"recording of {self.task_id}"


class Landmark(models.Model):
    """A place in a recording that a later request may name: by the messages up to it, or by the provider's id."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="+")
    digest = models.CharField(max_length=32, db_index=True)
    round_number = models.PositiveIntegerField()

    def __str__(self) -> str:
        return f"landmark {self.pk} of {self.task_id}"


class ProviderId(models.Model):
    """An id under which the provider keeps something of this account's. It is no content, so erasure leaves it."""

    digest = models.CharField(max_length=32)
    account = models.ForeignKey(Account, models.PROTECT, related_name="+", db_index=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["digest", "account"], name="provider_id_once")]

    def __str__(self) -> str:
        return self.digest


class Spans(models.Model):
    """Spans that wait, or that have been assembled. Those are kept, since a late span can change how they read.

    A row holds some spans of one trace as they were sent, or all the steps of one conversation (`is_packed`), or no
    data. One with no data is there to be found: it says that this trace, with this name in it, is in that task.
    """

    account = models.ForeignKey(Account, models.PROTECT, related_name="+", db_index=False)
    agent = models.CharField(max_length=64)
    team = models.CharField(max_length=64, blank=True)
    # Digests that cover the three columns above: of the trace's id, and of the conversation that it names.
    trace = models.CharField(max_length=64, db_index=True)
    conversation = models.CharField(max_length=64, blank=True, db_index=True)
    # How an erasure finds a conversation that the trace names, be it the first or not: see `spans.Sender.keys_of`.
    session = models.CharField(max_length=64, blank=True, db_index=True)
    reference = models.CharField(max_length=64, blank=True, db_index=True)
    data = models.BinaryField()  # Compressed JSON.
    is_packed = models.BooleanField(default=False)
    count = models.PositiveIntegerField()
    size = models.PositiveBigIntegerField()  # Before compression.
    has_steps = models.BooleanField()  # A model, a tool or an agent is among them.
    is_waiting = models.BooleanField(default=True)
    fault = models.CharField(max_length=16, blank=True)  # Why they were dropped. The empty row stays for the metrics.
    task = models.ForeignKey(Task, models.CASCADE, null=True, related_name="+")
    received_at = models.DateTimeField()

    class Meta:
        indexes = [models.Index(fields=["id"], name="spans_waiting", condition=Q(is_waiting=True))]

    def __str__(self) -> str:
        return f"spans {self.pk}"


class ErasedName(models.Model):
    """The digest of an erased conversation's name, or trace's id. Spans of it that began before then are dropped."""

    digest = models.CharField(primary_key=True, max_length=64)
    erased_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.digest
