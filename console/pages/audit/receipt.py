"""One operation from the request to the outcome, on a page to print."""

from collections import defaultdict
from itertools import pairwise
from typing import Any

from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.template.loader import render_to_string
from django.utils import timezone

from console.pages.audit import downloads, forms, policy_wording
from console.pages.guard import page
from loops import masks
from loops.actions import access, auditing
from loops.audit import history, people, verify
from loops.audit.models import Entry
from loops.models import Actor, Decision, Operation, Revision, Right, Verdict
from loops.models.transcript import result_of

Shown = dict[str, Any]
_STAGES: dict[str, str] = {Verdict.HAPPENED: "in doubt", Verdict.NOT_HAPPENED: "in doubt", Verdict.ACKNOWLEDGE: "after"}
_MOST_REPEATS = 10


@page(Right.AUDIT)
def receipt(request: HttpRequest, actor: Actor, operation_id: str) -> HttpResponse:
    return render(request, "audit/receipt.html", _receipt_of(access.find_operation(actor, operation_id)))


@page(Right.AUDIT)
def sample(request: HttpRequest, actor: Actor) -> HttpResponse:
    """All of a sample's receipts, each of which prints on a page of its own."""
    form = forms.OperationFilters(request.GET)
    filters = downloads.valid(form)
    if not filters["sample"]:
        return redirect("audit")
    found = auditing.find_operations(actor, **filters, exceptions=bool(request.GET.get("exceptions")))
    receipts = [
        render_to_string("audit/receipt_body.html", _receipt_of(operation) | {"in_sample": True}, request)
        for operation in history.newest(found.selection.operations, filters["sample"])
    ]
    return render(request, "audit/sample.html", {"form": form, "receipts": receipts, "population": found.population})


def _receipt_of(operation: Operation) -> Shown:
    task, proposal = operation.task, operation.proposal
    # The receipt shows each message that came while the write could still be stopped, even if the model never had it.
    until = operation.dispatched_at or operation.ended_at or timezone.now()
    written = task.messages.filter(Q(waiting=False, after_round__lt=proposal.round.number) | Q(created_at__lte=until))
    asked = list(written.select_related("author").order_by("pk"))
    result = result_of(proposal)
    entries = list(Entry.objects.filter(task=task.pk, operation=operation.pk).order_by("number"))
    decided = _decisions_by_stage(operation)
    with masks.as_stored():
        problems = verify.problems_of(task.pk)
    return {
        "operation": operation,
        "task": task,
        "flags": [(flag, history.FLAGS[flag]) for flag in history.flags_of(operation)],
        "summary": operation.summary,
        "reason": operation.reason,
        "accepted_reference": operation.accepted_reference,
        "late_result": operation.late_result,
        "settlement": operation.settlement,
        "reference": task.reference,
        "context": task.context,
        "asked": [(message, message.text) for message in asked],
        "proposed": proposal.arguments or "",
        "versions": _versions(operation, decided["before"], entries),
        "while_in_doubt": decided["in doubt"],
        "afterwards": decided["after"],
        "told": result.text if result else "",
        "is_fetched": task.is_session and proposal.gate.collected,
        # Each request holds the results so far, and only a reply proves that one reached the model.
        "was_told": not task.is_session and task.requests > proposal.round.number,
        "repeats": _repeats(operation),
        "entries": entries,
        "change_of_rules": _change_of_rules(operation, entries),
        "problems": problems,
        "now": timezone.now(),
    }


def _change_of_rules(operation: Operation, entries: list[Entry]) -> Entry | None:
    """The entry that brought in the rules which last judged it. The same rules may have come in more than once."""
    if not operation.rules:
        return None
    changes = Entry.objects.filter(kind="rules.change", facts__contains=operation.rules)
    numbered = sorted(changes, key=lambda change: change.number)
    earlier = [change for change in numbered if entries and change.number < entries[-1].number]
    if earlier:
        return earlier[-1]
    return numbered[0] if numbered else None


def _decisions_by_stage(operation: Operation) -> dict[str, list[Shown]]:
    issuers = people.issuers() if operation.decisions.filter(credential__startswith="token").exists() else {}
    stages: dict[str, list[Shown]] = defaultdict(list)
    for decision in operation.decisions.select_related("account"):
        shown = {"row": decision, "note": decision.note, "issue": issuers.get(decision.credential)}
        if isinstance(decision.signature, dict):  # The receipt must open even if the row was tampered with.
            origin = people.origin_of_passkey(str(decision.account), str(decision.signature.get("passkey")))
            shown["passkey_added"], shown["password_set"] = origin
        stages[_stage_of(decision, operation)].append(shown)
    return stages


def _stage_of(decision: Decision, operation: Operation) -> str:
    if decision.verdict != Verdict.COMMENT:
        return _STAGES.get(decision.verdict, "before")
    if operation.ended_at and decision.created_at > operation.ended_at:
        return "after"
    return "in doubt" if operation.dispatched_at and decision.created_at > operation.dispatched_at else "before"


def _versions(operation: Operation, decided: list[Shown], entries: list[Entry]) -> list[Shown]:
    revisions = list(operation.revisions.select_related("editor"))
    versions = []
    for before, revision in pairwise(revisions[:1] + revisions):
        own = [each for each in decided if each["row"].revision == revision.revision]
        verdicts = {each["row"].verdict for each in own}
        versions.append(
            {
                "row": revision,
                "summary": revision.summary,
                "reason": revision.reason,
                "why_people": revision.why_people,
                "arguments": revision.arguments,
                "runs_with": revision.runs_with,
                "before": before,
                "changes": revision.changes_by_label,
                "needed": policy_wording.needed(revision),
                "spend": policy_wording.spend(revision),
                "events": _with_escalations(own, revision, entries),
                "by_policy": Verdict.POLICY in verdicts,
                "was_seen": bool(verdicts),
            }
        )
    return versions


def _with_escalations(decided: list[Shown], revision: Revision, entries: list[Entry]) -> list[Shown]:
    """Return a version's decisions and escalations, in the log's order. Only the log knows when a request escalated."""
    unlogged = {str(each["row"].pk): each for each in decided}
    events = []
    for entry in entries:
        if entry.kind == "decision":
            decision_id = str(entry.said.get("decision"))
            if decision_id in unlogged:
                events.append(unlogged.pop(decision_id))
        elif entry.kind == "operation.escalate" and entry.said.get("revision") == revision.revision:
            names = entry.said.get("escalated")
            to = policy_wording.escalated_to(list(map(str, names)) if isinstance(names, list) else [])
            events.append({"at": entry.moment, "escalated_to": to})
    return [*events, *unlogged.values()]


def _repeats(operation: Operation) -> dict[str, list[Operation]]:
    """Return the like operations that are nearest in time, by heading. Only an earlier one makes this a repeat."""
    alike = operation.repeats().only("state", "created_at")
    return {
        "Repeats": list(alike.filter(proposal_id__lt=operation.proposal_id).reverse()[:_MOST_REPEATS]),
        "Later repeated by": list(alike.filter(proposal_id__gt=operation.proposal_id)[:_MOST_REPEATS]),
    }
