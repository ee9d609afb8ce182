"""Carry a session on for as long as any of its calls has work.

A call that waits must hold up no read, so each step is a job on a thread of its own: any number of reads, one write
that is being put up for approval, and one that is being sent or reconciled. This thread only starts them.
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
from loops.runner.gate.job import Job, Waits
from loops.runner.run import BaseRun, Released
from loops.runner.writes import by_policy, refresh
from loops.runner.writes.dispatch import Overtaken, dispatch, take_turn
from loops.runner.writes.propose import propose
from loops.runner.writes.reconcile import reconcile

IDLE = timedelta(minutes=30)
_threads = futures.ThreadPoolExecutor(1000, thread_name_prefix="gate")  # A thread is made only when all are busy.


class Step(NamedTuple):
    lane: str  # One step runs in each lane at a time.
    proposal: Proposal
    work: Callable[[Job], None]


def drive(run: BaseRun) -> None:
    session = _Session(run)
    try:
        session.drive()
    finally:
        if session.running:  # The lease is kept until a write that is under way has been recorded.
            run.lease.interrupt()
            release_connection()
            futures.wait(session.running)


class _Session:
    def __init__(self, run: BaseRun) -> None:
        self.run = run
        self.running: dict[futures.Future[None], tuple[Step, int]] = {}
        self._waiting: dict[int, Waits] = {}  # By proposal, until its time comes or there is news.
        self._news = 0  # How often someone else has changed the session.
        self._is_idle = run.task.status == Status.AWAITING_CALLER  # Whoever has news for it changes that status.

    def drive(self) -> None:
        if self.run.task.crashes:  # Whoever was claiming may have been lost with the worker.
            with self.run.locked():
                claims.drop(self.run.task)
        while True:
            looked_at = timezone.now()
            calls = open_calls(self.run.task.pk)
            self._is_idle &= not (calls or self._news)
            if not self.run.lease.interrupted.is_set():
                self._start(calls)
            if self.running:
                # What was due already and got no job must wait for a job to end, so its time wakes nobody.
                later = [time for time in self._due_times(calls) if time > looked_at]
                self._watch(min(later, default=None))
            else:
                self.run.yield_if_interrupted()
                self._rest(calls)
                self._hear()

    def _start(self, calls: Sequence[Proposal]) -> None:
        self._waiting = {pk: waits for pk, waits in self._waiting.items() if not waits.is_over}
        for step in _steps(calls):
            busy = any(step.lane == other.lane or step.proposal == other.proposal for other, _ in self.running.values())
            if not busy and step.proposal.pk not in self._waiting:
                self.running[_threads.submit(_do, Job(self.run, step.proposal), step)] = step, self._news

    def _watch(self, until: datetime | None) -> None:
        """Sleep until a job has ended, there is news, or something is due. The sleep asks the database nothing."""
        release_connection()
        lease = self.run.lease
        seconds = None if until is None else max((until - timezone.now()).total_seconds(), 0)
        done, _ = futures.wait([*self.running, lease.news], seconds, futures.FIRST_COMPLETED)
        for future in done & self.running.keys():
            step, news = self.running.pop(future)
            try:
                future.result()
            except Waits as waits:
                if news == self._news:  # Otherwise what it waits for may have come meanwhile.
                    self._waiting[step.proposal.pk] = waits
        if lease.news.done():
            lease.await_more_news()
            with self.run.locked():
                has_news = tasks.take_news(self.run.task)
            if has_news:
                self._hear()

    def _hear(self) -> None:
        self._news += 1
        self._waiting.clear()

    def _due_times(self, calls: Sequence[Proposal]) -> list[datetime]:
        """The times at which the calls that have no job now will need one."""
        busy = {step.proposal.pk for step, _ in self.running.values()}
        times = [self._waiting[call.pk].due_at for call in calls if call.pk in self._waiting]
        for operation in send_order.operations_of([call for call in calls if call.pk not in busy]):
            if operation.state == State.DISPATCHED and operation.by_caller:
                times.append(operation.deadline)
            elif operation.waits_its_turn:
                times.append(by_policy.turn_comes_at(send_order.writes_before(operation, calls)))
        return [time for time in times if time]

    def _rest(self, calls: Sequence[Proposal]) -> None:
        """Let the task go. This returns only if there is news."""
        if calls:
            status, detail = self._standing(calls)
            return self.run.wait(status, min(self._due_times(calls), default=None), detail)
        task = self.run.task
        if not self._is_idle:
            return self.run.wait(Status.AWAITING_CALLER, timezone.now() + IDLE)
        with self.run.locked():
            if tasks.take_news(task):
                return None
            tasks.advance(task, self.run.lease.holder)
            tasks.stop(task, Stop(StopReason.SESSION_IDLE))
        raise Released

    def _standing(self, calls: Sequence[Proposal]) -> tuple[Status, str]:
        states = {operation.state for operation in send_order.operations_of(calls)}
        detail = next((self._waiting[call.pk].detail for call in calls if call.pk in self._waiting), "")
        if State.UNKNOWN in states:
            return Status.NEEDS_RECONCILIATION, ""
        if State.PENDING in states:
            return Status.AWAITING_APPROVAL, detail
        return (Status.QUEUED, detail) if detail else (Status.AWAITING_CALLER, "")


def _steps(calls: Sequence[Proposal]) -> Iterator[Step]:
    """All that could be done now, in the order of the calls."""
    next_to_send = send_order.next_to_send(calls)
    for call in calls:
        if (operation := operation_of(call)) is None:
            yield Step(f"read {call.pk}", call, _read) if call.kind == "read" else Step("propose", call, _propose)
        elif refresh.is_due(operation):
            yield _on(f"write {call.pk}", operation, refresh.refresh)
        elif operation.state == State.UNKNOWN:
            yield _on(f"write {call.pk}", operation, reconcile)
        elif operation.state == State.DISPATCHED and operation.by_caller:
            if operation.deadline <= timezone.now():
                yield _on(f"write {call.pk}", operation, claims.give_up_on)
        elif operation.waits_its_turn:
            if by_policy.has_its_turn(send_order.writes_before(operation, calls)):
                yield _on(f"write {call.pk}", operation, take_turn)
        elif operation == next_to_send:
            yield _on("send", operation, claims.answer if operation.by_caller else dispatch)
        elif operation.by_caller and (operation.claim or call.gate.is_being_claimed):
            yield _on(f"write {call.pk}", operation, claims.let_go)


def _on(lane: str, operation: Operation, work: Callable[[Job, Operation], None]) -> Step:
    def step(job: Job) -> None:
        operation.task = job.task
        work(job, operation)

    return Step(lane, operation.proposal, step)


def _read(job: Job) -> None:
    reads.run_reads(job, [job.proposal])
    job.save(durable=False)  # As in our own loop: after a power cut, a read may run again.


def _propose(job: Job) -> None:
    propose(job, [job.proposal])


def _do(job: Job, step: Step) -> None:
    set_low_priority(
        step.lane != "send"
    )  # Or hundreds of reads would queue before an approved write.
    try:
        with suppress(Overtaken):
            step.work(job)
    finally:
        close_old_connections()
        signals.step_ended.send(Job, task_id=job.task.pk)
