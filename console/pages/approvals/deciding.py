"""The inbox's forms. A refused one comes back with the reason, and with everything that was typed."""

from collections.abc import Callable
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from console.pages.approvals.editing import EditForm
from console.pages.approvals.inbox import InboxQuery
from console.pages.approvals.operation_view import OperationView
from console.pages.approvals.views import find, show
from console.pages.guard import page
from loops.actions import access, decisions
from loops.actions.errors import Conflict, Invalid, Refusal
from loops.actions.reveal import reveal
from loops.core.masking import Mask
from loops.models import Actor, Operation, Right, Verdict
from loops.tools.tool import WriteTool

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


@page(Right.DECIDE, ["GET", "POST"])
def edit(request: HttpRequest, actor: Actor, operation_id: str) -> HttpResponse:
    """A page of its own, with no Approve button: nobody can approve in the belief that their typing counts."""
    found = find(actor, operation_id)
    access.require(actor, Right.DECIDE, found.team)
    now, back = OperationView(found, actor.account), InboxQuery.read(request.GET, found).url(found.pk)
    if request.method != "POST":
        return show(request, actor, found, form=_form(now.tool, found)) if now.may_edit else redirect(back)
    digest = request.POST.get("digest", "")
    # What counts as touched is judged against the version that the form was made from.
    shown = found.revisions.filter(digest=digest).first() if digest.isalnum() else None
    form = _form(now.tool, found, arguments=(shown or found).arguments)
    form.take(request.POST)
    try:
        if "reveal" in request.POST:
            return _edit_again(request, actor, found, form, reveal(actor, found.task))
        if not form.touched and now.may_edit and digest == found.digest:
            return redirect(back)  # Saving it unchanged would only clear its approvals.
        decisions.edit(actor, found.pk, digest, form.arguments())
    except (Conflict, Invalid) as refusal:
        return _edit_again(request, actor, find(actor, operation_id), form, refusal=refusal)
    return redirect(back)


def _edit_again(
    request: HttpRequest,
    actor: Actor,
    found: Operation,
    sent: EditForm,
    mask: Mask | None = None,
    refusal: Refusal | None = None,
) -> HttpResponse:
    """The present version, with this person's changes laid over it."""
    now, digest = OperationView(found, actor.account), request.POST.get("digest", "")
    form = _form(now.tool, found, mask)
    form.take(sent.touched)
    problem = found.task.mask.text(refusal.detail) if refusal else ""
    status = refusal.status if refusal else 200
    if not now.may_edit:
        unsaved = "\n".join(f"{field.label}: {field.typed}" for field in sent.walk() if field.typed is not None)
        return show(request, actor, found, mask=mask, status=status, problem=problem, note=unsaved)
    if digest != found.digest:
        problem = f"{now.change_since(digest)} This is the new version, with your changes laid over it, not yet saved."
    elif refusal and (form.mark_errors() or form.place(refusal.fields)):
        problem = "Correct what is marked below."
    return show(request, actor, found, mask=mask, status=status, form=form, problem=problem)


def _form(tool: WriteTool | None, found: Operation, mask: Mask | None = None, arguments: str = "") -> EditForm:
    schema, subject = (tool.signature.schema, tool.subject) if tool else ({}, None)
    return EditForm(schema, arguments or found.arguments or "{}", subject, found.task.mask if mask is None else mask)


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
