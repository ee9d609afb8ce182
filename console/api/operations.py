"""The routes for operations."""

from django.http import HttpResponse
from ninja import Router

from console.api import schemas
from console.api.auth import Request
from console.api.documents import operation_document
from console.api.paging import Name, page
from console.api.replies import reply
from console.api.schemas import problems
from loops.actions import access, decisions
from loops.actions.reveal import reveal as revealed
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
    found = found.select_related("task__requester").prefetch_related("decisions__account")
    return reply(page(found.order_by("id"), operation_document))


@router.get("/operations/{operation_id}", response={200: schemas.Operation, **problems(404)})
def get_operation(request: Request, operation_id: str, reveal: bool = False) -> HttpResponse:
    """One operation. `reveal` shows sensitive values to those who may see them, and is logged."""
    operation = access.find_operation(request.auth, operation_id)
    return reply(operation_document(operation, revealed(request.auth, operation.task) if reveal else None))


@router.post("/operations/{operation_id}/approve", response=_DECIDED)
def approve(request: Request, operation_id: str, body: schemas.Approval) -> HttpResponse:
    """Approve exactly the version that has this digest."""
    return reply(operation_document(decisions.approve(request.auth, operation_id, body.digest)))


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
    """Say, with evidence, whether a write of unknown outcome happened."""
    return reply(operation_document(decisions.settle(request.auth, operation_id, body.happened, body.evidence)))
