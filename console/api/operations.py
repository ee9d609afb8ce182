"""The routes for operations."""

from django.http import HttpResponse
from ninja import Router

from console.api import schemas
from console.api.auth import Request
from console.api.documents import operation_document
from console.api.paging import Name, page
from console.api.replies import reply
from console.api.schemas import problems
from loops.actions import access, decisions, settling
from loops.actions.reveal import shown_to
from loops.core.vocabulary import State
from loops.models import Operation, Right

router = Router(tags=["operations"])
_DECIDED = {200: schemas.Operation, **problems(404, 409, 413)}


@router.get("/operations", response={200: schemas.Operations, **problems()})
def list_operations(
    request: Request, task: Name | None = None, state: State | None = None, cursor: Name | None = None
) -> HttpResponse:
    """The operations that you may see, oldest first. `next` is the following page's `cursor`."""
    access.require(request.auth, Right.READ)
    wanted = {"task_id": task, "state": state, "id__gt": cursor}
    found = Operation.objects.visible_to(request.auth.account).filter(**{k: v for k, v in wanted.items() if v})
    found = found.select_related("task__requester", "proposal").prefetch_related("decisions__account")
    return reply(page(found.order_by("id"), operation_document))


@router.get("/operations/{operation_id}", response={200: schemas.Operation, **problems(404)})
def get_operation(request: Request, operation_id: str, reveal: bool = False) -> HttpResponse:
    """One operation. `reveal` shows sensitive values to those who may see them, and is logged."""
    operation = access.find_operation(request.auth, operation_id)
    with shown_to(request.auth, operation.task, reveal=reveal):
        return reply(operation_document(operation))


@router.post("/operations/{operation_id}/approve", response=_DECIDED)
def approve(request: Request, operation_id: str, body: schemas.Approval) -> HttpResponse:
    """Approve exactly the version that has this digest."""
    approved = decisions.approve(request.auth, operation_id, body.digest, note=body.note or "", seen=body.seen)
    return reply(operation_document(approved))


@router.post("/operations/{operation_id}/withdraw", response=_DECIDED)
def withdraw(request: Request, operation_id: str, body: schemas.AsRead) -> HttpResponse:
    """Take back your own approval, until the write is dispatched. It gets a new digest, and other approvals stand."""
    return reply(operation_document(decisions.withdraw(request.auth, operation_id, body.digest)))


@router.post("/operations/{operation_id}/send-back", response=_DECIDED)
def send_back(request: Request, operation_id: str, body: schemas.Question) -> HttpResponse:
    """End it with a message for the model, which may answer, ask the customer or propose it again."""
    return reply(operation_document(decisions.send_back(request.auth, operation_id, body.digest, body.message)))


@router.post("/operations/{operation_id}/comments", response=_DECIDED)
def comment(request: Request, operation_id: str, body: schemas.NewComment) -> HttpResponse:
    """Leave a note for colleagues. The model is never shown it."""
    return reply(operation_document(decisions.comment(request.auth, operation_id, body.text)))


@router.post("/operations/{operation_id}/reject", response=_DECIDED)
def reject(request: Request, operation_id: str, body: schemas.Rejection) -> HttpResponse:
    """Reject it. The task goes on, and the model is told the reason."""
    return reply(operation_document(decisions.reject(request.auth, operation_id, body.digest, body.reason)))


@router.post("/operations/{operation_id}/edit", response=_DECIDED)
def edit(request: Request, operation_id: str, body: schemas.Edit) -> HttpResponse:
    """Change its arguments. It stays pending, with a new preview, a new digest and no approvals."""
    return reply(operation_document(decisions.edit(request.auth, operation_id, body.digest, body.arguments)))


@router.post("/operations/{operation_id}/settle", response=_DECIDED)
def settle(request: Request, operation_id: str, body: schemas.Settlement) -> HttpResponse:
    """Say, with evidence, whether a write that is unknown or accepted happened."""
    return reply(operation_document(settling.settle(request.auth, operation_id, body.happened, body.evidence)))


@router.post("/operations/{operation_id}/check", response={200: schemas.Operation, **problems(404, 413)})
def check(request: Request, operation_id: str) -> HttpResponse:
    """Have its reconcile hook run now. An operator may, and it answers 200 in any state, since webhooks repeat."""
    return reply(operation_document(settling.check(request.auth, operation_id)))


@router.post("/operations/{operation_id}/acknowledge", response=_DECIDED)
def acknowledge(request: Request, operation_id: str, body: schemas.Acknowledgement) -> HttpResponse:
    """Say that a late failure or a contradiction has been dealt with, which takes it out of the inbox."""
    return reply(operation_document(settling.acknowledge(request.auth, operation_id, body.note)))
