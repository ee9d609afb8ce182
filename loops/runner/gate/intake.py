"""Store what a caller sends. Each function that changes something needs the session's task locked."""

from django.db.models import Model, Q, QuerySet

from loops.core import results
from loops.core.digests import digest
from loops.core.jsontext import byte_size
from loops.core.results import Result
from loops.core.sameness import request_form
from loops.core.vocabulary import UNDISPATCHED, Code
from loops.models import Actor, AgentSnapshot, GateCall, Operation, Proposal, Round, Task, ToolResult
from loops.models.plain_sql import insert
from loops.models.prepared import Prepared, given
from loops.models.transcript import operation_of, result_of
from loops.runner import signals, tasks
from loops.runner.gate import ready
from loops.runner.writes import decide, moves
from loops.tools.agent import ExternalAgent
from loops.tools.screening import screen
from loops.tools.tool import WriteTool

_OPEN_CALLS = Prepared(
    lambda: (
        Proposal.objects.filter(task=given(Proposal, "task"), result=None)
        .select_related("gate", "operation")
        .order_by("id")
    )
)


def open_calls(task_id: str) -> list[Proposal]:
    """Return the session's calls that have no result yet, oldest first."""
    return _OPEN_CALLS.all(task=task_id)


def refusal_of(agent: ExternalAgent, tool: str, arguments: str) -> Result | None:
    """Return the call's refusal, if it has one. This runs the tool's validators, so ask before the task is locked."""
    size = byte_size(arguments)
    limit = agent.budget.argument_bytes
    if size > limit:
        return results.refusal(Code.INVALID_ARGUMENTS, f"The arguments have {size} bytes, and the limit is {limit}.")
    screened = screen(agent, tool, arguments)
    return screened if isinstance(screened, Result) else None


def request_digest(task: Task, tool: str, arguments: str) -> str:
    """A framework that replays a call writes its arguments out anew, so spacing and the order of keys do not count."""
    return digest([task.salt, tool, request_form(arguments)])


def add(task: Task, agent: ExternalAgent, setup: AgentSnapshot, call: GateCall, refusal: Result | None) -> None:
    """Store a new call as a round of its own. `call.proposal` has its id, tool and arguments."""
    proposal = call.proposal
    tool = agent.tools.get(proposal.tool)
    round_ = Round(task=task, number=task.requests + 1, setup=setup, finish_reason="tool_calls")
    proposal.task = task
    proposal.round = round_
    proposal.position = 0
    proposal.kind = tool.kind if tool else ""
    twins: list[GateCall] = []
    if isinstance(tool, WriteTool) and refusal is None:
        call.open_writes = [each.pk for each in open_calls(task.pk) if each.kind == "write"]
        if tool.repeatable or not tool.subject:  # Otherwise its subject shows whether it is a repeat.
            twins = list(_twins(task, call))
        call.twins = [twin.proposal_id for twin in twins]
    rows: list[Model] = [round_, proposal, call]
    if refusal:
        rows.append(ToolResult.of(proposal, refusal))
    insert(rows)
    for twin in twins:
        twin.twins.append(proposal.pk)
    if twins:
        GateCall.objects.bulk_update(twins, ["twins"])
    task.note_sensitive([proposal.arguments], agent.sensitive)
    tasks.add_call(task)
    signals.call_added.send(Task, task=task)
    if refusal:
        ready.note_answered(task, proposal)


def unfinished_writes(task: Task) -> QuerySet[GateCall]:
    """Select the writes that are open, or were put up for approval and whose end the caller has not heard of."""
    unheard = Q(proposal__result=None) | Q(proposal__operation__isnull=False, collected=False)
    return GateCall.objects.filter(unheard, proposal__task=task, proposal__kind="write").order_by("proposal_id")


def _twins(task: Task, call: GateCall) -> QuerySet[GateCall]:
    """Select the calls that this write may be a repeat of: its tool's unfinished writes, and equal requests.

    Requests are compared as they came, so one that is made again stays a repeat even if a person edited the first.
    """
    asked_before = GateCall.objects.filter(proposal__task=task, request_digest=call.request_digest)
    return unfinished_writes(task).filter(proposal__tool=call.proposal.tool) | asked_before


def has_unheard_result(call: GateCall) -> bool:
    """Whether this is a write with a result, or with news of a late failure, that its caller has yet to be given."""
    is_answered_write = call.proposal.kind == "write" and result_of(call.proposal) is not None
    return is_answered_write and (is_untold(call) or not call.collected)


def note_collected(call: GateCall) -> None:
    """Note that the caller has been given the call's result, and with it the news of any late failure."""
    GateCall.objects.filter(pk=call.pk).update(collected=True)
    call.collected = True
    if is_untold(call):
        moves.note(call.proposal.operation, model_was_told=True)


def note_unheard(call: GateCall) -> None:
    """Take `note_collected` back, because the caller had stopped listening."""
    GateCall.objects.filter(pk=call.pk).update(collected=False)
    if told := Operation.objects.filter(proposal=call.proposal_id, failed_late=True, model_was_told=True).first():
        moves.note(told, model_was_told=False)


def is_untold(call: GateCall) -> bool:
    """Whether the call's write failed after it was accepted, and the caller has yet to hear of that."""
    operation = operation_of(call.proposal)
    return operation is not None and operation.failed_late and not operation.model_was_told


def withdraw(task: Task, call: GateCall, actor: Actor) -> None:
    """Cancel a call for its caller. A call that has its result, or a write that was dispatched, stays as it is."""
    proposal = task.proposals.select_related("result", "operation").get(pk=call.proposal_id)
    refusal = results.refusal(Code.NOT_RUN, "This call was withdrawn before it had a result.")
    operation = operation_of(proposal)
    if operation and operation.state in UNDISPATCHED:
        decide.cancel(moves.read_operation(task, operation.pk), refusal, "The outside agent withdrew it.", actor)
    elif operation is None and result_of(proposal) is None:
        insert([ToolResult.of(proposal, refusal)])
        ready.note_answered(task, proposal)
    else:
        return
    tasks.resume(task)
