"""Every change of a task's status and lease.

A task is *due* when `due_at` has passed, and a worker then takes a *lease* on it, by writing its own name in `holder`.
Every later transaction of that worker begins with `fence`, which fails if the lease has gone to another. The worker
gives the lease up when the task must wait (`park`) or ends (`stop`), and loses it if it dies (`abandon`).

Whoever else changes the task, such as an approver, sets `due_at` (`resume`). That wakes a worker if the task has none.
If it has one, `due_at` is *news*: the worker must look again before it may park the task, so no wake-up is lost.

A task changes only while its row is locked, which `loops.models.task_locks` checks.
"""

import logging
import secrets
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from loops.audit import log as audit
from loops.core import results
from loops.core.budget import Stop
from loops.core.transitions import require_task_move
from loops.core.vocabulary import IN_DOUBT, OPEN, State, Status, StopReason
from loops.models import SYSTEM, AnyActor, Attempt, Operation, Task, ToolResult
from loops.models.db import writing
from loops.models.plain_sql import update_where
from loops.models.prepared import Prepared, given
from loops.models.task_locks import note_locked, require_locked
from loops.runner import signals
from loops.runner.gate import ready
from loops.runner.scheduling import broker, capacity
from loops.runner.scheduling.slots import Lane
from loops.runner.writes import decide, outcomes

log = logging.getLogger(__name__)
# This limit is a last resort. `isolation` finds a task that kills its worker much sooner, by running it in a child
# process, unless that child takes the worker down with it.
MAX_CRASHES = 20
_FREE_LOST_REQUESTS = 5  # For one round. Each may be billed, so even a task that only waits for its model has a limit.
_WORKER_LOST = "The worker was lost during the request."
THIS_PROCESS = secrets.token_hex(16)  # For `Task.runs_on`.
_OUTAGE_PAUSE = 2  # Seconds, which count as working time: so even an error that always recurs ends its task.
_WAITS_FOR_A_PERSON: dict[str | None, Status] = {
    State.PENDING: Status.AWAITING_APPROVAL,
    State.UNKNOWN: Status.NEEDS_RECONCILIATION,
}
_LET_GO: dict[str, Any] = {"holder": "", "lease_until": None, "asking_since": None, "draft": ""}
_FREE_AND_DUE = Prepared(
    lambda: (
        Task.objects.select_for_update(no_key=True, of=["self"])
        .select_related("requester")
        .filter(pk=given(Task, "id"), holder="", due_at__lte=given(Task, "due_at", "now"))
    )
)
_FIRST_OPEN_STATE = Prepared(
    lambda: (
        Operation.objects.filter(task=given(Operation, "task"), state__in=OPEN)
        .order_by("id")
        .values_list("state", flat=True)[:1]
    )
)


locked = Task.locked


def lease_end() -> datetime:
    return timezone.now() + timedelta(seconds=settings.LEASE_SECONDS)


def take_lease(task_id: str, holder: str, agents: list[str], lane: Lane = Lane.LIVE) -> Task | None:
    """Take the lease on a task that is due and free. Of two workers that try, the second gets None."""
    with writing():
        if not capacity.admits(task_id, lane):
            return None
        task = _FREE_AND_DUE.first(id=task_id, now=timezone.now())
        if task is None or task.agent not in agents or task.runs_on not in ("", THIS_PROCESS):
            return None
        taken = {"holder": holder, "lease_until": lease_end(), "due_at": None}
        update_where(Task, {"id": task_id}, taken)
        _set(task, taken)
        return task


def fence(task: Task, holder: str, *reading: str, **changes: Any) -> bool:
    """Lock the task and change it in one statement. Returns False, and stores nothing, if `holder` has lost the lease.

    The same statement learns of new messages, and reads the fields named in `reading` anew.
    """
    _set(task, changes)
    stored = update_where(Task, {"id": task.pk, "holder": holder}, changes, "has_waiting_messages", *reading)
    if stored is None:
        return False
    note_locked(task.pk)
    _set(task, stored)
    return True


def advance(task: Task, holder: str, **changes: Any) -> bool:
    """Like `fence`, for a worker that has made progress: the task is also marked as running."""
    if task.status != Status.RUNNING:
        require_task_move(task.status, Status.RUNNING)
        changes["status"] = Status.RUNNING
    if task.detail and not task.stopping:
        changes["detail"] = ""
    return fence(task, holder, updated_at=timezone.now(), **changes)


def note_waiting_messages(task: Task, any_wait: bool) -> None:
    _change(task, has_waiting_messages=any_wait)


def note_customer_wrote(task: Task, calls_before: int) -> None:
    """Record that the customer has written since an objection, or since a message that was refused.

    A message that a recording brings late may be older than either, and then it changes nothing.
    """
    is_after_objection = task.objected_in_round is not None and calls_before >= task.objected_in_round
    if is_after_objection:
        _change(task, objected_in_round=None)
    if task.has_missed_message and calls_before >= task.requests:
        _change(task, has_missed_message=False)


def note_missed_message(task: Task) -> None:
    _change(task, has_missed_message=True)


def note_change(task: Task) -> None:
    """Move `updated_at`, so that the task's open pages look again."""
    _change(task)


def begin_turn(task: Task) -> None:
    """Give the task a new budget, as each message of a user does."""
    _change(task, turn_requests=0, turn_calls=0, turn_seconds=0, failures=0)


def take_from_worker(task: Task) -> None:
    """End the worker's lease. Whatever it was doing is dropped, and the next one starts from what is stored."""
    _note_lost_request(task, "A new message interrupted the request.")
    _make_due(task, status=Status.QUEUED, detail="", **_LET_GO)


def reopen(task: Task) -> None:
    """Queue a task that is new or has ended. Its working time starts anew, since a failure may have used it all."""
    _make_due(
        task,
        status=Status.QUEUED,
        stop_reason="",
        detail="",
        trace="",
        ended_at=None,
        failures=0,
        crashes=0,
        turn_seconds=0,
    )


def add_call(task: Task) -> None:
    """Count a session's new round, which has one call, and have a worker look at it."""
    counts: dict[str, Any] = {"requests": task.requests + 1, "calls": task.calls + 1}
    if task.has_ended:
        _change(task, **counts)
        reopen(task)
    elif task.status == Status.AWAITING_CALLER:
        _make_due(task, status=Status.QUEUED, **counts)
    else:
        _make_due(task, **counts)


def give_up_identity(task: Task) -> None:
    """Make the next call that would have found this session begin a new one."""
    _change(task, identity=None)


def resume(task: Task) -> None:
    """Have a worker look at the task, because one of its operations has changed.

    If the task was waiting for a write's outcome only in order to stop, it ends here.
    """
    if task.has_ended:
        _change(task)
    elif task.stopping and not task.operations.filter(state__in=IN_DOUBT).exists():
        _end(task, Stop(StopReason(task.stopping), task.detail), SYSTEM)
    elif task.status == Status.RUNNING:
        _make_due(task)
    else:
        first = _FIRST_OPEN_STATE.first(task=task.pk)
        _make_due(task, write=first == State.APPROVED, status=_WAITS_FOR_A_PERSON.get(first, Status.QUEUED))


def take_news(task: Task) -> bool:
    """Tell the task's worker whether someone else has changed something since it last asked."""
    has_news = task.due_at is not None
    if has_news:
        _change(task, due_at=None)
    return has_news


def park(task: Task, status: Status, due_at: datetime | None, detail: str) -> bool:
    """Give up the lease on a task that must wait. Returns False instead if there is news to look at first."""
    if take_news(task):
        return False
    if task.stopping:  # Its detail says why it is being stopped, and is needed when it ends.
        detail = task.detail
    _change(task, status=status, due_at=due_at, detail=detail, crashes=0, **_LET_GO)
    return True


def stop(task: Task, why: Stop, actor: AnyActor = SYSTEM, trace: str = "") -> None:
    """End the task, taking it from its worker if need be. While a write's outcome is open, the end waits for it."""
    if trace:
        _change(task, trace=trace)
    in_doubt = False
    for operation in task.operations.filter(state__in=OPEN).select_related("proposal").order_by("id"):
        if operation.state in IN_DOUBT:
            in_doubt = True
            continue
        decide.cancel(operation, results.not_run(why.reason), f"The task stopped: {why.reason}.", actor)
        if operation.state in IN_DOUBT:  # The database has gone back in time, so a worker must find out.
            in_doubt = True
            resume(task)
    if not in_doubt:
        _end(task, why, actor)
    elif not task.stopping:
        _change(task, stopping=why.reason, detail=why.detail)
        if task.is_session:  # Its caller waits for each call, and not for the end.
            _answer_open_calls(task, why, operation=None)


def abandon(task: Task, *, trace: str = "", blame: str = "") -> None:
    """Take a task from a worker that is gone, for another to carry on.

    It is stopped instead if our engine failed with this `trace`, or if it killed its process, as `blame` explains.
    """
    for operation in task.operations.filter(state=State.DISPATCHED, by_caller=False):
        outcomes.doubt(operation, "The server stopped while the tool was running.")
    crashes = task.crashes if _was_only_waiting(task) else task.crashes + 1
    _note_lost_request(task, "An internal error ended the request." if trace else _WORKER_LOST)
    _change(task, crashes=crashes, **_LET_GO)
    log.warning("task=%s lost its worker, crashes=%d", task.pk, task.crashes)
    if not (trace or blame) and task.crashes < MAX_CRASHES:
        _make_due(task, status=Status.QUEUED)
        return
    detail = blame if trace or blame else f"{task.crashes} workers in a row were lost while they worked on this task."
    stop(task, Stop(StopReason.INTERNAL_ERROR, detail), trace=trace)
    if not task.has_ended:
        claimed = task.operations.filter(state=State.DISPATCHED).first()  # Its caller has until its deadline.
        _change(task, status=Status.NEEDS_RECONCILIATION, due_at=claimed.deadline if claimed else None)


def hand_back(task: Task) -> None:
    """Queue a task again whose worker lived while the database was away. That counts as no crash of the task's."""
    for operation in task.operations.filter(state=State.DISPATCHED, by_caller=False):
        outcomes.doubt(operation, "The database was away while the write was being sent.")
    _note_lost_request(task, "The database was away during the request.")
    again = timezone.now() + timedelta(seconds=_OUTAGE_PAUSE)
    _change(task, status=Status.QUEUED, due_at=again, turn_seconds=task.turn_seconds + _OUTAGE_PAUSE, **_LET_GO)


def bring_forward(task: Task) -> None:
    """Make everything about the task due now, because its times came from a clock that has since been set back."""
    for operation in task.operations.filter(state__in=OPEN, retry_at__isnull=False):
        outcomes.check_now(operation)
    if task.holder:
        _change(task, lease_until=lease_end())
    else:
        _make_due(task)


def _answer_open_calls(task: Task, why: Stop, **which: Any) -> None:
    unanswered = list(task.proposals.filter(result=None, **which))
    ToolResult.objects.bulk_create(ToolResult.of(proposal, results.not_run(why.reason)) for proposal in unanswered)
    for proposal in unanswered:
        ready.note_answered(task, proposal)


def _end(task: Task, why: Stop, actor: AnyActor) -> None:
    _answer_open_calls(task, why)
    _note_lost_request(task, "The task was stopped during the request.")
    status = Status.COMPLETED if why.reason in (StopReason.FINAL_ANSWER, StopReason.SESSION_IDLE) else Status.STOPPED
    _change(
        task,
        status=status,
        stop_reason=why.reason,
        detail=why.detail,
        stopping="",
        ended_at=timezone.now(),
        due_at=None,
        runs_on="",
        **_LET_GO,
    )
    audit.task_ended(task, actor)
    signals.task_ended.send(Task, task=task)
    log.info("task=%s agent=%s stop=%s requests=%d", task.pk, task.agent, why.reason, task.requests)


def _was_only_waiting(task: Task) -> bool:
    """A task that waits for its model runs none of its tools or hooks, so it is no suspect when its worker dies."""
    if task.asking_since is None:
        return False
    lost = Attempt.objects.filter(task=task, round_number=task.requests + 1, error=_WORKER_LOST)
    return lost.count() < _FREE_LOST_REQUESTS


def _note_lost_request(task: Task, error: str) -> None:
    """If a request to the model was under way, record it as an attempt, since it may have been billed."""
    if task.asking_since:
        Attempt.objects.create(
            task=task, round_number=task.requests + 1, started_at=task.asking_since, error=error, possibly_billed=True
        )


def _make_due(task: Task, *, write: bool = False, **changes: Any) -> None:
    _change(task, due_at=timezone.now(), **changes)
    if not (task.holder or task.runs_on):
        transaction.on_commit(lambda: broker.wake(task.pk, task.agent, write=write))


def _change(task: Task, **changes: Any) -> None:
    require_locked(task.pk)
    if "status" in changes:
        require_task_move(task.status, changes["status"])
    changes["updated_at"] = timezone.now()
    update_where(Task, {"id": task.pk}, changes)
    _set(task, changes)


def _set(task: Task, values: dict[str, Any]) -> None:
    for name, value in values.items():
        setattr(task, name, value)
