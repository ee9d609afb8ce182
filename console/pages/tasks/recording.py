"""The recordings that a recording branched from or into."""

from dataclasses import dataclass

from loops.ingest.models import Recording
from loops.models import Task

_MOST_BRANCHES = 10


@dataclass
class RelatedTasks:
    diverged_from: str | None
    merged_into: str | None
    branches: list[str]


def related_tasks(task: Task) -> RelatedTasks | None:
    if not (task.is_recording and hasattr(task, "recording")):
        return None
    branches = Recording.objects.filter(diverged_from=task).order_by("pk").values_list("pk", flat=True)
    return RelatedTasks(
        diverged_from=task.recording.diverged_from_id,
        merged_into=task.recording.merged_into_id,
        branches=list(branches[:_MOST_BRANCHES]),
    )
