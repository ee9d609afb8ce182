"""Importing transcripts."""

import shutil
from tempfile import SpooledTemporaryFile

from django.http import HttpResponse
from ninja import Router
from pydantic import BaseModel

from console.api.auth import Request
from console.api.replies import reply
from console.api.schemas import problems
from loops.actions import access, imports
from loops.actions.errors import require_short
from loops.models import Right

router = Router(tags=["transcripts"])
_IN_MEMORY = 5_000_000
_BODY = {"required": True, "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}


class Imported(BaseModel):
    task: str
    new: bool


class Imports(BaseModel):
    items: list[Imported]


@router.post("/imports", response={200: Imports, **problems(413)}, openapi_extra={"requestBody": _BODY})
def import_transcripts(request: Request, name: str = "upload", team: str = "", reference: str = "") -> HttpResponse:
    """Store each transcript of a file as a read-only task. The body is the file itself, of up to 200 MB.

    They belong to your team. If you are in several, name one as `team`.
    `reference` names the tasks in your system, so that export and erasure can find them by it.
    """
    access.require(request.auth, Right.DEBUG)
    require_short("name", name, 255)
    with SpooledTemporaryFile(_IN_MEMORY) as file:
        shutil.copyfileobj(request, file)
        stored = imports.import_file(request.auth, file, name, team=team, reference=reference)
        return reply({"items": [{"task": each.task_id, "new": each.is_new} for each in stored]})
