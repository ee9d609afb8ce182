"""Export and erase what tasks hold. An admin does this for every team, and always on the record."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from loops import masks
from loops.actions import access, sessions
from loops.actions.errors import Conflict, NotFound
from loops.audit import books, erasure
from loops.audit import log as audit
from loops.audit.chain import stamp
from loops.audit.compaction import compact
from loops.core.vocabulary import State, Status
from loops.evals import erasing as evals
from loops.ingest import recordings
from loops.insight import erasing as insight
from loops.models import SYSTEM, Actor, AnyActor, Message, Operation, Origin, Proposal, Right, Round, Task
from loops.models.db import writing
from loops.models.lookups import reads_as
from loops.models.transcript import load_transcript, operation_of, picture_in_base64, result_of
from loops.outbox import erasing as outbox

_AT_ONCE = 500


def find(actor: Actor, *, task_id: str = "", reference: str = "") -> list[Task]:
    """One task or all of a reference, with every fork of them."""
    access.require(actor, Right.MANAGE)
    if task_id or not reference.strip():
        ids = list(Task.objects.filter(pk=task_id if task_id.isprintable() else "").values_list("pk", flat=True))
    else:  # Spaces around it do not count. Its case does: another customer's may differ in that alone.
        alike = Task.objects.filter(reads_as("reference", reference)).values_list("pk", "reference")
        ids = [pk for pk, stored in alike if stored.strip() == reference.strip()]
        # A gate session's recording goes by the session's name, which need not be its reference.
        named = Task.objects.filter(pk__in=ids, origin=Origin.GATE).values("identity")
        ids += Task.objects.filter(recording__session__in=named).values_list("pk", flat=True)
    ids = _with_forks(ids)
    if not ids:
        raise NotFound("There is no such task." if task_id else "No task has this reference.")
    return list(Task.objects.filter(pk__in=ids).order_by("pk"))


def export(actor: Actor, tasks: Sequence[Task]) -> Iterator[dict[str, Any]]:
    access.require(actor, Right.MANAGE)
    with writing():
        for task in tasks:
            audit.record("task.export", actor, task=task.pk)
    return map(_document, tasks)


def erase(actor: AnyActor, task_ids: Sequence[str]) -> tuple[int, bool]:
    """All or none. Returns how many were erased, forks too, and whether the database's files are rid of them yet."""
    access.require(actor, Right.MANAGE)
    erased = _erase(actor, task_ids, "request")
    sessions.drop_messages()
    return erased, compact()


def erase_old() -> None:
    """Counted from midnight, so that SQLite's file is rewritten once a day and not at every run."""
    midnight = timezone.now().replace(hour=0, minute=0, second=0, microsecond=0)
    cutoff = midnight - timedelta(days=settings.RETENTION_DAYS)
    old = Q(ended_at__lt=cutoff) | Q(origin=Origin.IMPORT, created_at__lt=cutoff)
    old |= Q(status=Status.RECORDED, updated_at__lt=cutoff)
    ids = list(Task.objects.filter(old, erased_at=None).order_by("pk").values_list("pk", flat=True))
    for start in range(0, len(ids), _AT_ONCE):
        _erase_those_at_rest(ids[start : start + _AT_ONCE], cutoff)
    if ids:
        sessions.drop_messages()


def _erase_those_at_rest(task_ids: list[str], cutoff: datetime) -> None:
    try:
        _erase(SYSTEM, task_ids, "retention", cutoff)
    except Conflict:  # Halve the batch, until whatever must wait stands alone.
        if half := len(task_ids) // 2:
            _erase_those_at_rest(task_ids[:half], cutoff)
            _erase_those_at_rest(task_ids[half:], cutoff)


def _erase(actor: AnyActor, task_ids: Sequence[str], cause: str, ended_before: datetime | None = None) -> int:
    with writing():
        tasks = [task for task in _locked_with_forks(task_ids) if not task.erased_at]
        for task in tasks:
            if task.is_under_way:
                status = task.status.replace("_", " ")
                raise Conflict(f"Nothing was erased: {task} is {status}. Let it end, or have it cancelled.")
            rests_since = task.updated_at if task.is_recording else task.ended_at
            if ended_before and task.pk in task_ids and rests_since and rests_since >= ended_before:
                raise Conflict(f"{task} was continued meanwhile.")
        ids, now = [task.pk for task in tasks], timezone.now()
        _require_finished_writes(ids, is_retention=ended_before is not None)
        books.erase_sensitive_references(ids, actor)
        erasure.empty(ids)
        Task.objects.filter(pk__in=ids).update(erased_at=now, updated_at=now)
        insight.forget(ids)
        recordings.forget(ids)
        evals.forget(ids)
        outbox.forget(ids)
        for task_id in ids:
            audit.record("task.erase", actor, task=task_id, cause=cause, erased_at=now)
    return len(ids)


def _require_finished_writes(task_ids: list[str], *, is_retention: bool) -> None:
    """The reconcile hook needs an accepted write's content, and so does whoever has yet to deal with its failure."""
    writes = Operation.objects.filter(task_id__in=task_ids)
    if accepted := writes.filter(state=State.ACCEPTED).first():
        problem = f"a write of {accepted.task_id} was accepted, and has not finished. Wait, or have it settled."
        raise Conflict(f"Nothing was erased: {problem}")
    if is_retention and writes.filter(failed_late=True, acknowledged_at=None).exists():
        raise Conflict("A late failure has yet to be acknowledged.")


def _with_forks(task_ids: Sequence[str]) -> list[str]:
    """A recording that was merged into another may have had forks before that."""
    found = {*task_ids, *Task.objects.filter(recording__merged_into__in=task_ids).values_list("pk", flat=True)}
    newest = set(found)
    while newest := set(Task.objects.filter(parent__in=newest).values_list("pk", flat=True)) - found:
        found |= newest
    return sorted(found)


def _locked_with_forks(task_ids: Sequence[str]) -> list[Task]:
    """In the order of their ids, as whoever else locks several does. A fork may be made while this waits."""
    ids: list[str] = []
    tasks: list[Task] = []
    while ids != (ids := _with_forks(task_ids)):
        tasks = list(Task.objects.filter(pk__in=ids).order_by("pk").select_for_update(no_key=True))
    return tasks


@masks.showing()
def _document(task: Task) -> dict[str, Any]:
    entries = [*load_transcript(task), *task.messages.filter(waiting=True).order_by("pk")]
    return {
        "id": task.pk,
        "agent": task.agent,
        "fork_of": task.parent_id,
        "requester": task.requester and task.requester.username,
        "status": task.status,
        "created_at": stamp(task.created_at),
        "erased_at": stamp(task.erased_at),
        "reference": task.reference,
        "url": task.url,
        "detail": task.detail,
        "context": task.context,
        "given_context": task.given_context,
        "transcript": [_entry(entry) for entry in entries],
        "cases": [{"turn": c.turn, "correction": c.correction} for c in task.cases.exclude(suite=None)],
    }


def _entry(entry: Message | Round) -> dict[str, Any]:
    said = {"time": stamp(entry.created_at), "text": entry.text or ""}
    if isinstance(entry, Message):
        pictures = [
            {"name": each.name, "media_type": each.media_type, "data": picture_in_base64(entry, each)}
            for each in entry.attached
        ]
        return {"role": entry.role, **said, "attachments": pictures, "delivered": not entry.waiting}
    return {"role": "assistant", **said, "calls": [_call(proposal) for proposal in entry.proposed]}


def _call(proposal: Proposal) -> dict[str, Any]:
    result, operation = result_of(proposal), operation_of(proposal)
    return {
        "tool": proposal.tool,
        "arguments": proposal.arguments or "",
        "outcome": result and result.outcome,
        "result": result and result.text,
        "operation": operation and _operation(operation),
    }


def _operation(operation: Operation) -> dict[str, Any]:
    return {
        "id": operation.pk,
        "state": operation.state,
        "reason": operation.reason,
        "late_result": operation.late_result,
        "accepted_reference": operation.accepted_reference,
        "service_reference": operation.service_reference,
        "settlement": operation.settlement,
        "revisions": [
            {
                "summary": r.summary,
                "changes": r.changes,
                "amount": r.amount or None,
                "currency": r.currency or None,
                "arguments": r.arguments,
                "runs_with": r.runs_with,
            }
            for r in operation.revisions.all()
        ],
        "decisions": [
            {"time": stamp(d.created_at), "verdict": d.verdict, "note": d.note} for d in operation.decisions.all()
        ],
    }
