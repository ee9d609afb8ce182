"""The routes for tasks."""

import base64

from django.http import HttpResponse
from ninja import Header, Router

from console.api import schemas
from console.api.auth import Request
from console.api.documents import task_document, task_summaries
from console.api.paging import Name, page_of
from console.api.replies import reply
from console.api.schemas import problems
from console.api.waiting import Wait, hold
from console.pages.tasks.pictures import served
from loops.actions import access, tasks
from loops.actions.errors import Invalid
from loops.actions.pictures import Upload
from loops.actions.reveal import shown_to
from loops.core.vocabulary import Status
from loops.models import Right, Task
from loops.models.tasks import EVALS

router = Router(tags=["tasks"])


@router.post("/tasks", response={201: schemas.Task, **problems(404, 409, 413, 429)})
def start_task(
    request: Request,
    body: schemas.NewTask,
    idempotency_key: str | None = Header(None, alias="Idempotency-Key"),
) -> HttpResponse:
    """Start a task. The same account's same Idempotency-Key gives the same task, or 409 with another body."""
    task = tasks.start(
        request.auth,
        body.agent,
        body.prompt,
        context=body.context,
        reference=body.reference or "",
        url=body.url or "",
        idempotency_key=idempotency_key,
        on_behalf_of=body.on_behalf_of or "",
        attachments=_uploads(body.attachments),
    )
    return reply(task_document(task), 201)


@router.get("/tasks", response={200: schemas.Tasks, **problems()})
def list_tasks(
    request: Request,
    agent: Name | None = None,
    status: Status | None = None,
    reference: str | None = None,
    cursor: Name | None = None,
) -> HttpResponse:
    """The tasks that you may see, newest first, without their rounds. `next` is the following page's `cursor`.
    The forks that an eval makes are left out."""
    access.require(request.auth, Right.READ)
    wanted = {"agent": agent, "status": status, "reference": reference, "id__lt": cursor}
    found = Task.objects.visible_to(request.auth.account).filter(**{k: v for k, v in wanted.items() if v})
    newest = found.exclude(origin__in=EVALS).select_related("requester").order_by("-id")
    return reply(page_of(newest, task_summaries))


@router.get("/tasks/{task_id}", response={200: schemas.Task, **problems(404)})
def get_task(request: Request, task_id: str, reveal: bool = False, wait: Wait = 0) -> HttpResponse:
    """A task with its rounds. `wait` holds the answer until the task ends or waits for a person. `reveal` shows
    sensitive values to those who may see them, and is logged."""

    def answer() -> HttpResponse:
        task = access.find_task(request.auth, task_id)
        with shown_to(request.auth, task, reveal=reveal):
            return reply(task_document(task))

    if not wait:
        return answer()
    found = Task.objects.filter(pk=access.find_task(request.auth, task_id).pk)
    at_rest = found.exclude(status__in=[Status.QUEUED, Status.RUNNING])
    return hold(request, task_id, wait, until=at_rest.exists, answer=answer)


@router.post("/tasks/{task_id}/messages", response={200: schemas.Task, **problems(404, 409, 413, 429)})
def continue_task(
    request: Request,
    task_id: str,
    body: schemas.NewMessage,
    idempotency_key: str | None = Header(None, alias="Idempotency-Key"),
) -> HttpResponse:
    """Continue a task that has ended. With `if_busy`, also write to one that has not: its unsent writes then lose their
    approvals. The same Idempotency-Key again adds nothing, or gets 409 with another body."""
    task = tasks.follow_up(
        request.auth,
        task_id,
        body.content,
        role=body.role,
        if_busy=body.if_busy,
        attachments=_uploads(body.attachments),
        idempotency_key=idempotency_key,
        on_behalf_of=body.on_behalf_of or "",
    )
    return reply(task_document(task))


@router.get(
    "/tasks/{task_id}/messages/{int:key}/pictures/{int:number}",
    response=problems(404),
    openapi_extra={"responses": {200: {"description": "The picture", "content": {"image/*": {}}}}},
)
def get_picture(request: Request, task_id: str, key: int, number: int) -> HttpResponse:
    """A picture, at the `url` that its message gives."""
    return served(request.auth, task_id, key, number)


@router.post("/tasks/{task_id}/retry", response={200: schemas.Task, **problems(404, 409)})
def retry_task(request: Request, task_id: str) -> HttpResponse:
    """Ask the model again, after its provider or an internal error stopped the task. No tool runs again."""
    return reply(task_document(tasks.retry(request.auth, task_id)))


@router.post("/tasks/{task_id}/cancel", response={200: schemas.Task, **problems(404, 409)})
def cancel_task(request: Request, task_id: str) -> HttpResponse:
    """Cancel a task. If a write has been dispatched, the task stops only once its outcome is known."""
    return reply(task_document(tasks.cancel(request.auth, task_id)))


def _uploads(attachments: list[schemas.NewAttachment] | None) -> list[Upload]:
    uploads = []
    for attachment in attachments or ():
        try:
            data = base64.b64decode("".join(attachment.data.split()), validate=True)  # Encoders break long lines.
        except ValueError:
            raise Invalid(f"The data of {attachment.name[:80]!r} is not plain base64.") from None
        uploads.append(Upload(attachment.name, data, attachment.media_type))
    return uploads
