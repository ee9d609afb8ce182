"""One worker's hold on one task. Every write that it makes first checks that it still holds the lease."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NoReturn

from django.utils import timezone

from loops.core.budget import Stop
from loops.core.results import Result, from_the_tool
from loops.core.vocabulary import Status, StopReason
from loops.models import Operation, Proposal, Task, ToolResult
from loops.models.db import set_low_priority, writing
from loops.models.plain_sql import insert
from loops.runner import tasks
from loops.runner.scheduling import capacity, pacing, slots
from loops.runner.scheduling.leases import Lease
from loops.tools.agent import Agent, AnyAgent
from loops.tools.screening import screen
from loops.tools.signature import Arguments


class Released(Exception):
    """The task is no longer this worker's: it waits, has ended, or was taken away."""


class BaseRun:
    """All that reads and writes need. The loop and the gate both have one."""

    changed_by_others: tuple[str, ...] = ("status", "due_at", "stopping", "detail")  # The task's fields.

    def __init__(self, task: Task, agent: AnyAgent, lease: Lease, slot: slots.Slot | None = None) -> None:
        self.task, self.agent, self.lease, self.slot = task, agent, lease, slot
        # These ride along with the next commit, which keeps a round of reads to two commits.
        self.unsaved: list[ToolResult] = []
        self.screened: dict[int, Arguments] = {}  # By position, for the round that this run itself accepted.
        self.restart_clock()

    def screen(self, proposal: Proposal) -> Arguments | Result:
        """A call from before this claim is screened anew: a deploy may lie between."""
        return self.screened.get(proposal.position) or screen(self.agent, proposal.tool, proposal.arguments)

    def restart_clock(self) -> None:
        """What has passed since the last commit was waiting, not work."""
        self._clock_zero = time.monotonic() - self.task.turn_seconds

    def charge(self, seconds: float) -> None:
        self._clock_zero -= seconds

    @property
    def seconds_left(self) -> float:
        return self.agent.budget.seconds - (time.monotonic() - self._clock_zero)

    @contextmanager
    def progress(self, executions: int = 0, *, durable: bool = True, **changes: Any) -> Iterator[None]:
        """A transaction that records work. `executions` counts the tools that are about to be entered."""
        if self.task.is_eval:
            pacing.let_live_work_pass()
        else:
            pacing.note_live_work()
        changes["turn_seconds"] = time.monotonic() - self._clock_zero
        if executions:
            changes["executions"] = self.task.executions + executions
        with writing(durable=durable, savepoint=False):
            if not tasks.advance(self.task, self.lease.holder, **changes):
                raise Released
            yield
            self.store_results()

    def save(self, **changes: Any) -> None:
        with self.progress(**changes):
            pass

    def store_results(self) -> None:
        """Inside `progress`, which otherwise does this last."""
        if self.unsaved:
            insert(self.unsaved)
            self.task.note_sensitive(from_the_tool(result.outcome, result.text) for result in self.unsaved)
            self.unsaved = []

    @contextmanager
    def locked(self) -> Iterator[None]:
        """A transaction that records no work, and sees what people have done to the task meanwhile."""
        with writing():
            self.renew_lease(*self.changed_by_others)
            yield

    def renew_lease(self, *reading: str) -> None:
        if not tasks.fence(self.task, self.lease.holder, *reading, lease_until=tasks.lease_end()):
            raise Released

    def wait(self, status: Status, due_at: datetime | None = None, detail: str = "") -> None:
        """Let the task go. This returns only if there is news, and then the caller must look again."""
        with self.locked():
            parked = tasks.park(self.task, status, due_at, detail)
        if parked:
            raise Released

    def stop(self, why: Stop) -> NoReturn:
        with self.progress():
            self.store_results()
            tasks.stop(self.task, why)
        raise Released

    def yield_if_interrupted(self) -> None:
        """Where it is safe to hand the task to another worker."""
        while self.lease.interrupted.is_set():
            self._step_aside()

    def is_claimed(self, operation: Operation) -> bool:
        """Whether a caller waits to run this by_caller write. Ask in the transaction that dispatches it."""
        return False

    def hear_late_messages(self) -> None:
        """Just before a dispatch. In our own loop no message is late, since each takes effect as it is stored."""

    def _step_aside(self) -> None:
        if self.unsaved:
            self.save()
        self.wait(Status.QUEUED, timezone.now())

    def stop_if_out_of_time(self) -> None:
        if self.seconds_left <= 0:
            self.stop(Stop(StopReason.DEADLINE, f"The {self.agent.budget.seconds:g} s of working time are used."))


class Run(BaseRun):
    """Of a task whose model we ask."""

    agent: Agent

    def wait_for_turn(self) -> None:
        """Before each request to the model."""
        while self.slot and not (
            capacity.may_ask_model(self.task.agent, self.slot.lane) and slots.may_ask_model(self.slot)
        ):
            self._step_aside()
        set_low_priority(self.slot is not None)
