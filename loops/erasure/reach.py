"""Where the copies of a conversation are."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from django.db.models import Q

from loops import conversation
from loops.ingest.models import Recording
from loops.ingest.traces import assembling, spans
from loops.models import Task
from loops.models.lookups import reads_as


@dataclass
class Reach:
    """All that one erasure changes."""

    tasks: list[Task]  # They are emptied.
    digests: set[str]  # By which their spans are known, wherever those are.
    sharing: list[Task]  # Other conversations' recordings of the same traces. They lose only those spans.

    @property
    def task_ids(self) -> list[str]:
        return [task.pk for task in self.tasks]

    def has_spans(self) -> bool:
        return assembling.rows_naming(self.digests).exists()

    def count_waiting_spans(self) -> int:
        traces = assembling.rows_naming(self.digests).values("trace")
        return spans.count_waiting_in(traces)


def of(task_ids: Iterable[str], reference: str = "") -> Reach:
    """What erasing these tasks reaches, and with a `reference` also the spans that any sender gave that name."""
    tasks = copies_of(task_ids)
    digests = {spans.reference_key(reference)} - {""}
    digests |= {task.identity for task in tasks if task.identity and (task.is_session or task.is_recording)}
    recording_ids = [task.pk for task in tasks if task.is_recording]
    digests |= {task.conversation_key for task in tasks if task.conversation_key and not task.erased_at}
    holding = Task.objects.filter(pk__in=assembling.rows_naming(digests).values("task"))
    sharing = list(holding.exclude(pk__in=recording_ids).order_by("pk"))
    # A fork copied the whole transcript, and nothing says any more which of its rounds were whose.
    forks = copies_of(Task.objects.filter(parent__in=sharing).values_list("pk", flat=True))
    return Reach(sorted({*tasks, *forks}, key=lambda task: task.pk), digests, sharing)


def with_reference(reference: str) -> list[str]:
    """The ids of the tasks that have this reference.

    Spaces around it do not count. Its case does, since another customer's may differ in that alone.
    """
    if not reference.strip():
        return []
    alike = Task.objects.filter(reads_as("reference", reference)).values_list("pk", "reference")
    return [pk for pk, stored in alike if stored.strip() == reference.strip()]


def copies_of(task_ids: Iterable[str]) -> list[Task]:
    """These tasks' whole conversations and every fork of them, in the order of their ids."""
    found: dict[str, Task] = {}
    new_ids = set(task_ids)
    while new_ids:
        tasks = list(Task.objects.filter(pk__in=new_ids).select_related("recording"))
        found |= {task.pk: task for task in tasks}
        linked = {each.pk for task in tasks for each in conversation.tasks_of(task)}
        linked.update(Task.objects.filter(parent__in=new_ids).values_list("pk", flat=True))
        linked.update(_merged_with([task.pk for task in tasks if task.is_recording]))
        new_ids = linked - found.keys()
    return sorted(found.values(), key=lambda task: task.pk)


def _merged_with(recording_ids: list[str]) -> list[str]:
    """The recordings that these were merged with. One that was merged away may have had forks before that."""
    merges = Recording.objects.filter(Q(pk__in=recording_ids) | Q(merged_into__in=recording_ids))
    return [pk for pair in merges.values_list("pk", "merged_into") for pk in pair if pk]


def branches_of(task_ids: Collection[str]) -> list[Task]:
    """The recordings that began as one of these did and then went another way, and those that branched from them.

    Each may be a copy, as when a message was edited, or another customer who began alike. Only a person can tell.
    """
    found: set[str] = set()
    newest = set(task_ids)
    while newest:
        branched = Recording.objects.filter(diverged_from__in=newest).values_list("pk", flat=True)
        newest = set(branched).difference(found, task_ids)
        found |= newest
    return list(Task.objects.filter(pk__in=found).select_related("recording").order_by("pk"))
