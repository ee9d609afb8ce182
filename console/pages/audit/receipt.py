"""One operation from the request to the outcome, on a page to print."""

from itertools import pairwise
from typing import Any

from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from console.pages.guard import page
from loops.actions import access
from loops.audit import history, people, verify
from loops.audit.models import Entry
from loops.core.masking import Mask
from loops.models import Actor, Decision, Operation, Revision, Right, Verdict
from loops.models.transcript import result_of

_SETTLEMENTS = (Verdict.HAPPENED, Verdict.NOT_HAPPENED)
_MOST_REPEATS = 10


@page(Right.AUDIT)
def receipt(request: HttpRequest, actor: Actor, operation_id: str) -> HttpResponse:
    operation = access.find_operation(actor, operation_id)
    task, proposal = operation.task, operation.proposal
    # All that came while the write could still be stopped, whether the model had it or not.
    until = operation.dispatched_at or operation.ended_at or timezone.now()
    written = task.messages.filter(Q(waiting=False, after_round__lt=proposal.round.number) | Q(created_at__lte=until))
    asked = list(written.select_related("author").order_by("pk"))
    revisions = list(operation.revisions.select_related("editor"))
    decisions = list(operation.decisions.select_related("account"))
    result, mask = result_of(proposal), task.current_mask()
    issuers = people.issuers() if operation.by_token else {}
    decided = [_decision(decision, mask, issuers) for decision in decisions]
    shown = {
        "operation": operation,
        "task": task,
        "flags": [(flag, history.FLAGS[flag]) for flag in history.flags_of(operation)],
        **{name: mask.text(getattr(operation, name)) for name in ("summary", "reason")},
        "reference": mask.text(task.reference),
        "context": mask.json(task.context),
        "asked": [(message, mask.text(message.text)) for message in asked],
        "proposed": mask.json(proposal.arguments or ""),
        "versions": [
            _version(revision, mask, decided) | {"before": before.arguments}
            for before, revision in pairwise(revisions[:1] + revisions)
        ],
        "mask": mask,
        "settlements": [d for d in decided if d["row"].verdict in _SETTLEMENTS],
        "told": mask.json(result.text) if result else "",
        "late_result": mask.json(operation.late_result),
        "repeats": _repeats(operation),
        "entries": Entry.objects.filter(task=task.pk, operation=operation.pk).order_by("number"),
        "problems": verify.problems_of(task.pk),
        "now": timezone.now(),
    }
    return render(request, "audit/receipt.html", shown)


def _version(revision: Revision, mask: Mask, decided: list[dict[str, Any]]) -> dict[str, Any]:
    on_this = [d for d in decided if d["row"].revision == revision.revision and d["row"].verdict not in _SETTLEMENTS]
    return {
        "row": revision,
        "summary": mask.text(revision.summary),
        "reason": mask.text(revision.reason),
        "changes": mask.value(revision.changes_by_label),
        "arguments": mask.json(revision.arguments),
        "decisions": on_this,
        "by_policy": any(d["row"].verdict == Verdict.POLICY for d in on_this),
    }


def _decision(decision: Decision, mask: Mask, issuers: dict[str, Entry]) -> dict[str, Any]:
    return {"row": decision, "note": mask.text(decision.note), "issue": issuers.get(decision.credential)}


def _repeats(operation: Operation) -> list[Operation]:
    return list(operation.repeats().reverse().only("state", "created_at")[:_MOST_REPEATS])
