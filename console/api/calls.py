"""The gate's routes, for agents that run elsewhere."""

import json
from typing import Annotated, Any, Literal, Self

from django.http import HttpResponse
from ninja import Query, Router
from pydantic import BaseModel, Field, model_validator

from console.api.auth import Request
from console.api.paging import PAGE_SIZE
from console.api.replies import reply
from console.api.schemas import Body, problems
from console.api.waiting import Wait, hold
from console.live import topics
from loops import masks
from loops.actions import access, calls, claims, reports
from loops.actions.errors import Invalid
from loops.core import jsontext
from loops.models import GateCall
from loops.models.transcript import describe_call, operation_of
from loops.outbox import links
from loops.runner.invoke import Declined, Ending, Returned
from loops.tools.contract import Accepted

router = Router(tags=["gate"])
_START = "ready_start"  # The cursor of a list that is still empty.
Cursor = Annotated[str, Query(pattern=r"^(ready_\w{1,26})?$", description="The `next` of an earlier answer.")]


class NewCall(Body):
    session: str | int = Field(description='Your name for the conversation. 7 is the same as "7".')
    call_id: str = Field(description="Your name for this call. The same one in the same session is the same call.")
    tool: str
    arguments: str | dict[str, Any] = Field(description="JSON text, as the model wrote it, or an object.")
    context: dict[str, Any] | None = Field(None, description="Trusted. The session's first call fixes it.")
    reference: str | None = Field(None, description="The session's name in your system. By default, `session`.")
    url: str | None = Field(None, description="Where it is in your system: an http or https address.")
    on_behalf_of: str | None = Field(None, description="The member of staff behind a service account.")
    messages: list[Any] | dict[str, Any] | str | None = Field(None, description="The conversation, for the approver.")


class Conversation(Body):
    session: str | int = Field(description='Your name for the conversation. 7 is the same as "7".')
    messages: list[Any] | dict[str, Any] | str = Field(description="The conversation so far, as a call takes it.")


class Heard(BaseModel):
    task: str | None = Field(description="The session. Null if you have none of that name.")


class ReportedError(Body):
    code: str = Field(min_length=1, max_length=200)
    message: str


class ReportedAcceptance(Body):
    reference: str
    data: Any = None
    within: float = 86400


class Report(Body):
    ok: bool | None = Field(None, description="True with `data`, or false with `error`: it definitely did not happen.")
    data: Any = None
    error: ReportedError | None = None
    accepted: ReportedAcceptance | None = Field(None, description="The service took it, and will finish later.")
    unknown: Literal[True] | None = Field(None, description="It may or may not have happened.")

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        said = {name for name, value in self if value is not None}
        allowed = [{"ok"}, {"ok", "data"}] if self.ok else [{"ok", "error"}, {"accepted"}, {"unknown"}]
        if said not in allowed:
            raise ValueError("give ok with data or error, or else accepted, or else unknown")
        self.ending()  # `Accepted` checks its own arguments, and what it raises becomes a validation error.
        return self

    def ending(self, data: Any = None) -> Ending:
        if self.accepted:
            return Returned(Accepted(self.accepted.reference, data, self.accepted.within))
        if self.error:
            return Declined(self.error.code, self.error.message)
        return Returned(data) if self.ok else claims.UNKNOWN


class ListedCall(BaseModel):
    id: str
    task: str = Field(description="The task that holds the session.")
    session: str | None = Field(description="Your name for it. Null if an MCP client gave none.")
    link: str = Field(description="The page on which a person decides, or else the session's.")
    call_id: str
    tool: str
    arguments: str
    outcome: str | None
    code: str | None
    settlement: Any = Field(description="How an accepted write has ended, in the shape of a result. Until then, null.")
    operation: str | None
    state: str | None = Field(description="The operation's, if there is one.")
    claimable: bool
    collected: bool = Field(description="Whether a write's result has been fetched. Always false for a read.")


class GatedCall(ListedCall):
    result: Any = Field(description="What to tell the model. Null while the outcome is null or unknown.")


class ReadyCalls(BaseModel):
    items: list[ListedCall]
    next: str = Field(description="Keep this, and pass it as `cursor`. It is never null, and outlasts a restart.")


class Claimed(BaseModel):
    operation_id: str
    arguments: str = Field(description="As they were approved, edits included.")
    deadline: str = Field(description="Do not start the write after this, and report by then.")


class Tools(BaseModel):
    items: list[dict[str, Any]]


@masks.as_stored()
def call_document(call: GateCall) -> dict[str, Any]:
    """Describe a gated call. It is not masked, since the caller's model must be told what the tool said."""
    task_id = call.proposal.task_id
    described = describe_call(call.proposal)
    operation = operation_of(call.proposal)
    return {
        "id": call.pk,
        "task": task_id,
        "session": call.proposal.task.session_name,
        "link": links.to_operation(described["operation"]) if described["operation"] else links.to_task(task_id),
        "call_id": described["call_id"],
        "tool": described["tool"],
        "arguments": described["arguments"],
        "outcome": described["outcome"],
        "code": described["code"],
        "result": described["result"],
        "operation": described["operation"],
        "settlement": jsontext.loads(operation.settlement) if operation and operation.settlement else None,
        "state": operation.state if operation else None,
        "claimable": calls.is_claimable(call),
        "collected": call.collected,
    }


@router.get("/agents/{agent}/tools", response={200: Tools, **problems(404)})
def list_tools(request: Request, agent: str) -> HttpResponse:
    """An external agent's tools, as Chat Completions takes them."""
    specs = (tool.spec for tool in access.find_external_agent(request.auth, agent).tools.values())
    return reply({"items": [{"type": "function", "function": vars(spec)} for spec in specs]})


@router.post("/agents/{agent}/calls", response={200: GatedCall, **problems(404, 409, 410, 413, 429)})
def make_call(request: Request, agent: str, body: NewCall, wait: Wait = 0) -> HttpResponse:
    """Propose a call. Sending it again runs nothing again. `wait` holds the answer until it has a result or is
    claimable."""
    fields: dict[str, Any] = dict(body) | {"session": str(body.session)}
    if isinstance(body.arguments, dict):  # Its own text is taken, so that it is judged exactly as a model's would be.
        text = request.body.decode(json.detect_encoding(request.body), "surrogatepass")
        fields["arguments"] = jsontext.raw_member(text, "arguments")
    return _answer(request, calls.make(request.auth, agent, calls.NewCall(**fields)).call, wait)


@router.get("/agents/{agent}/calls", response={200: ReadyCalls, **problems(404)})
def list_ready_calls(request: Request, agent: str, cursor: Cursor = "", wait: Wait = 0) -> HttpResponse:
    """Your writes of the last 7 days, each time that one became ready: it got a result, became claimable, or failed
    late. Listing fetches no result. `wait` holds the answer until something follows the cursor."""

    @masks.as_stored()
    def answer() -> HttpResponse:
        joined = ("call__proposal__task", "call__proposal__result", "call__proposal__operation")
        rows = list(calls.ready_after(request.auth, agent, cursor).select_related(*joined)[:PAGE_SIZE])
        items = [call_document(row.call) for row in rows]
        for item in items:
            del item["result"]
        return reply({"items": items, "next": rows[-1].cursor if rows else cursor or _START})

    following = calls.ready_after(request.auth, agent, cursor)
    return hold(request, topics.READY, wait, until=following.exists, answer=answer)


@router.post("/agents/{agent}/messages", response={200: Heard, **problems(404, 413)})
def add_messages(request: Request, agent: str, body: Conversation) -> HttpResponse:
    """Report the conversation with no call, as when the customer writes while a write waits. A new message of the
    customer's takes back the approvals of the session's unsent writes."""
    session = reports.add_messages(request.auth, agent, str(body.session), body.messages)
    return reply({"task": session.pk if session else None})


@router.get("/calls/{call}", response={200: GatedCall, **problems(404, 410)})
def get_call(request: Request, call: str, wait: Wait = 0) -> HttpResponse:
    """A call of one of your own sessions. `wait` holds the answer until it has a result or is claimable."""
    return _answer(request, calls.find(request.auth, call), wait)


@router.post("/calls/{call}/cancel", response={200: GatedCall, **problems(404, 410)})
def cancel_call(request: Request, call: str) -> HttpResponse:
    """Withdraw a call, unless it has been dispatched."""
    calls.cancel(request.auth, call)
    return _document(request, call)


@router.post("/calls/{call}/claim", response={200: Claimed, **problems(404, 409, 410)})
def claim_call(request: Request, call: str) -> HttpResponse:
    """Take an approved by_caller write, to run it yourself. Only one claim is ever granted."""
    claim = claims.claim(request.auth, call)

    def answer() -> HttpResponse:
        operation = claims.outcome(claim)
        until = operation.deadline.isoformat()
        return reply({"operation_id": operation.pk, "arguments": operation.exact_request, "deadline": until})

    task_id = claim.call.proposal.task_id
    return hold(request, task_id, claim.seconds, until=lambda: claims.is_answered(claim), answer=answer)


@router.post("/calls/{call}/report", response={200: GatedCall, **problems(404, 409, 410)})
def report_call(request: Request, call: str, body: Report) -> HttpResponse:
    """Say what came of a write that you claimed, or how one that you reported as accepted has ended.
    The same report again changes nothing."""
    claims.report(request.auth, call, body.ending(_exact_data(request.body)))
    return _document(request, call)


def _exact_data(body: bytes) -> Any:
    """A report's `data`. It is read from the body again, so that each number keeps its spelling."""
    try:
        report = jsontext.loads_verbatim(body)
    except ArithmeticError:
        raise Invalid("The report holds a number whose exponent is too large.") from None
    return (report.get("accepted") or report).get("data")


def _answer(request: Request, call: GateCall, wait: float) -> HttpResponse:
    task_id = call.proposal.task_id
    return hold(
        request, task_id, wait, until=lambda: calls.has_news(call.pk), answer=lambda: _document(request, call.pk)
    )


@masks.as_stored()
def _document(request: Request, call_id: str) -> HttpResponse:
    return reply(call_document(calls.collect(request.auth, call_id)))
