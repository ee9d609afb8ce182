"""Bring the search index and the daily totals up to date with the tasks that have come to rest.

Whoever changes a task only adds a `Change` row, in the same transaction, so live work never waits for indexing. A
worker later takes the oldest changes, and reads their tasks with no lock. It then stores their documents and tallies,
and deletes the changes, in one short transaction. A crash therefore loses no change, and counts none twice.
"""

import time
from typing import Any

from django.utils import timezone

from loops import masks
from loops.conversation import tasks_of
from loops.core import urgency
from loops.core.vocabulary import State
from loops.insight.models import Change, Document
from loops.insight.search import documents
from loops.insight.stats import tallies
from loops.models import Operation, Origin, Task
from loops.models.db import writing
from loops.models.plain_sql import insert
from loops.models.tasks import EVALS, RECORDINGS

_CHANGES_AT_ONCE = 50
_REMASKED_AT_ONCE = 500
_ROUNDS_AT_ONCE = 2000
_SECONDS_AT_ONCE = 1  # The worker's other threads need the processor, and SQLite's write lock.


def note_task(task: Task, **_: Any) -> None:
    """Note that a task must be indexed again. This receives a signal."""
    if not task.is_eval:  # Each run of an eval would bury a search's hits under copies of them.
        insert([Change(task_id=task.pk)])


def note_wait(operation: Operation, **_: Any) -> None:
    """Note each change of an operation but its dispatch, since its task may go on waiting, and not end for long."""
    if operation.state != State.DISPATCHED:
        insert([Change(task_id=operation.task_id)])


def catch_up() -> None:
    """Index changes for a while. With none it costs one read. Any number of workers may run it at once."""
    until = time.monotonic() + _SECONDS_AT_ONCE
    while take_batch() and time.monotonic() < until:
        pass


def take_batch() -> int:
    """Index the tasks of the oldest changes. Returns how many it brought up to date."""
    changes = _oldest_changes()
    if not changes:
        return 0
    task_ids = set(changes.values())
    urgency.let_it_pass()
    masks.catch_up(task_ids)
    built = documents.build(task_ids)
    urgency.let_it_pass()
    counted = tallies.count(task_ids)
    others = [each for task_id, each in counted.items() if task_id not in task_ids]
    outdated = sorted({*_outdated_by(built), *tallies.outdated(others)})
    urgency.let_it_pass()
    with writing():
        # This waits for no lock, so it cannot deadlock. A task that is locked keeps its change for next time.
        locked = Task.objects.filter(pk__in=task_ids).select_for_update(no_key=True, skip_locked=True)
        erased_at = dict(locked.values_list("pk", "erased_at"))
        # Where the change is gone, another worker has stored a reading at least as new as ours.
        ours = Change.objects.filter(pk__in=changes, task_id__in=erased_at)
        due = set(ours.values_list("task_id", flat=True))
        ours.delete()
        Document.objects.filter(task_id__in=due).delete()
        Document.objects.bulk_create(built[task_id] for task_id in sorted(due) if not erased_at[task_id])
        tallies.replace([counted[task_id] for task_id in due if task_id in counted])
        Change.objects.bulk_create(Change(task_id=task_id) for task_id in outdated)
    return len(due)


def _outdated_by(built: dict[str, Document]) -> list[str]:
    """The other tasks of these conversations that were indexed under another mask. One may hold another's secret."""
    digests: dict[str, str] = {}
    hiding = Task.objects.filter(pk__in=built, origin__in=[Origin.GATE, *RECORDINGS]).exclude(sensitive="")
    for task in hiding:
        digests |= {other.pk: built[task.pk].mask_digest for other in tasks_of(task) if other.pk not in built}
    indexed = Document.objects.filter(task_id__in=digests).values_list("task_id", "mask_digest")
    return [task_id for task_id, mask_digest in indexed if mask_digest != digests[task_id]]


class Remasking:
    """Has the tasks indexed again that were stored before a name was declared, which takes its values out of search.

    Names change only with a deploy, so a process goes through the tasks once. It takes the newest first, and a few at a
    time, so that today's work never waits behind them.
    """

    def __init__(self) -> None:
        self._older_than: str | None = None
        self._is_done = False

    def take_some(self) -> None:
        if self._is_done or Change.objects.all()[_REMASKED_AT_ONCE:].exists():
            return
        behind = masks.behind().exclude(origin__in=EVALS).order_by("-pk")
        if self._older_than:
            behind = behind.filter(pk__lt=self._older_than)
        task_ids = list(behind.values_list("pk", flat=True)[:_REMASKED_AT_ONCE])
        self._is_done = not task_ids
        if task_ids:
            with writing(durable=False):
                Change.objects.bulk_create(Change(task_id=task_id) for task_id in task_ids)
            self._older_than = task_ids[-1]


def _oldest_changes() -> dict[int, str]:
    """The task's id for each change that the next batch takes. Long tasks make the batch smaller."""
    changes = {}
    rounds = 0
    # A task in motion keeps its change, since it may come to rest again without making another.
    at_rest = Change.objects.filter(task__holder="").exclude(task__due_at__lte=timezone.now())
    oldest = at_rest.order_by("pk").values_list("pk", "task_id", "task__requests")
    for change, task_id, requests in oldest[:_CHANGES_AT_ONCE]:
        changes[change] = task_id
        rounds += requests
        if rounds > _ROUNDS_AT_ONCE:
            break
    return changes
