"""Tasks and operations as JSON, for the API and for `countersign run --json`."""

from typing import Any

from django.db.models import Q, QuerySet
from django.urls import reverse

from loops import conversation, masks
from loops.core import jsontext
from loops.core.vocabulary import State
from loops.models import Message, Operation, Round, Task
from loops.models.review import Review
from loops.models.transcript import answer_of, describe_call, load_transcript, rounds_of
from loops.runner.loop import copies

MOST_LISTED = 20  # Of an operation's repeats, and of its related operations.


@masks.showing()
def task_summaries(tasks: list[Task]) -> list[dict[str, Any]]:
    conversation_ids = conversation.ids_of(tasks)
    return [_summary(task, conversation_ids[task.pk]) for task in tasks]


def _summary(task: Task, conversation_id: str) -> dict[str, Any]:
    return {
        "id": task.id,
        "conversation": conversation_id,
        "agent": task.agent,
        "status": task.status,
        "stop_reason": task.stop_reason or None,
        "reference": task.reference or None,
        "url": task.url or None,
        "requester": task.requester.username if task.requester else None,
        "created_at": task.created_at.isoformat(),
        "used": {
            "requests": task.requests,
            "attempts": task.attempts,
            "calls": task.calls,
            "executions": task.executions,
            "tokens": task.tokens,
            "cost": None if task.cost is None else f"{task.cost:f}",
        },
    }


@masks.showing()
def task_document(task: Task) -> dict[str, Any]:
    earlier = copies.inherited(task)
    rounds = rounds_of([*earlier, *load_transcript(task)])
    said = [each for each in earlier if isinstance(each, Message) and each.role in ("user", "staff")]
    said += task.messages.filter(role__in=["user", "staff"]).select_related("author").order_by("pk")
    answer = answer_of(task, rounds)
    return task_summaries([task])[0] | {
        "answer": answer,
        "detail": task.detail or None,
        "rounds": [round_document(round_) for round_ in rounds],
        "messages": [_message(message) for message in said],
    }


@masks.showing()
def operation_document(operation: Operation) -> dict[str, Any]:
    task = operation.task
    review = Review(operation)
    quorum = review.quorum
    around = review.surroundings
    reason = operation.why
    if not reason and operation.state == State.PENDING:
        reason = operation.why_people
    needs = zip(quorum.needs, quorum.seated, strict=True) if operation.approvals_needed else ()
    return {
        "id": operation.id,
        "task": task.id,
        "tool": operation.tool,
        "arguments": operation.arguments,
        "runs_with": operation.runs_with or None,
        "digest": operation.digest,
        "seen": review.seen,
        "state": operation.state,
        "reason": reason or None,
        "summary": operation.summary,
        "changes": operation.changes_by_label,
        "amount": operation.amount or None,
        "currency": operation.currency or None,
        "service_reference": operation.service_reference or None,
        "rules": operation.rules or None,
        "context": jsontext.loads(task.context or "{}"),
        "requester": task.requester.username if task.requester else None,
        "expires_at": operation.expires_at.isoformat(),
        "approvals_needed": operation.approvals_needed,
        "approved_by": list(quorum.approvers),
        "needs": [{"groups": need.groups, "count": need.count, "approved_by": names} for need, names in needs],
        "needs_passkey": bool(operation.approvals_needed) and quorum.needs_passkey,
        "escalated": quorum.is_escalated,
        "allowance": operation.allowance or None,
        "on_behalf_of": operation.on_behalf_of or None,
        "comments": [{"by": str(comment.account), "text": comment.note} for comment in review.comments],
        "repeats": _some_ids(operation.repeats()) if around.visible_repeats else [],
        "repeats_total": around.visible_repeats,
        "hidden_repeats": around.hidden_repeats,
        "related": _some_ids(operation.related()) if around.visible_related else [],
        "related_total": around.visible_related,
        "accepted_reference": operation.accepted_reference or None,
        "overdue": operation.is_overdue,
        "settlement": jsontext.loads(operation.settlement or "null"),
        "acknowledged": operation.acknowledged_at is not None,
        "contradicted": operation.contradicted,
    }


def _some_ids(others: QuerySet[Operation]) -> list[str]:
    """Return a few of these operations' ids, since one subject may have thousands.

    Those that were sent are chosen first, so that rejected ones cannot push them out.
    """
    chosen = others.alias(unsent=Q(dispatched_at=None)).order_by("unsent", "-id")[:MOST_LISTED]
    return sorted(chosen.values_list("id", flat=True))


def _message(message: Message) -> dict[str, Any]:
    return {
        "role": message.role,
        "author": message.author.username if message.author else None,
        "on_behalf_of": message.on_behalf_of or None,
        "content": message.text,
        "attachments": [
            {
                "name": attachment.name,
                "media_type": attachment.media_type,
                "size": attachment.size,
                "url": reverse("api-1:get_picture", args=[message.task_id, message.pk, number]),
            }
            for number, attachment in enumerate(message.attached, 1)
        ],
        "after_round": message.after_round,
        "delivered": not message.waiting,
    }


@masks.showing()
def round_document(round_: Round) -> dict[str, Any]:
    return {
        "number": round_.number,
        "finish_reason": round_.finish_reason,
        "stop_reason": round_.stop_reason or None,
        "content": round_.text,
        "calls": [describe_call(proposal) for proposal in round_.proposed],
    }
