"""What is kept of a sent write after its erasure, so that erasing a refund does not make the same refund look new."""

from collections.abc import Sequence
from datetime import timedelta

from django.db import models
from django.db.models import Exists
from django.utils import timezone
from django.utils.crypto import salted_hmac

from loops.models.allowances import AllowanceSecret
from loops.models.db import writing
from loops.models.operations import Operation, OperationQuerySet
from loops.models.prepared import Prepared, given

REMEMBERED_FOR = timedelta(days=90)


class ErasedWrite(models.Model):
    operation = models.OneToOneField(Operation, models.PROTECT, primary_key=True, related_name="erased_write")
    mark = models.CharField(max_length=64, db_index=True)  # A keyed digest of its subject, or else of its arguments.
    until = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return f"erased write {self.pk}"


_SECRET_IF_ANY_REMEMBERED = Prepared(
    lambda: (
        AllowanceSecret.objects.filter(Exists(ErasedWrite.objects.filter(until__gt=given(ErasedWrite, "until", "now"))))
        .order_by("pk")
        .values_list("secret", flat=True)
    )
)


def remember(task_ids: Sequence[str]) -> None:
    """Call it in the transaction that erases these tasks, before their operations' keys are emptied."""
    sent = Operation.objects.filter(task_id__in=task_ids, dispatched_at__isnull=False, repeatable=False)
    keys = list(sent.exclude(repeat_key="").values_list("pk", "subject_key", "repeat_key"))
    if not keys:
        return
    secret = AllowanceSecret.objects.get_or_create(pk=1)[0].secret
    until = timezone.now() + REMEMBERED_FOR
    ErasedWrite.objects.bulk_create(
        ErasedWrite(operation_id=pk, mark=_mark(secret, subject_key or repeat_key), until=until)
        for pk, subject_key, repeat_key in keys
    )


def like(operation: Operation) -> OperationQuerySet:
    """The erased writes on this one's subject, or with its arguments if it has no subject."""
    if not operation.hold_key:
        return Operation.objects.none()
    secret = _SECRET_IF_ANY_REMEMBERED.first(now=timezone.now())
    if secret is None:
        return Operation.objects.none()
    remembered = ErasedWrite.objects.filter(until__gt=timezone.now())
    return Operation.objects.filter(pk__in=remembered.filter(mark=_mark(secret, operation.hold_key)).values("pk"))


def forget_old() -> None:
    old = ErasedWrite.objects.filter(until__lte=timezone.now())
    if old.exists():
        with writing():
            old.delete()


def _mark(secret: str, key: str) -> str:
    return salted_hmac("erased write", key, secret, algorithm="sha256").hexdigest()
