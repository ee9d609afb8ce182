"""Export and erase what tasks hold. An admin does this for every team, and always on the record."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.db.models import QuerySet
from django.utils import timezone

from loops import masks
from loops.actions import access, sign_ins
from loops.actions.errors import Conflict, NotFound
from loops.audit import log as audit
from loops.audit.chain import stamp
from loops.erasure import files, obstacles, reach, rows
from loops.erasure.pacing import Pace
from loops.ingest.models import Spans
from loops.models import SYSTEM, Actor, AnyActor, Message, Operation, Origin, Proposal, Right, Round, Task
from loops.models.db import writing
from loops.models.transcript import load_transcript, operation_of, picture_in_base64, result_of

_LEAST_ROUNDS = 120  # The smallest batch of an erasure. A task counts as one round more than it has.


@dataclass
class Plan:
    """What an erasure would do, for an admin to read first."""

    tasks: list[Task]
    sharing: list[Task]  # Other conversations' recordings, which lose only their part of a shared trace.
    waiting_spans: int
    branches: list[Task]  # They stay, unless they are asked for too.
    obstacle: str | None
    has_own_tasks: bool  # If not, `tasks` are only forks of those in `sharing`, and there is nothing to export.


def find(actor: Actor, *, task_id: str = "", reference: str = "") -> list[Task]:
    """Find one task or all of a reference, with their whole conversations and every fork of them."""
    access.require(actor, Right.MANAGE)
    tasks = reach.copies_of(_ids_of(task_id, reference))
    if not tasks:
        raise _not_found(task_id)
    return tasks


def plan_erasure(actor: Actor, *, task_id: str = "", reference: str = "") -> Plan:
    """Work out what an erasure would do. A reference may have no task of its own, and yet have spans to erase."""
    access.require(actor, Right.MANAGE)
    ids = _ids_of(task_id, reference)
    found = reach.of(ids, "" if task_id else reference)
    if not (found.tasks or found.has_spans()):
        raise _not_found(task_id)
    branches = reach.branches_of(found.task_ids)
    obstacle = obstacles.to_erasure(found)
    return Plan(found.tasks, found.sharing, found.count_waiting_spans(), branches, obstacle, has_own_tasks=bool(ids))


def _ids_of(task_id: str, reference: str) -> list[str]:
    if task_id:
        return [task_id] if task_id.isprintable() else []
    return reach.with_reference(reference)


def _not_found(task_id: str) -> NotFound:
    return NotFound("There is no such task." if task_id else "No task has this reference.")


def export(actor: Actor, tasks: Sequence[Task]) -> Iterator[dict[str, Any]]:
    access.require(actor, Right.MANAGE)
    with writing():
        for task in tasks:
            audit.record("task.export", actor, task=task.pk)
    return map(_document, tasks)


def erase(actor: AnyActor, task_ids: Sequence[str], reference: str = "") -> tuple[int, str | None]:
    """Erase these tasks with all their copies, and the spans that name `reference`. If one must wait, none is erased.

    Returns how many tasks were erased, and what the database's files still hold, if anything.
    """
    access.require(actor, Right.MANAGE)
    found = reach.of(task_ids, reference)
    if obstacle := obstacles.to_erasure(found):
        raise Conflict(f"Nothing was erased. {obstacle}")
    erased = 0
    pace = Pace(_LEAST_ROUNDS)
    try:
        for batch in _batches(Task.objects.filter(pk__in=found.task_ids), pace):
            with pace.batch(durable=True):
                erased += _erase_on_request(actor, rows.lock(batch), erased)
        if reference:
            with pace.batch(durable=True):
                # Spans that were waiting may have become a task meanwhile.
                traced = Task.objects.filter(pk__in=reach.with_reference(reference), origin=Origin.TRACES)
                erased += _erase_on_request(actor, rows.lock(traced.values_list("pk", flat=True), reference), erased)
    finally:
        sign_ins.drop_messages()
    files.clear_soon()
    return erased, files.what_stays()


def _erase_on_request(actor: AnyActor, found: reach.Reach, erased_so_far: int) -> int:
    if obstacle := obstacles.to_erasure(found):
        progress = f"A task went on, so the erasure stopped after {erased_so_far:,}."
        raise Conflict(f"{progress if erased_so_far else 'Nothing was erased.'} {obstacle}")
    return rows.erase(found, actor, "request")


def erase_old() -> None:
    """Erase what is older than the retention period.

    That is counted from midnight, so that SQLite's files need clearing once a day and not at every run.
    """
    midnight = timezone.now().replace(hour=0, minute=0, second=0, microsecond=0)
    cutoff = midnight - timedelta(days=settings.RETENTION_DAYS)
    erased = 0
    pace = Pace(_LEAST_ROUNDS)
    for batch in _batches(Task.objects.filter(obstacles.at_rest_since(cutoff)), pace):
        due = _due_among(batch, cutoff)
        if not due:
            continue
        with pace.batch():
            found = rows.lock(due)
            # If one of them went on just now, the rest wait for the next run.
            if not obstacles.holds_up_retention(found, cutoff):
                # Other conversations' parts of these tasks' traces are as old, and go too.
                found.digests.update(Spans.objects.filter(task__in=found.task_ids).values_list("trace", flat=True))
                erased += rows.erase(found, SYSTEM, "retention")
    if erased:
        sign_ins.drop_messages()


def _due_among(task_ids: list[str], cutoff: datetime) -> list[str]:
    """Halve the batch until whatever must wait stands alone. This only reads, so it holds up no write."""
    if not obstacles.holds_up_retention(reach.of(task_ids), cutoff):
        return task_ids
    if len(task_ids) <= 1:
        return []
    half = len(task_ids) // 2
    return _due_among(task_ids[:half], cutoff) + _due_among(task_ids[half:], cutoff)


def _batches(tasks: QuerySet[Task], pace: Pace) -> Iterable[list[str]]:
    """Yield the ids in batches, the newest first.

    A task takes its forks with it, and they are newer. So in this order few are left for a task that has thousands.
    """
    left = deque(tasks.filter(erased_at=None).order_by("-pk").values_list("pk", "requests"))
    while left:
        batch, rounds = [], 0
        while left and rounds < pace.size:
            task_id, requests = left.popleft()
            batch.append(task_id)
            rounds += requests + 1
        yield batch


@masks.showing()
def _document(task: Task) -> dict[str, Any]:
    entries = [*load_transcript(task), *task.messages.filter(waiting=True).order_by("pk")]
    return {
        "id": task.pk,
        "agent": task.agent,
        "fork_of": task.parent_id,
        "requester": task.requester.username if task.requester else None,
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
    result = result_of(proposal)
    operation = operation_of(proposal)
    return {
        "tool": proposal.tool,
        "arguments": proposal.arguments or "",
        "outcome": result.outcome if result else None,
        "result": result.text if result else None,
        "operation": _operation(operation) if operation else None,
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
