"""Which columns hold a task's content. Erasure empties them, and verification sees that they stay empty."""

from collections.abc import Iterator, Sequence
from typing import Any

from django.db.models import Q, QuerySet

from loops.models import (
    Attempt,
    Decision,
    Message,
    Operation,
    Origin,
    Picture,
    Proposal,
    ResultPicture,
    Revision,
    Round,
    Task,
    ToolResult,
    erased_writes,
)

_TERMS = ("arguments", "summary", "changes", "reason", "runs_with", "spend", "why_people")
# Each row has a model, the lookup that leads from it to its task, and the columns that hold content. An unsalted digest
# of content counts as content, since a guess can be tested against it.
CONTENT: tuple[tuple[Any, str, tuple[str, ...]], ...] = (
    (Task, "pk", ("title", "reference", "url", "context", "sensitive", "detail", "trace", "draft")),
    (Task, "pk", ("salt", "given_context", "request_digest")),
    (Message, "task_id", ("text", "attachments", "request_digest")),
    (Round, "task_id", ("text", "reasoning", "message", "reasoning_scope", "provider_calls", "detail")),
    (Attempt, "task_id", ("error", "request_id")),
    (Proposal, "task_id", ("call_id", "arguments")),
    (ToolResult, "proposal__task_id", ("text", "trace")),
    (Operation, "task_id", (*_TERMS, "late_result", "trace", "subject_key", "repeat_key", "logged_keys")),
    (Operation, "task_id", ("accepted_reference", "settlement", "proposed_key")),
    (Revision, "operation__task_id", _TERMS),
    (Decision, "operation__task_id", ("note", "warnings")),
)


def empty(task_ids: Sequence[str]) -> None:
    erased_writes.remember(task_ids)
    for rows, _, blank in _holders(task_ids):
        rows.update(**blank)
    Picture.objects.filter(task_id__in=task_ids).delete()
    _result_pictures(task_ids).delete()


def leftovers(task_ids: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each of these tasks that still holds content, with the kind of row that holds it."""
    for rows, to_task, blank in _holders(task_ids):
        for task_id in rows.exclude(Q(**blank)).values_list(to_task, flat=True).order_by().distinct():
            yield task_id, rows.model._meta.verbose_name
    for task_id in _result_pictures(task_ids).values_list("proposal__task_id", flat=True).order_by().distinct():
        yield task_id, "result picture"


def _result_pictures(task_ids: Sequence[str]) -> QuerySet[ResultPicture]:
    return ResultPicture.objects.filter(proposal__task_id__in=task_ids)


def _holders(task_ids: Sequence[str]) -> Iterator[tuple[QuerySet, str, dict[str, str | None]]]:
    """Yield each set of rows that can hold content, the lookup of their task, and their values when empty."""
    for model, to_task, columns in CONTENT:
        yield model.objects.filter(**{f"{to_task}__in": task_ids}), to_task, dict.fromkeys(columns, "")
    # A tool's name that the agent does not have is content, because the model may have written anything there.
    yield Proposal.objects.filter(task_id__in=task_ids, kind=""), "task_id", {"tool": ""}
    # In a fork, a result's code may have been typed in.
    results = ToolResult.objects.filter(proposal__task_id__in=task_ids)
    yield results.exclude(source=""), "proposal__task_id", {"code": ""}
    # An import's identity is a digest of its file, and a session's of its name. A live task's stays, so that a
    # repeated request starts nothing.
    yield Task.objects.filter(pk__in=task_ids, origin__in=[Origin.IMPORT, Origin.GATE]), "pk", {"identity": None}
