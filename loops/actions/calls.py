"""What an outside agent does at the gate: make a call, and follow it. Claims and their reports are in `claims`.

A call belongs to a *session*, a task that its first call begins. Making a call only stores it and wakes a worker, which
runs it (`loops.runner.gate`). Callers retry, so the same call must never be stored twice: it is known again by its call
id, or over MCP, where there is none, by its tool and arguments.
"""

import copy
import logging
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.db import IntegrityError
from django.db.models import QuerySet
from django.utils import timezone

from loops import conversation
from loops.actions import access, limits, reports
from loops.actions import tasks as starting
from loops.actions.errors import Conflict, Gone, NotFound, TooLarge, TooMany, require_short, require_text
from loops.core import jsontext
from loops.core.digests import digest
from loops.core.jsontext import byte_size
from loops.core.judge import MAX_LENIENT_ID_LENGTH
from loops.core.masking import DEFAULT
from loops.core.results import Result
from loops.core.vocabulary import State
from loops.models import Actor, AgentSnapshot, GateCall, Origin, Proposal, ReadyCall, Task, ToolResult
from loops.models.db import writing
from loops.models.prepared import Prepared, given
from loops.models.tasks import session_identity
from loops.models.transcript import operation_of
from loops.runner import messages, tasks
from loops.runner.gate import intake, ready, send_order
from loops.tools.agent import ExternalAgent
from loops.tools.tool import WriteTool

log = logging.getLogger(__name__)
MAX_NAME = 200  # Of a session or a tool.
MAX_CALL_ID = MAX_LENIENT_ID_LENGTH + MAX_NAME  # A provider's id, with what the caller joins to it.
MAX_OPEN = 100
_OTHER_TEAM = "The agent has changed team since this session began. Start a new session."
_ERASED = "This call was made before, and its record has been erased. It is not run again."

_SESSION = Prepared(lambda: Task.objects.filter(identity=given(Task, "identity")).values_list("pk", flat=True))
_CALL = Prepared(
    lambda: GateCall.objects.filter(pk=given(GateCall, "id")).select_related(
        "proposal__task", "proposal__result", "proposal__operation"
    )
)
_CALL_BY_KEY = Prepared(lambda: GateCall.objects.filter(key=given(GateCall, "key")).select_related("proposal"))
_STANDING = Prepared(
    lambda: GateCall.objects.filter(pk=given(GateCall, "id")).values_list(
        "proposal__result", "proposal__operation__state", "proposal__operation__by_caller"
    )
)
_RESULT = Prepared(lambda: ToolResult.objects.filter(proposal__gate=given(GateCall, "id")).values_list("pk"))


@dataclass(frozen=True)
class NewCall:
    """A call as its caller sent it. Only over MCP may the session and the call have no name."""

    tool: str
    arguments: str
    session: str | None = None
    call_id: str | None = None
    context: dict[str, Any] | None = None
    reference: str | None = None
    url: str | None = None
    on_behalf_of: str | None = None
    messages: Any = None


class Made(NamedTuple):
    call: GateCall
    is_new: bool


def make(actor: Actor, agent_name: str, new: NewCall) -> Made:
    """Store the call, or return the earlier one if this is a retry.

    With no call id, a retry is an equal write whose result the caller has yet to hear.
    """
    agent = access.find_external_agent(actor, agent_name)
    try:
        return _Making(actor, agent, new).make()
    except (TooLarge, TooMany):
        if new.session is not None and new.messages:  # The call is past a limit, but the customer has still spoken.
            with suppress(TooLarge):
                reports.add_messages(actor, agent_name, new.session, new.messages)
        raise


def mcp_agent(agent: ExternalAgent) -> ExternalAgent:
    """Return the agent as an MCP client meets it. Such a client cannot claim, so it is offered no by_caller tool."""
    offered = copy.copy(agent)
    offered.tools = {
        name: tool for name, tool in agent.tools.items() if not (isinstance(tool, WriteTool) and tool.by_caller)
    }
    return offered


def find(actor: Actor, call_id: str) -> GateCall:
    access.require_caller(actor, actor.only_agent)
    call = load(call_id if call_id.isprintable() else "")
    if call is None:
        raise NotFound("There is no such call.")
    task = call.proposal.task
    is_own = task.requester_id == actor.account.pk and actor.only_agent in ("", task.agent)
    if not (is_own and actor.account.works_for(task.team)):
        raise access.OutOfTeam("There is no such call.")
    if task.erased_at:
        raise Gone(_ERASED)
    return call


def find_in_session(
    actor: Actor, agent_name: str, call_id: str, session: str | None, context: dict[str, Any] | None
) -> GateCall:
    """Find a call whose id comes from a model, and only in that model's own session.

    One account serves many customers, and a customer may give the model any id.
    """
    call = find(actor, call_id)
    task = call.proposal.task
    if session is not None:
        is_its_own = task.identity == session_identity(Origin.GATE, actor.account, agent_name, session)
    else:  # A session with no name gives up its identity when it ends, so it is known by its token and its context.
        has_its_context = task.request_digest == digest([task.salt, _as_given(context)])
        is_its_own = not task.reference and task.title == _unnamed_title(actor) and has_its_context
    if task.agent != agent_name or not is_its_own:
        raise NotFound("This session has no such call.")
    return call


def load(call_id: str) -> GateCall | None:
    return _CALL.first(id=call_id)


def is_claimable(call: GateCall) -> bool:
    operation = operation_of(call.proposal)
    if operation is None or not operation.by_caller or operation.state != State.APPROVED:
        return False
    return send_order.is_claimable(operation, intake.open_calls(operation.task_id))


def has_result(call_id: str) -> bool:
    return _RESULT.first(id=call_id) is not None


def has_news(call_id: str) -> bool:
    """Whether the call has a result, or can be claimed. It is asked at each change, so it reads little."""
    standing = _STANDING.first(id=call_id)
    if standing is None:
        return True
    result, state, by_caller = standing
    if result is not None:
        return True
    call = load(call_id) if by_caller and state == State.APPROVED else None
    return call is not None and is_claimable(call)


def collect(actor: Actor, call_id: str) -> GateCall:
    """Find the call, to hand it to its caller. A write's result counts as heard from now on."""
    call = find(actor, call_id)
    if intake.has_unheard_result(call):
        with tasks.locked(call.proposal.task_id):
            intake.note_collected(call)
    return call


def ready_after(actor: Actor, agent_name: str, cursor: str) -> QuerySet[ReadyCall]:
    """Select the account's writes that have become ready since `cursor`, in that order.

    A cursor that is not known begins the list again. It is older than all that is kept, or a restore has lost it, and
    to resume an agent twice does no harm, whereas to miss a write does.
    """
    agent = access.find_external_agent(actor, agent_name)
    own = ReadyCall.objects.filter(account_id=actor.account.pk, agent=agent.name)
    return own.filter(
        pk__gt=own.filter(cursor=cursor).values_list("pk", flat=True).first() or 0,
        created_at__gte=timezone.now() - ready.KEPT_FOR,
        call__proposal__task__erased_at=None,
        call__proposal__task__team__in=["", *actor.account.teams],
    ).order_by("pk")


def cancel(actor: Actor, call_id: str) -> None:
    call = find(actor, call_id)
    with tasks.locked(call.proposal.task_id) as task:
        intake.withdraw(task, call, actor)


def _as_given(context: dict[str, Any] | None) -> dict[str, Any]:
    """Return the context as it will read once it has been stored."""
    return jsontext.loads(starting.context_text(context or {}))


def _unnamed_title(actor: Actor) -> str:
    return f"MCP client with {actor.credential}"


class _Making:
    """One request to make a call: its checked input, and the steps that find or begin its session."""

    def __init__(self, actor: Actor, agent: ExternalAgent, new: NewCall) -> None:
        self.actor = actor
        self.agent = agent
        self.new = new
        if new.session is not None:
            require_text("session", new.session, MAX_NAME)
        if new.call_id is not None:
            require_text("call_id", new.call_id, MAX_CALL_ID)
        require_short("tool", new.tool, MAX_NAME)
        require_short("reference", new.reference or "", starting.MAX_REFERENCE)
        starting.check_url(new.url or "")
        self.on_behalf_of = starting.checked_on_behalf_of(new.on_behalf_of or "")
        self.given = _as_given(new.context)
        self.history = reports.read_history(new.messages)
        self.key = None if new.call_id is None else digest([actor.account.pk, agent.name, new.session, new.call_id])
        if new.session is None:  # A session with no name is known by its token and its context.
            self.identity = digest([Origin.GATE.value, actor.credential, agent.name, [self.given]])
        else:
            self.identity = session_identity(Origin.GATE, actor.account, agent.name, new.session)

    def make(self) -> Made:
        offered = self.agent if self.key else mcp_agent(self.agent)
        refusal = intake.refusal_of(offered, self.new.tool, self.new.arguments)
        setup = AgentSnapshot.of(self.agent)
        while True:
            found = _SESSION.first(identity=self.identity)
            try:
                if found is None:
                    return self._begin(setup, refusal)
                with tasks.locked(found) as task:
                    if self._goes_on(task):
                        return self._earlier(task) or self._add(task, setup, refusal)
            except IntegrityError:  # Two first calls at once: the other has begun the session.
                if found or not Task.objects.filter(identity=self.identity).exists():
                    raise

    def _begin(self, setup: AgentSnapshot, refusal: Result | None) -> Made:
        """Begin a new session with this call."""
        actor, agent, new = self.actor, self.agent, self.new
        if self.key and GateCall.objects.filter(key=self.key, proposal__task__erased_at__isnull=False).exists():
            raise Gone(_ERASED)
        task = Task(agent=agent.name, team=agent.team or "", requester=actor.account, origin=Origin.GATE, setup=setup)
        task.identity = self.identity
        task.conversation_key = None if new.session is None else self.identity
        task.request_digest = digest([task.salt, self.given])
        task.title = new.session or _unnamed_title(actor)
        task.reference = new.reference or new.session or ""
        task.url = new.url or ""
        task.context = starting.trusted_context(actor, agent, new.context or {})
        task.sensitive = DEFAULT.learn(agent.sensitive, task.context, jsontext.dumps(self.given)).dump()
        with writing():
            limits.admit_task(actor.account, task.team)
            task.save(force_insert=True)
            return self._add(task, setup, refusal)

    def _goes_on(self, task: Task) -> bool:
        """Whether this session takes the call. It does not if it was erased meanwhile, or has no name and has ended."""
        if self.new.session is None and task.has_ended:
            tasks.give_up_identity(task)
        if task.identity != self.identity:
            return False
        if not self.actor.account.works_for(task.team):
            raise Conflict(_OTHER_TEAM)
        if self.new.context is not None and task.request_digest != digest([task.salt, self.given]):
            raise Conflict("This session began with another context, which cannot change. Start a new session.")
        return True

    def _earlier(self, task: Task) -> Made | None:
        """Return the earlier call that this one is a retry of, if there is one."""
        request_digest = intake.request_digest(task, self.new.tool, self.new.arguments)
        if self.key is None:
            call = (
                intake.unfinished_writes(task).filter(request_digest=request_digest).select_related("proposal").first()
            )
        elif call := _CALL_BY_KEY.first(key=self.key):
            if call.proposal.task_id != task.pk:  # Only erasure lets one name have a second session.
                raise Gone(_ERASED)
            if call.request_digest != request_digest:
                raise Conflict("This call_id was already used in this session, with another tool or other arguments.")
        if call is None:
            return None
        reports.hear_without_call(task, self.history, may_be_old=True)
        if not task.has_ended:
            task.note_on_behalf_of(self.on_behalf_of)
        return Made(call, is_new=False)

    def _add(self, task: Task, setup: AgentSnapshot, refusal: Result | None) -> Made:
        new = self.new
        if task.team != (self.agent.team or ""):
            raise Conflict(_OTHER_TEAM)
        if task.stopping:
            raise Conflict("This session was stopped, and takes no call until the outcome of its last write is known.")
        if task.calls >= MAX_OPEN and len(intake.open_calls(task.pk)) >= MAX_OPEN:
            raise TooMany(f"This session has {MAX_OPEN} calls open, which is the limit. Wait for one, or cancel it.", 5)
        limits.admit_bytes(task.team, byte_size(new.arguments))
        if isinstance(self.agent.tools.get(new.tool), WriteTool):  # A read needs no approver, so it need not wait.
            messages.hear(task, conversation.unheard_in_recordings(task))
        report = reports.hear(task, self.history, may_be_old=False)
        call = GateCall(key=self.key, on_behalf_of=self.on_behalf_of, first_unseen=report.first_unseen)
        call.proposal = Proposal(call_id=new.call_id or call.pk, tool=new.tool, arguments=new.arguments)
        call.request_digest = intake.request_digest(task, new.tool, new.arguments)
        task.note_on_behalf_of(self.on_behalf_of)
        intake.add(task, self.agent, setup, call, refusal)
        log.info("task=%s agent=%s call=%s by=%s", task.pk, task.agent, call.pk, self.actor.name)
        return Made(call, is_new=True)
