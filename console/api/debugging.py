"""The routes for what a developer or an admin does with a task."""

from typing import Any, Literal

from django.http import HttpResponse
from ninja import Path, Router
from pydantic import BaseModel, Field

from console.api import schemas
from console.api.auth import Request
from console.api.documents import task_document
from console.api.replies import reply
from console.api.schemas import problems
from console.pages.tasks.exchange import load_exchange
from loops import masks
from loops.actions import access, exports, forks, privacy
from loops.actions.reveal import shown_to
from loops.core.masking import Mask
from loops.models import Attempt
from loops.replay import rejudge
from loops.replay.sendable import main_conversation

router = Router(tags=["debugging and privacy"])
_TEXT = {"description": "The file", "content": {"text/plain": {"schema": {"type": "string"}}}}


class NewFork(schemas.Body):
    round: int = Field(description="The round to ask for again. What came before it is copied.")
    agent: str | None = Field(None, description="The task's own agent, unless you name another.")
    message: str | None = Field(None, description="In place of the last user message that is kept.")
    results: list[str | None] = Field([], description="In place of the last kept round's results. Null keeps one.")
    new_message: str = ""
    context: dict[str, Any] | None = Field(None, description="For the agent's context hook.")
    live_reads: bool = Field(False, description="Run reads, in place of reusing the recorded results.")


class Fork(schemas.Task):
    warnings: list[str] = Field(description="What will probably make the fork useless. It is made all the same.")


class Ruling(BaseModel):
    word: str = Field(description="A round's stop reason or a call's code, or else `accepted`.")
    kind: str | None
    detail: str | None


class Difference(BaseModel):
    round: int
    call: int | None = Field(description="The call's position from 0, or null for the round as a whole.")
    then: Ruling
    now: Ruling


class Replay(BaseModel):
    differences: list[Difference]


class AttemptMade(BaseModel):
    started_at: str
    seconds: float | None
    status: int | None
    error: str | None
    possibly_billed: bool
    request_id: str | None
    tokens: int | None


class Exchange(BaseModel):
    attempts: list[AttemptMade]
    request: str | None = Field(description="As JSON text, and for developers only.")
    reply: str | None = Field(description="As JSON text, and for developers only.")


class Content(BaseModel):
    tasks: list[dict[str, Any]]


class Erased(BaseModel):
    erased: int = Field(description="How many tasks were erased now, with the rest of the conversation and forks.")
    branches: list[str] = Field(
        description="Recordings that branched from an erased one, and were not erased. Each may be a copy, or another "
        "customer who began alike."
    )
    on_disk: str | None = Field(description="What the database's files still hold of the text. Null if nothing.")


@router.get("/tasks/{task_id}/rounds/{number}", response={200: Exchange, **problems(404)})
def get_exchange(
    request: Request, task_id: str, number: int = Path(..., ge=1, lt=2**31), reveal: bool = False
) -> HttpResponse:
    """A round's attempts, with the exact request and the reply."""
    task = access.find_task(request.auth, task_id)
    with shown_to(request.auth, task, reveal=reveal):
        exchange = load_exchange(task, number, request.auth.account)
        attempts = list(map(_attempt, exchange.attempts))
    return reply({"attempts": attempts, "request": exchange.sent, "reply": exchange.reply})


@router.post("/tasks/{task_id}/forks", response={201: Fork, **problems(404, 409, 413, 429)})
def fork_task(request: Request, task_id: str, body: NewFork) -> HttpResponse:
    """Ask the model again from a round, with changes. A fork's writes are simulated."""
    parent = forks.find_material(request.auth, task_id)
    results = {position: text for position, text in enumerate(body.results) if text is not None}
    changes = forks.Changes(body.message, results, body.new_message, body.context, body.live_reads)
    agent_name = body.agent or parent.agent
    warnings = forks.warnings_for(request.auth, parent, body.round, agent_name, changes)
    fork = forks.fork(request.auth, task_id, body.round, agent_name, changes)
    return reply(task_document(fork) | {"warnings": warnings}, 201)


@router.get("/tasks/{task_id}/replay", response={200: Replay, **problems(404, 409)})
def replay_task(request: Request, task_id: str, agent: str | None = None) -> HttpResponse:
    """Each decision that today's rules would make differently. No model is asked, and no tool runs."""
    task = forks.find_material(request.auth, task_id)
    rounds = rejudge.replay(task, main_conversation(task), access.find_agent(request.auth, agent or task.agent))
    mask = masks.mask_of(task)
    differences = []
    for each in rounds:
        if each.now and each.differs:
            differences.append(_difference(each.round.number, None, each.then, each.now, mask))
        for call in each.changed_calls:
            differences.append(_difference(each.round.number, call.proposal.position, call.then, call.now, mask))
    return reply({"differences": differences})


@router.get("/tasks/{task_id}/export", response=problems(404, 409), openapi_extra={"responses": {200: _TEXT}})
def export_task(
    request: Request, task_id: str, format: Literal["request", "test"] = "request", agent: str | None = None
) -> HttpResponse:
    """The task as a Chat Completions request, or as a test in Python. It is masked, and the export is logged."""
    task = forks.find_material(request.auth, task_id)
    if format == "test":
        text = exports.pytest_source(request.auth, task_id, agent or task.agent)
    else:
        text = exports.request_text(request.auth, task_id)
    return HttpResponse(text, content_type="text/plain; charset=utf-8")


@router.get("/tasks/{task_id}/content", response={200: Content, **problems(404)})
def export_content(request: Request, task_id: str) -> HttpResponse:
    """For an admin: all that the task's conversation and its forks hold about a person. The export is logged."""
    return reply({"tasks": list(privacy.export(request.auth, privacy.find(request.auth, task_id=task_id)))})


@router.post("/tasks/{task_id}/erase", response={200: Erased, **problems(404, 409)})
def erase_task(request: Request, task_id: str) -> HttpResponse:
    """For an admin: erase the task's whole conversation and its forks, for good."""
    plan = privacy.plan_erasure(request.auth, task_id=task_id)
    erased, on_disk = privacy.erase(request.auth, [task_id])
    return reply({"erased": erased, "branches": [task.pk for task in plan.branches], "on_disk": on_disk})


def _attempt(attempt: Attempt) -> dict[str, Any]:
    return {
        "started_at": attempt.started_at.isoformat(),
        "seconds": attempt.seconds,
        "status": attempt.status,
        "error": attempt.error or None,
        "possibly_billed": attempt.possibly_billed,
        "request_id": attempt.request_id or None,
        "tokens": attempt.total_tokens,
    }


def _difference(
    number: int, position: int | None, then: rejudge.Ruling, now: rejudge.Ruling, mask: Mask
) -> dict[str, Any]:
    return {"round": number, "call": position, "then": _ruling(then, mask), "now": _ruling(now, mask)}


def _ruling(ruling: rejudge.Ruling, mask: Mask) -> dict[str, str | None]:
    return {"word": ruling.word or "accepted", "kind": ruling.kind or None, "detail": mask.text(ruling.detail) or None}
