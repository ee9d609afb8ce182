"""The inbox's pages, and the fragments that keep an open page current.

Every page of the inbox is the list, with one operation open beside it. `inbox` and `queues` make the list,
`OperationView` says where the operation stands, and `Evidence` holds what is read before deciding. Forms are posted to
`deciding` and `edit_page`.
"""

from typing import Any

from django.db.models import prefetch_related_objects
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django_htmx.http import trigger_client_event

from console.pages.approvals import presence
from console.pages.approvals.evidence import Evidence
from console.pages.approvals.inbox import Inbox, InboxQuery
from console.pages.approvals.operation_view import OperationView
from console.pages.frame import Frame
from console.pages.guard import page
from loops import masks
from loops.actions import access
from loops.actions import reveal as revealing
from loops.models import Actor, Operation, Right


@page(Right.READ)
def inbox(request: HttpRequest, actor: Actor) -> HttpResponse:
    """Show the list. On a wide screen, its first operation is open beside it."""
    listing = Inbox(actor.account, InboxQuery.read(request.GET))
    first = _operation_context(actor, find(actor, listing.rows[0].operation.pk)) if listing.rows else {}
    return _render(request, actor, listing, first | {"list_first": True})


@page(Right.READ)
def operation(request: HttpRequest, actor: Actor, operation_id: str) -> HttpResponse:
    return show(request, actor, find(actor, operation_id), just_decided="decided" in request.GET)


@page(Right.READ, ["POST"])
def reveal(request: HttpRequest, actor: Actor, operation_id: str) -> HttpResponse:
    found = find(actor, operation_id)
    with revealing.shown_to(actor, found.task, reveal=True):
        return show(request, actor, found)


@page(Right.READ)
def go_on(request: HttpRequest, actor: Actor, operation_id: str) -> HttpResponse:
    """Redirect to the next operation. It is chosen only now, because the queue moves while one reads."""
    found = find(actor, operation_id)
    asked = InboxQuery.read(request.GET, found)
    query = asked.for_tab("unknown" if asked.tab == "unknown" else "waiting")
    url = query.url(Inbox(actor.account, query).next_after(found))
    return redirect(f"{url}&after={found.pk}" if "decided" in request.GET else url)


@page(Right.READ)
def queue(request: HttpRequest, actor: Actor) -> HttpResponse:
    listing = Inbox(actor.account, InboxQuery.read(request.GET))
    response = render(request, "approvals/queue.html", {"inbox": listing, "open_id": request.GET.get("open", "")})
    if listing.query.filters:
        return response
    return trigger_client_event(response, "waiting", {"count": listing.counts["waiting"]})


@page(Right.READ)
def standing(request: HttpRequest, actor: Actor, operation_id: str) -> HttpResponse:
    """Render a fragment that says where an open operation stands now.

    A fragment holds words and never a form, so the digest that a person is about to approve cannot change unseen.
    """
    found = find(actor, operation_id)
    shown = _operation_context(actor, found)
    shown["query"] = InboxQuery.read(request.GET, found)
    view, stamp, digest = (request.GET.get(name, "") for name in ("view", "stamp", "digest"))
    if view == "last":
        return render(request, "approvals/last.html", {"last": shown, "query": shown["query"]})
    if view == "batch":
        return render(request, "approvals/batch.html", shown)
    now: OperationView = shown["reader"]
    if now.may_reject or now.may_settle:
        presence.note(actor.account, found)
    shown |= {"view": view, "stamp": stamp, "digest": digest, "stale": stamp != now.stamp}
    shown["open_by"] = presence.colleagues(actor.account).get(found.pk)
    if shown["stale"] and now.is_pending:
        shown["change"] = now.change_since(digest, stamp)
    return render(request, "approvals/outcome.html" if view == "outcome" else "approvals/status.html", shown)


def find(actor: Actor, operation_id: str) -> Operation:
    found = access.find_operation(actor, operation_id)
    prefetch_related_objects([found], "decisions__account")
    return found


@masks.showing()
def show(request: HttpRequest, actor: Actor, found: Operation, *, status: int = 200, **more: Any) -> HttpResponse:
    """Render the inbox with this operation open. `more` is added to the template's context."""
    listing = Inbox(actor.account, InboxQuery.read(request.GET, found))
    return _render(request, actor, listing, _operation_context(actor, found) | more, status)


def _operation_context(actor: Actor, found: Operation) -> dict[str, Any]:
    now = OperationView(found, actor.account)
    evidence = Evidence(found, actor.account)
    return {"operation": found, "reader": now, "evidence": evidence, "stamp": now.stamp, "digest": found.digest}


def _render(
    request: HttpRequest, actor: Actor, listing: Inbox, shown: dict[str, Any], status: int = 200
) -> HttpResponse:
    shown |= {"inbox": listing, "query": listing.query}
    if not listing.query.filters:  # The header shows the same count.
        frame = Frame(actor.account, request.path)
        frame.waiting = listing.counts["waiting"]
        shown["frame"] = frame
    if found := shown.get("operation"):
        shown |= {"open_id": found.pk, "open_by": listing.colleagues.get(found.pk)}
        shown["has_field_for_note"] = shown["reader"].has_form_for(shown.get("note_for"))
        shown["may_reveal"] = revealing.hides_something(found.task) and revealing.may_reveal(actor.account, found.task)
    after = request.GET.get("after", "")
    if after.isidentifier() and Operation.objects.visible_to(actor.account).filter(pk=after).exists():
        shown["last"] = _operation_context(actor, find(actor, after))
    return render(request, "approvals/inbox.html", shown, status=status)
