"""The views to which the inbox's forms are posted: approve, reject, send back, settle and the rest.

Each reads its form and calls an action, which enforces the rules. A refused form comes back with the reason, and with
everything that was typed. The task page also approves and rejects, through `approve_as_posted` and `reject_as_posted`.
"""

from collections.abc import Callable
from functools import partial

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from console.pages.approvals.inbox import InboxQuery
from console.pages.approvals.views import find, show
from console.pages.guard import page
from console.pages.posted import as_typed
from console.pages.sign_in.passkey import options_for_browser
from loops import masks
from loops.actions import access, decisions, settling
from loops.actions.errors import Conflict, Invalid, Refusal
from loops.models import Actor, Right, Verdict

_ANSWERS = {"yes": Verdict.HAPPENED, "no": Verdict.NOT_HAPPENED}


def approve_as_posted(request: HttpRequest, actor: Actor, operation_id: str, note: str = "") -> None:
    """Approve the version that the form showed. `digest` stands for its terms, and `seen` for its warnings."""
    seen, signed = request.POST.get("seen"), request.POST.get("passkey", "")
    decisions.approve(actor, operation_id, _digest(request), note=note, seen=seen, signed=signed)


def reject_as_posted(request: HttpRequest, actor: Actor, operation_id: str, reason: str) -> None:
    """Reject the version that the form showed."""
    decisions.reject(actor, operation_id, _digest(request), reason)


@page(Right.DECIDE, ["POST"])
def approve(request: HttpRequest, actor: Actor, operation_id: str) -> HttpResponse:
    note = _note(request, "note")
    act = partial(approve_as_posted, request, actor, operation_id, note)
    return _decide(request, actor, operation_id, act, Verdict.APPROVE, note)


@page(Right.DECIDE, ["POST"])
def challenge(request: HttpRequest, actor: Actor, operation_id: str) -> HttpResponse:
    """Give the browser what the approver's passkey must sign."""
    decisions.find_decidable(actor, operation_id)  # A refusal of access must reach the guard, which logs it.
    return options_for_browser(partial(decisions.ask_for_signature, actor, operation_id, _digest(request)))


@page(Right.DECIDE, ["POST"])
def withdraw(request: HttpRequest, actor: Actor, operation_id: str) -> HttpResponse:
    act = partial(decisions.withdraw, actor, operation_id, _digest(request))
    return _decide(request, actor, operation_id, act, Verdict.WITHDRAW)


@page(Right.DECIDE, ["POST"])
def send_back(request: HttpRequest, actor: Actor, operation_id: str) -> HttpResponse:
    message = _note(request, "message")
    act = partial(decisions.send_back, actor, operation_id, _digest(request), message)
    return _decide(request, actor, operation_id, act, Verdict.SEND_BACK, message)


@page(Right.DECIDE, ["POST"])
def comment(request: HttpRequest, actor: Actor, operation_id: str) -> HttpResponse:
    text = _note(request, "text")
    try:
        decisions.comment(actor, operation_id, text)
    except (Conflict, Invalid) as refusal:
        return _refused(request, actor, operation_id, refusal, Verdict.COMMENT, text)
    return redirect(f"{InboxQuery.read(request.GET).url(operation_id)}#comments")


@page(Right.DECIDE, ["POST"])
def acknowledge(request: HttpRequest, actor: Actor, operation_id: str) -> HttpResponse:
    note = _note(request, "note")
    act = partial(settling.acknowledge, actor, operation_id, note)
    return _decide(request, actor, operation_id, act, Verdict.ACKNOWLEDGE, note)


@page(Right.DECIDE, ["POST"])
def reject(request: HttpRequest, actor: Actor, operation_id: str) -> HttpResponse:
    reason = _note(request, "reason")
    act = partial(reject_as_posted, request, actor, operation_id, reason)
    return _decide(request, actor, operation_id, act, Verdict.REJECT, reason)


@page(Right.DECIDE, ["POST"])
def settle(request: HttpRequest, actor: Actor, operation_id: str) -> HttpResponse:
    verdict = _ANSWERS.get(request.POST.get("happened", ""))
    evidence = _note(request, "evidence")

    def act() -> None:
        if verdict is None:
            raise Invalid("Say whether it happened.", fields={"happened": "Choose one."})
        settling.settle(actor, operation_id, verdict == Verdict.HAPPENED, evidence)

    return _decide(request, actor, operation_id, act, verdict, evidence)


@page(Right.DECIDE, ["POST"])
def check_again(request: HttpRequest, actor: Actor, operation_id: str) -> HttpResponse:
    """Have the reconcile hook run now. This is a button of the settling form, so what was typed there is kept."""
    settling.check(actor, operation_id)
    evidence = _note(request, "evidence")
    happened = request.POST.get("happened")
    if evidence or happened:
        return show(request, actor, find(actor, operation_id), note_for="settle", note=evidence, happened=happened)
    return redirect(InboxQuery.read(request.GET).url(operation_id))


def _decide(
    request: HttpRequest,
    actor: Actor,
    operation_id: str,
    act: Callable[[], object],
    verdict: str | None,
    note: str = "",
) -> HttpResponse:
    """Carry out a decision, and then show the same operation again.

    It never moves on to the next operation, so that a second click or key press finds nothing to approve. A refusal is
    not shown if this person has already made the very same decision, since the form was then only sent twice.
    """
    try:
        act()
    except (Conflict, Invalid) as refusal:
        mine = access.find_operation(actor, operation_id).decisions.filter(account=actor.account)
        sent_twice = (request.POST.get("digest"), verdict, note) in mine.values_list("digest", "verdict", "note")
        if not sent_twice:
            return _refused(request, actor, operation_id, refusal, verdict, note)
    return redirect(f"{InboxQuery.read(request.GET).url(operation_id)}&decided=1")


def _refused(
    request: HttpRequest, actor: Actor, operation_id: str, refusal: Refusal, verdict: str | None, note: str
) -> HttpResponse:
    """Show the operation again, with the reason for the refusal and with what was typed."""
    found = find(actor, operation_id)
    is_settling = verdict is None or verdict in _ANSWERS.values()
    return show(
        request,
        actor,
        found,
        status=refusal.status,
        problem=masks.mask_of(found.task).text(refusal.detail),
        must_reread=isinstance(refusal, Conflict),
        note=note,
        note_for="settle" if is_settling else verdict,
        happened=request.POST.get("happened"),
        errors=refusal.fields,
    )


def _digest(request: HttpRequest) -> str:
    return request.POST.get("digest", "")


def _note(request: HttpRequest, name: str) -> str:
    return as_typed(request.POST.get(name, "")).strip()
