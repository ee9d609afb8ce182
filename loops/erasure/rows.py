"""Empty every row that holds a conversation's content, in the caller's transaction."""

from collections.abc import Iterable
from datetime import timedelta

from django.db import connection
from django.utils import timezone

from loops import conversation
from loops.audit import books, erasure
from loops.audit import log as audit
from loops.erasure import reach
from loops.erasure.reach import Reach
from loops.evals import erasing as evals
from loops.ingest import recordings
from loops.ingest.traces import assembling
from loops.insight import erasing as insight
from loops.insight.models import Document
from loops.models import AnyActor, Task
from loops.outbox import erasing as outbox


def lock(task_ids: Iterable[str], reference: str = "") -> Reach:
    """Lock all that erasing these tasks would change, in the order of their ids, as whoever else locks several does."""
    assembling.lock()
    task_ids = list(task_ids)
    locked: set[str] = set()
    while True:
        found = reach.of(task_ids, reference)
        ids = {task.pk for task in (*found.tasks, *found.sharing)}
        # SQLite's one writer holds every row. Elsewhere a task may be continued or forked while this waits for it.
        if ids <= locked or not connection.features.has_select_for_update:
            return found
        list(Task.objects.filter(pk__in=ids).order_by("pk").select_for_update(no_key=True).values_list("pk"))
        locked |= ids


def erase(found: Reach, actor: AnyActor, cause: str) -> int:
    """Erase what `lock` found. Returns how many tasks had not been erased before."""
    ids = [task.pk for task in found.tasks if not task.erased_at]
    now = timezone.now()
    books.erase_sensitive_references(ids, actor)
    conversation.forget_names([task for task in found.tasks if not task.erased_at])
    erasure.empty(ids)
    Task.objects.filter(pk__in=ids).update(erased_at=now, updated_at=now)
    insight.forget(ids)
    recordings.forget(ids)
    evals.forget(ids)
    outbox.forget(ids)
    had_spans = found.has_spans()
    _forget_spans(found)
    for task_id in ids:
        audit.record("task.erase", actor, task=task_id, cause=cause, erased_at=now)
    for task in found.sharing:
        audit.record("spans.erase", actor, task=task.pk, cause=cause)
    if had_spans and not (ids or found.sharing):
        audit.record("spans.erase", actor, cause=cause)
    return len(ids)


def _forget_spans(found: Reach) -> None:
    """Remove the spans. Another recording that shares a trace is written afresh, and loses its mask and its index."""
    Task.objects.filter(pk__in=[task.pk for task in found.sharing]).update(sensitive="")
    Document.objects.filter(task__in=found.sharing).delete()
    assembling.forget(found.digests, timezone.now())
    for task in found.sharing:
        # Open pages must see a change, but this is no activity from which retention should count again.
        Task.objects.filter(pk=task.pk).update(updated_at=task.updated_at + timedelta(microseconds=1))
