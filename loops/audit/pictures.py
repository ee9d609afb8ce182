"""Check the stored pictures against their messages' lists, which the transcript's digest covers."""

from collections.abc import Iterator, Sequence

from loops.models import Message, Picture
from loops.models.pictures import digest_of, from_list


def problems(task_ids: Sequence[str]) -> Iterator[str]:
    """Yield what is wrong with these tasks' pictures. The ids must be consecutive in the database's order."""
    span = {"task__pk__range": (task_ids[0], task_ids[-1])}
    missing = set()
    for task_id, text in Message.objects.filter(**span).exclude(attachments="").values_list("task_id", "attachments"):
        try:
            missing |= {(task_id, str(attachment.digest)) for attachment in from_list(text)}
        except (ValueError, TypeError, ArithmeticError, RecursionError):
            yield f"A message of task {task_id} has a list of pictures that cannot be read."
    for pk, task_id, digest in Picture.objects.filter(**span).values_list("pk", "task_id", "digest"):
        data = Picture.objects.filter(pk=pk).values_list("data", flat=True).first()  # One in memory at a time.
        if (task_id, digest) not in missing:
            yield f"Task {task_id} holds a picture that none of its messages lists."
        elif not isinstance(data, bytes | memoryview) or digest_of(bytes(data)) != digest:
            yield f"A picture of task {task_id} differs from the one that was attached."
        missing.discard((task_id, digest))
    for task_id, _ in sorted(missing):
        yield f"A picture of task {task_id} is missing."
