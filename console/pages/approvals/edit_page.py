"""Editing a request. A refused edit comes back with every error, and with everything that was typed."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from console.pages.approvals.editing import EditForm
from console.pages.approvals.inbox import InboxQuery
from console.pages.approvals.operation_view import OperationView
from console.pages.approvals.views import find, show
from console.pages.guard import page
from loops import masks
from loops.actions import access, decisions
from loops.actions.errors import Conflict, Invalid, Refusal
from loops.actions.reveal import shown_to
from loops.models import Actor, Operation, Revision, Right
from loops.tools.tool import WriteTool


@page(Right.DECIDE, ["GET", "POST"])
def edit(request: HttpRequest, actor: Actor, operation_id: str) -> HttpResponse:
    """Show or save the edit form.

    It is a page of its own with no Approve button, so nobody can approve in the belief that unsaved typing counts.
    """
    found = find(actor, operation_id)
    access.require(actor, Right.DECIDE, found.team)
    now = OperationView(found, actor.account)
    back = InboxQuery.read(request.GET, found).url(found.pk)
    if request.method != "POST":
        if not now.may_edit:
            return redirect(back)
        return show(request, actor, found, form=_form(now.tool, found))
    digest = request.POST.get("digest", "")
    # What counts as touched is judged against the version that the form was made from.
    shown = found.revisions.filter(digest=digest).first() if digest.isalnum() else None
    form = _form(now.tool, found, shown)
    form.take(request.POST)
    try:
        if "reveal" in request.POST:
            with shown_to(actor, found.task, reveal=True):
                return _edit_again(request, actor, found, form)
        if any(name in request.POST for name in ("add", "remove", "restore")):
            return _edit_again(request, actor, found, form)
        if not form.touched and now.may_edit and digest == found.digest:
            return redirect(back)  # Saving it unchanged would only clear its approvals.
        decisions.edit(actor, found.pk, digest, form.arguments())
    except (Conflict, Invalid) as refusal:
        return _edit_again(request, actor, find(actor, operation_id), form, refusal=refusal)
    return redirect(back)


def _edit_again(
    request: HttpRequest, actor: Actor, found: Operation, sent: EditForm, refusal: Refusal | None = None
) -> HttpResponse:
    """Show the form again, made from the operation's present version with this person's changes laid over it."""
    now = OperationView(found, actor.account)
    digest = request.POST.get("digest", "")
    form = _form(now.tool, found)
    left_out = form.take_changes_of(sent)
    problem = masks.mask_of(found.task).text(refusal.detail) if refusal else ""
    status = refusal.status if refusal else 200
    if not now.may_edit:
        return show(request, actor, found, status=status, problem=problem, note=sent.as_typed)
    if digest != found.digest:
        problem = f"{now.change_since(digest)} This is the new version, with your changes laid over it, not yet saved."
        if left_out:
            problem += f" Make your changes to {' and '.join(left_out)} again: that was changed too."
    elif refusal and refusal.fields and now.tool and form.mark_errors(now.tool.bind):
        problem = "Correct what is marked below."
    elif isinstance(refusal, Invalid) and not refusal.fields:
        form.mark_refusal(problem)
    return show(request, actor, found, status=status, form=form, problem=problem)


def _form(tool: WriteTool | None, found: Operation, version: Revision | None = None) -> EditForm:
    schema = tool.signature.schema if tool else {}
    subject = tool.subject if tool else None
    source = version or found
    mask = masks.mask_of(source)
    with masks.as_stored():  # The form needs each real value, to put it back where its mask is left alone.
        return EditForm(schema, source.arguments or "{}", subject, mask)
