"""Keep the list of writes that have become *ready*, from which a paused agent learns when to resume.

A write is ready when it gets its result, when it becomes claimable, and when it fails after it was accepted. Each time
it gets a row in `ReadyCall`, in the transaction of the change itself and with its session locked.

A reader remembers only the last row that it saw, so no row may ever appear before that one. PostgreSQL gives out ids
before it commits, and commits in any order. So a row is added under the audit log's lock, which is held until the
commit, and which every move of a write takes anyway.
"""

from datetime import timedelta

from django.utils import timezone

from loops.audit.models import Head
from loops.core.vocabulary import IN_DOUBT, OPEN, State
from loops.models import GateCall, Operation, Proposal, ReadyCall, Task, WriteSwitch
from loops.models.db import writing
from loops.models.plain_sql import insert
from loops.models.prepared import Prepared, given
from loops.runner.gate import send_order

KEPT_FOR = timedelta(days=7)
RELIST_SECONDS = 10
_IN_SEND_ORDER = Prepared(
    lambda: (
        Proposal.objects.filter(task=given(Proposal, "task"), operation__state__in=sorted({State.APPROVED, *IN_DOUBT}))
        .select_related("gate", "operation")
        .order_by("id")
    )
)


def note_answered(task: Task, proposal: Proposal) -> None:
    """List a session's call that has just been given its result, if it is a write."""
    if task.is_session and proposal.kind == "write":
        _add(task, proposal.gate)


def note_move(operation: Operation, was: str) -> None:
    """List whatever an operation's move from the state `was` has made ready: itself, or a write that it held up."""
    if not operation.task.is_session:
        return
    has_its_result = was in OPEN and operation.state not in OPEN
    has_failed_late = (was, operation.state) == (State.ACCEPTED, State.FAILED)
    if has_its_result or has_failed_late:
        _add(operation.task, operation.proposal.gate)
    if operation.by_caller and was == State.APPROVED:
        unlist_claimable(operation)
    note_claimable(operation.task)


def note_claimable(task: Task) -> None:
    """List each of the session's writes that has become claimable since this was last called."""
    if not task.is_session:
        return
    calls = _IN_SEND_ORDER.all(task=task.pk)
    for proposal in calls:
        call = proposal.gate
        is_claimable = send_order.is_claimable(proposal.operation, calls) and not call.is_being_claimed
        if is_claimable != call.listed_as_claimable:
            GateCall.objects.filter(pk=call.pk).update(listed_as_claimable=is_claimable)
            if is_claimable:
                _add(task, call)


def unlist_claimable(operation: Operation) -> None:
    """Note that the news "claimable" has been used up, so that the write is listed again if it stays or becomes so."""
    GateCall.objects.filter(proposal_id=operation.proposal_id).update(listed_as_claimable=False)


def relist_claimable() -> None:
    """List the writes again whose claim came to nothing, as behind a pause or another write on the same subject.

    Their agents have paused again, and nothing else would wake them. This is done periodically and not at the refusal,
    since an agent would then claim and be refused in a tight loop.
    """
    unlisted = Operation.objects.filter(state=State.APPROVED, by_caller=True, proposal__gate__listed_as_claimable=False)
    task_ids = set(unlisted.values_list("task_id", flat=True))
    if task_ids and not WriteSwitch.is_paused():
        for task_id in task_ids:
            with Task.locked(task_id) as task:
                note_claimable(task)


def forget_old() -> None:
    old = ReadyCall.objects.filter(created_at__lt=timezone.now() - KEPT_FOR)
    while some := list(old.values_list("pk", flat=True)[:500]):
        with writing():
            ReadyCall.objects.filter(pk__in=some).delete()


def _add(task: Task, call: GateCall) -> None:
    assert task.requester_id
    Head.locked()
    insert([ReadyCall(call=call, account_id=task.requester_id, agent=task.agent)])
