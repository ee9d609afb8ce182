"""One event on its way to one address. A row holds no content: the message is written, and masked, as it is sent."""

import secrets

from django.db import models
from django.db.models import Q
from django.utils import timezone

from loops.models import Operation, Task


class Event(models.TextChoices):
    TASK_ENDED = "task.ended", "Task ended"
    APPROVAL_NEEDED = "operation.approval_needed", "Approval needed"
    OUTCOME_UNKNOWN = "operation.outcome_unknown", "Outcome unknown"
    ESCALATED = "operation.escalated", "Approval escalated"
    SETTLED = "operation.settled", "Accepted write ended"
    ENDED = "operation.ended", "Gated write ended"
    CONTRADICTED = "operation.contradicted", "Outcome contradicted"
    OVERDUE = "operation.overdue", "Accepted write is overdue"
    REMINDER = "operation.reminder", "Approval expires soon"


class Progress(models.TextChoices):
    WAITING = "waiting"
    DELIVERED = "delivered"
    FAILED = "failed"
    NEEDLESS = "needless", "No longer needed"


UNDELIVERED = Q(progress__in=[Progress.WAITING, Progress.FAILED])
IN_TROUBLE = UNDELIVERED & ~Q(problem="")


def new_message_id() -> str:
    return f"msg_{secrets.token_hex(14)}"


class Delivery(models.Model):
    """Made by `loops.outbox.events`, and changed only by `loops.outbox.deliveries`."""

    message_id = models.CharField(max_length=32, default=new_message_id)  # The webhook-id of every attempt.
    event = models.CharField(max_length=32, choices=Event)
    channel = models.CharField(max_length=16)
    address = models.CharField(max_length=400)  # An Address's name.
    task = models.ForeignKey(Task, models.CASCADE, related_name="+")
    operation = models.ForeignKey(Operation, models.CASCADE, null=True, related_name="+")
    # As they were at the event: a task may be continued, or an operation edited, before this is sent.
    facts = models.JSONField(default=dict)

    progress = models.CharField(max_length=16, choices=Progress, default=Progress.WAITING)
    attempts = models.PositiveIntegerField(default=0)
    problem = models.TextField(blank=True)  # With the last attempt, in our words and never the receiver's.
    created_at = models.DateTimeField(default=timezone.now)
    due_at = models.DateTimeField(null=True, default=timezone.now)
    tried_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["due_at"], name="delivery_due", condition=Q(due_at__isnull=False)),
            models.Index(fields=["progress", "id"], name="delivery_by_progress"),
        ]
        constraints = [
            models.CheckConstraint(name="delivery_due_iff_waiting", condition=Q(progress="waiting") ^ Q(due_at=None))
        ]

    def __str__(self) -> str:
        return self.message_id
