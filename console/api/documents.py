"""Tasks and operations as JSON, for the API and for `countersign run --json`."""

from typing import Any

from loops.core import jsontext
from loops.core.masking import Mask
from loops.models import Operation, Proposal, Round, Task
from loops.models.transcript import answer_of, describe_call, load_transcript, rounds_of


def task_summary(task: Task) -> dict[str, Any]:
    return {
        "id": task.id,
        "agent": task.agent,
        "status": task.status,
        "stop_reason": task.stop_reason or None,
        "reference": task.mask.text(task.reference) or None,
        "url": task.mask.text(task.url) or None,
        "requester": task.requester.username if task.requester else None,
        "created_at": task.created_at.isoformat(),
        "used": {name: getattr(task, name) for name in ("requests", "attempts", "calls", "executions", "tokens")},
    }


def task_document(task: Task, mask: Mask | None = None) -> dict[str, Any]:
    rounds = rounds_of(load_transcript(task))
    mask = task.current_mask() if mask is None else mask
    answer = answer_of(task, rounds)
    return task_summary(task) | {
        "answer": answer and mask.text(answer),
        "detail": mask.text(task.detail) or None,
        "rounds": [_round(round_, mask) for round_ in rounds],
    }


def operation_document(operation: Operation, mask: Mask | None = None) -> dict[str, Any]:
    task = operation.task
    mask = task.mask if mask is None else mask
    return {
        "id": operation.id,
        "task": task.id,
        "tool": operation.tool,
        "arguments": mask.json(operation.arguments),
        "digest": operation.digest,
        "state": operation.state,
        "reason": mask.text(operation.why) or None,
        "summary": mask.text(operation.summary),
        "changes": mask.value(operation.changes_by_label),
        "context": mask.value(jsontext.loads(task.context or "{}")),
        "requester": task.requester.username if task.requester else None,
        "expires_at": operation.expires_at.isoformat(),
        "approvals_needed": operation.approvals_needed,
        "approved_by": [str(decision.account) for decision in operation.approvals()],
        "repeats": list(operation.repeats().values_list("id", flat=True)),
        "contradicted": operation.contradicted,
    }


def _round(round_: Round, mask: Mask) -> dict[str, Any]:
    return {
        "number": round_.number,
        "finish_reason": round_.finish_reason,
        "content": round_.text and mask.text(round_.text),
        "calls": [_call(proposal, mask) for proposal in round_.proposed],
    }


def _call(proposal: Proposal, mask: Mask) -> dict[str, Any]:
    call = describe_call(proposal)
    if mask:
        call |= {"arguments": call["arguments"] and mask.json(call["arguments"]), "result": mask.value(call["result"])}
    return call
