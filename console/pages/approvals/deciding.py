"""The inbox's forms. A refused one comes back with the reason, and with everything that was typed."""

from collections.abc import Callable
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from console.pages.approvals.inbox import InboxQuery
from console.pages.approvals.operation_view import OperationView
from console.pages.approvals.views import find, show
from console.pages.guard import page
from loops.actions import access, decisions
from loops.actions.errors import Conflict, Invalid, Refusal
from loops.models import Actor, Right, Verdict

_ANSWERS = {"yes": Verdict.HAPPENED, "no": Verdict.NOT_HAPPENED}


@page(Right.DECIDE, ["POST"])
def approve(request: HttpRequest, actor: Actor, operation_id: str) -> HttpResponse:
    digest = request.POST.get("digest", "")

    def act() -> None:
        # The digest covers the request. The stamp covers the warnings that stood beside it.
        now = OperationView(find(actor, operation_id), actor.account)
        if now.may_approve and digest == now.operation.digest and request.POST.get("stamp", now.stamp) != now.stamp:
            raise Conflict(f"{now.change_since(digest)} Read it again.")
        decisions.approve(actor, operation_id, digest)

    return _decide(request, actor, operation_id, act, Verdict.APPROVE)


@page(Right.DECIDE, ["POST"])
def reject(request: HttpRequest, actor: Actor, operation_id: str) -> HttpResponse:
    digest, reason = request.POST.get("digest", ""), _note(request, "reason")

    def act() -> None:
        decisions.reject(actor, operation_id, digest, reason)

    return _decide(request, actor, operation_id, act, Verdict.REJECT, reason)


@page(Right.DECIDE, ["POST"])
def settle(request: HttpRequest, actor: Actor, operation_id: str) -> HttpResponse:
    verdict, evidence = _ANSWERS.get(request.POST.get("happened", "")), _note(request, "evidence")

    def act() -> None:
        if verdict is None:
            raise Invalid("Say whether it happened.", fields={"happened": "Choose one."})
        decisions.settle(actor, operation_id, verdict == Verdict.HAPPENED, evidence)

    return _decide(request, actor, operation_id, act, verdict, evidence)


@page(Right.DECIDE, ["POST"])
def check_again(request: HttpRequest, actor: Actor, operation_id: str) -> HttpResponse:
    """It is a button of the settling form, so it shows that form again as it was filled in."""
    try:
        decisions.check_again(actor, operation_id)
    except Conflict as refusal:
        return _refused(request, actor, operation_id, refusal, note=_note(request, "evidence"))
    typed: dict[str, Any] = {"note": _note(request, "evidence"), "happened": request.POST.get("happened")}
    if any(typed.values()):
        return show(request, actor, find(actor, operation_id), **typed)
    return redirect(InboxQuery.read(request.GET).url(operation_id))


def _decide(
    request: HttpRequest, actor: Actor, operation_id: str, act: Callable[[], None], verdict: str | None, note: str = ""
) -> HttpResponse:
    """Afterwards the same operation is shown, never the next: a second click or key finds nothing to approve."""
    try:
        act()
    except (Conflict, Invalid) as refusal:
        mine = access.find_operation(actor, operation_id).decisions.filter(account=actor.account)
        sent_twice = (request.POST.get("digest"), verdict, note) in mine.values_list("digest", "verdict", "note")
        if not sent_twice:
            return _refused(request, actor, operation_id, refusal, note=note)
    return redirect(f"{InboxQuery.read(request.GET).url(operation_id)}&decided=1")


def _refused(request: HttpRequest, actor: Actor, operation_id: str, refusal: Refusal, **typed: Any) -> HttpResponse:
    found = find(actor, operation_id)
    typed |= {"happened": request.POST.get("happened"), "errors": refusal.fields}
    problem, reread = found.task.mask.text(refusal.detail), isinstance(refusal, Conflict)
    return show(request, actor, found, status=refusal.status, problem=problem, must_reread=reread, **typed)


def _note(request: HttpRequest, name: str) -> str:
    return request.POST.get(name, "").replace("\r\n", "\n").strip()
