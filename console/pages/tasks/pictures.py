"""Pictures, on their way in from a form and out to a reader."""

from django.http import HttpRequest, HttpResponse

from console.pages.guard import page
from loops import masks
from loops.actions import pictures
from loops.actions.pictures import Upload
from loops.models import Actor, Right


def uploaded(request: HttpRequest) -> list[Upload]:
    """Return a form's pictures.

    The media type that the browser sent is ignored, as it is only a guess from the name.
    """
    return [Upload(file.name or "picture", file.read()) for file in request.FILES.getlist("attachments")]


@page(Right.READ)
def picture(request: HttpRequest, actor: Actor, task_id: str, key: int, number: int) -> HttpResponse:
    return served(actor, task_id, key, number)


@masks.as_stored()
def served(actor: Actor, task_id: str, key: int, number: int) -> HttpResponse:
    attachment, data = pictures.find(actor, task_id, key, number)
    headers = {"Content-Security-Policy": "default-src 'none'; sandbox", "Cross-Origin-Resource-Policy": "same-origin"}
    return HttpResponse(data, content_type=attachment.media_type, headers=headers)
