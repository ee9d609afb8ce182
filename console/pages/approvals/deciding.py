"""The inbox's forms. A refused one comes back with the reason, and with everything that was typed."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from console.pages.approvals.inbox import InboxQuery
from console.pages.approvals.views import find, show
from console.pages.guard import page
from loops import masks
from loops.actions import access, decisions, settling
from loops.actions.errors import Conflict, Invalid, Refusal
from loops.models import Actor, Right, Verdict

_ANSWERS = {"yes": Verdict.HAPPENED, "no": Verdict.NOT_HAPPENED}


@page(Right.DECIDE, ["POST"])
def approve(request: HttpRequest, actor: Actor, operation_id: str) -> HttpResponse:
    digest, note = request.POST.get("digest", ""), _note(request, "note")
    act = partial(decisions.approve, actor, operation_id, digest, note=note, seen=request.POST.get("seen"))
    return _decide(request, actor, operation_id, act, Verdict.APPROVE, note)


@page(Right.DECIDE, ["POST"])
def withdraw(request: HttpRequest, actor: Actor, operation_id: str) -> HttpResponse:
    act = partial(decisions.withdraw, actor, operation_id, request.POST.get("digest", ""))
    return _decide(request, actor, operation_id, act, Verdict.WITHDRAW)


@page(Right.DECIDE, ["POST"])
def send_back(request: HttpRequest, actor: Actor, operation_id: str) -> HttpResponse:
    digest, message = request.POST.get("digest", ""), _note(request, "message")
    act = partial(decisions.send_back, actor, operation_id, digest, message)
    return _decide(request, actor, operation_id, act, Verdict.SEND_BACK, message)


@page(Right.DECIDE, ["POST"])
def comment(request: HttpRequest, actor: Actor, operation_id: str) -> HttpResponse:
    try:
        decisions.comment(actor, operation_id, text := _note(request, "text"))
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
    digest, reason = request.POST.get("digest", ""), _note(request, "reason")
    act = partial(decisions.reject, actor, operation_id, digest, reason)
    return _decide(request, actor, operation_id, act, Verdict.REJECT, reason)


@page(Right.DECIDE, ["POST"])
def settle(request: HttpRequest, actor: Actor, operation_id: str) -> HttpResponse:
    verdict, evidence = _ANSWERS.get(request.POST.get("happened", "")), _note(request, "evidence")

    def act() -> None:
        if verdict is None:
            raise Invalid("Say whether it happened.", fields={"happened": "Choose one."})
        settling.settle(actor, operation_id, verdict == Verdict.HAPPENED, evidence)

    return _decide(request, actor, operation_id, act, verdict, evidence)


@page(Right.DECIDE, ["POST"])
def check_again(request: HttpRequest, actor: Actor, operation_id: str) -> HttpResponse:
    """It is a button of the settling form, so it shows that form again as it was filled in."""
    settling.check(actor, operation_id)
    typed: dict[str, Any] = {"note": _note(request, "evidence"), "happened": request.POST.get("happened")}
    if any(typed.values()):
        return show(request, actor, find(actor, operation_id), note_for="settle", **typed)
    return redirect(InboxQuery.read(request.GET).url(operation_id))


def _decide(
    request: HttpRequest,
    actor: Actor,
    operation_id: str,
    act: Callable[[], object],
    verdict: str | None,
    note: str = "",
) -> HttpResponse:
    """Afterwards the same operation is shown, never the next: a second click or key finds nothing to approve."""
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
    found = find(actor, operation_id)
    typed: dict[str, Any] = {
        "note": note,
        "note_for": "settle" if verdict in (None, *_ANSWERS.values()) else verdict,
        "happened": request.POST.get("happened"),
        "errors": refusal.fields,
    }
    problem, reread = masks.mask_of(found.task).text(refusal.detail), isinstance(refusal, Conflict)
    return show(request, actor, found, status=refusal.status, problem=problem, must_reread=reread, **typed)


def _note(request: HttpRequest, name: str) -> str:
    return request.POST.get(name, "").replace("\r\n", "\n").strip()
