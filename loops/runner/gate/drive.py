"""The gate's scheduler, which carries a session on for as long as any of its calls has work.

Our own loop answers calls in order, so its whole task waits when one call does. A session cannot work like that: its
caller sends calls whenever it likes, and a write that waits for a person must hold up no read. So each step runs as a
`Job` on a thread of its own, and the worker's thread only goes round this cycle:

- Read the open calls, and work out the next step of each (`_steps`).
- Start each step whose *track* is free. Writes are proposed on one track and sent on another, so each of the two
  happens one at a time and in order. Every other step has a track of its own.
- Sleep until a job ends, something is due, or there is *news*: a change to the session by anyone else.

A step that raises `Waiting` sets its call aside until its time comes or there is news. When no job is running the task
is parked, and it holds no worker until then. A session that has had no open call for `IDLE` is ended.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db import close_old_connections
from django.utils import timezone

from loops.core.budget import Stop
from loops.core.vocabulary import State, Status, StopReason
from loops.models import Operation, Proposal
from loops.models.db import release_connection, set_low_priority
from loops.models.transcript import operation_of
from loops.runner import reads, signals, tasks
from loops.runner.gate import claims, send_order
from loops.runner.gate.intake import open_calls
from loops.runner.gate.job import Job
from loops.runner.run import Overtaken, Released, Run, Waiting
from loops.runner.writes import by_policy
from loops.runner.writes.dispatch import dispatch, refresh, refresh_is_due, take_turn
from loops.runner.writes.propose import propose
from loops.runner.writes.reconcile import reconcile

IDLE = timedelta(minutes=30)
_PROPOSE_TRACK = "propose"
_SEND_TRACK = "send"
_threads = futures.ThreadPoolExecutor(1000, thread_name_prefix="gate")  # A thread is made only when all are busy.


class Step(NamedTuple):
    track: str  # One step runs on each track at a time.
    proposal: Proposal
    work: Callable[[Job], None]


class _Started(NamedTuple):
    step: Step
    news_count: int  # The session's count at the time that the step was started.


def drive(run: Run) -> None:
    session = _Session(run)
    try:
        session.drive()
    finally:
        if session.running:  # The lease is kept until a write that is under way has been recorded.
            run.lease.interrupt()
            release_connection()
            futures.wait(session.running)


class _Session:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.running: dict[futures.Future[None], _Started] = {}
        self._set_aside: dict[int, Waiting] = {}  # By the proposal's id.
        self._news_count = 0
        # Whoever has news for an idle session changes this status. So if it stands, only the idle timer woke us.
        self._is_idle = run.task.status == Status.AWAITING_CALLER

    def drive(self) -> None:
        if self.run.task.crashes:  # Whoever was claiming may have been lost with the worker.
            with self.run.locked():
                claims.drop(self.run.task)
        while True:
            looked_at = timezone.now()
            calls = open_calls(self.run.task.pk)
            if calls or self._news_count:
                self._is_idle = False
            if not self.run.lease.interrupted.is_set():
                self._start_jobs(calls)
            if self.running:
                # A call that was due already and got no job must wait for a job to end, so its time is left out.
                later = [time for time in self._due_times(calls) if time > looked_at]
                self._sleep(until=min(later, default=None))
            else:
                self.run.yield_if_interrupted()
                self._park_or_end(calls)
                self._note_news()

    def _start_jobs(self, calls: Sequence[Proposal]) -> None:
        self._set_aside = {pk: waiting for pk, waiting in self._set_aside.items() if not _is_over(waiting)}
        for step in _steps(calls):
            if step.proposal.pk not in self._set_aside and not self._clashes(step):
                future = _threads.submit(_do, Job(self.run, step.proposal), step)
                self.running[future] = _Started(step, self._news_count)

    def _clashes(self, step: Step) -> bool:
        """Whether a job is running on the same track, or for the same call."""
        return any(step.track == other.track or step.proposal == other.proposal for other, _ in self.running.values())

    def _sleep(self, until: datetime | None) -> None:
        """Sleep until a job has ended, there is news, or something is due. The sleep asks the database nothing."""
        release_connection()
        lease = self.run.lease
        seconds = None if until is None else max((until - timezone.now()).total_seconds(), 0)
        done, _ = futures.wait([*self.running, lease.news], seconds, futures.FIRST_COMPLETED)
        for future in done & self.running.keys():
            started = self.running.pop(future)
            try:
                future.result()
            except Waiting as waiting:
                if started.news_count == self._news_count:  # Otherwise what it waits for may have come meanwhile.
                    self._set_aside[started.step.proposal.pk] = waiting
        if lease.news.done():
            lease.await_more_news()
            with self.run.locked():
                has_news = tasks.take_news(self.run.task)
            if has_news:
                self._note_news()

    def _note_news(self) -> None:
        """News may be what any call was waiting for, so each is tried again."""
        self._news_count += 1
        self._set_aside.clear()

    def _waits_of(self, calls: Sequence[Proposal]) -> list[Waiting]:
        return [self._set_aside[call.pk] for call in calls if call.pk in self._set_aside]

    def _due_times(self, calls: Sequence[Proposal]) -> list[datetime]:
        """Return the times at which the calls that have no job now will need one."""
        busy = {step.proposal.pk for step, _ in self.running.values()}
        times = [waiting.due_at for waiting in self._waits_of(calls)]
        for operation in send_order.operations_of([call for call in calls if call.pk not in busy]):
            if operation.state == State.DISPATCHED and operation.by_caller:
                times.append(operation.deadline)
            elif operation.waits_its_turn:
                times.append(by_policy.turn_comes_at(send_order.writes_before(operation, calls)))
        return [time for time in times if time]

    def _park_or_end(self, calls: Sequence[Proposal]) -> None:
        """Park the task, or end it if it has been idle for long enough. This returns only if there is news."""
        if calls:
            status, detail = self._status_while_parked(calls)
            self.run.park(status, min(self._due_times(calls), default=None), detail)
        elif not self._is_idle:
            self.run.park(Status.AWAITING_CALLER, timezone.now() + IDLE)
        else:
            task = self.run.task
            with self.run.locked():
                if tasks.take_news(task):
                    return
                tasks.advance(task, self.run.lease.holder)
                tasks.stop(task, Stop(StopReason.SESSION_IDLE))
            raise Released

    def _status_while_parked(self, calls: Sequence[Proposal]) -> tuple[Status, str]:
        """Return the status and its detail. Of all that the calls wait for, it names what most needs a person."""
        states = {operation.state for operation in send_order.operations_of(calls)}
        waits = self._waits_of(calls)
        detail = waits[0].detail if waits else ""
        if State.UNKNOWN in states:
            return Status.NEEDS_RECONCILIATION, ""
        if State.PENDING in states:
            return Status.AWAITING_APPROVAL, detail
        if detail:
            return Status.QUEUED, detail
        return Status.AWAITING_CALLER, ""


def _is_over(waiting: Waiting) -> bool:
    """Whether the time that a call was waiting for has come.

    A wait that was due from its start is never over. That is how a step asks for another worker, so to try it again
    here would only spin.
    """
    return waiting.due_at is not None and waiting.since < waiting.due_at <= timezone.now()


def _steps(calls: Sequence[Proposal]) -> Iterator[Step]:
    """Yield the next step of each call that has one now, in the order of the calls."""
    next_to_send = send_order.next_to_send(calls)
    for call in calls:
        operation = operation_of(call)
        own_track = f"call {call.pk}"
        if operation is None:
            if call.kind == "read":
                yield Step(own_track, call, _read)
            else:
                yield Step(_PROPOSE_TRACK, call, _propose)
        elif refresh_is_due(operation):
            yield _write_step(own_track, operation, refresh)
        elif operation.state == State.UNKNOWN:
            yield _write_step(own_track, operation, reconcile)
        elif operation.state == State.DISPATCHED and operation.by_caller:
            if operation.deadline <= timezone.now():
                yield _write_step(own_track, operation, claims.give_up_on)
        elif operation.waits_its_turn:
            if by_policy.has_its_turn(send_order.writes_before(operation, calls)):
                yield _write_step(own_track, operation, take_turn)
        elif operation == next_to_send:
            yield _write_step(_SEND_TRACK, operation, claims.answer if operation.by_caller else dispatch)
        elif operation.by_caller and (operation.claim or call.gate.is_being_claimed):
            # It is not next, yet it holds its subject (the column `claim`) or has a caller waiting.
            yield _write_step(own_track, operation, claims.let_go)


def _write_step(track: str, operation: Operation, work: Callable[[Job, Operation], None]) -> Step:
    def step(job: Job) -> None:
        operation.task = job.task
        work(job, operation)

    return Step(track, operation.proposal, step)


def _read(job: Job) -> None:
    reads.run_reads(job, [job.proposal])
    job.save(durable=False)  # As in our own loop: after a power cut, a read may run again.


def _propose(job: Job) -> None:
    propose(job, [job.proposal])


def _do(job: Job, step: Step) -> None:
    set_low_priority(step.track != _SEND_TRACK)  # An approved write must not queue behind reads.
    try:
        with suppress(Overtaken):
            step.work(job)
    finally:
        close_old_connections()
        signals.step_ended.send(Job, task_id=job.task.pk)
