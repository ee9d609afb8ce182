"""Which tasks make up one conversation.

A conversation is a live task, or else a gate session together with the recordings of the same account, agent and name.
Approval, masking, erasure, evals and the pages all ask here, so that they cannot disagree about where one ends.
"""

from loops.models import Task


def tasks_of(task: Task) -> list[Task]:
    """The conversation's tasks, with `task` itself among them. Its session comes first, if it has one.

    They may belong to different teams, so check who is looking before showing one beside another.
    """
    identity = _session_identity(task)
    if not identity:
        return [task]
    # A union lets each half use its own index, where an OR across the join would read every task.
    session = Task.objects.filter(identity=identity)
    recordings = Task.objects.filter(recording__session=identity)
    others = [each for each in session.union(recordings, all=True) if each.pk != task.pk]
    return sorted([task, *others], key=lambda each: (not each.is_session, each.origin, each.pk))


def _session_identity(task: Task) -> str:
    """The `identity` that the conversation's gate session has, or would have. It is empty for any other task."""
    if task.is_session:
        return task.identity or ""
    if task.is_recording and hasattr(task, "recording"):
        return task.recording.session
    return ""
