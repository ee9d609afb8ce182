"""What the two schedulers, our own loop and the gate, share with the steps that they run.

A *step* takes one call a little further: it runs reads, or it proposes, dispatches or reconciles a write. A *scheduler*
chooses the next step. Steps do not know which scheduler runs them. Each is given a `BaseRun`, stores everything through
it, and ends in one of four ways:

- It returns. Something was stored, and the scheduler chooses again.
- It raises `Overtaken`. Someone changed the call meanwhile, so the scheduler reads it anew.
- It raises `Waiting`, by calling `run.wait`. The call cannot go on yet. The loop then parks the whole task, and the
  gate sets only that call aside.
- It raises `Released`. The task is no longer this worker's, so the scheduler ends too.

A scheduler, for its part, supplies the four abstract members of `BaseRun`. `Run` does so for a whole task, and
`gate.job.Job` for one call of a session.

Every transaction of a run first checks that the worker still has the task's lease. So a worker that wakes from a freeze
cannot overwrite its successor.
"""

import time
from abc import ABC, abstractmethod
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


class Overtaken(Exception):
    """The call or its operation changed after it was read, so what was learned about it is void."""


class Waiting(Exception):
    """A call cannot go on until `due_at`, or until there is news. `status` and `detail` tell people why."""

    def __init__(self, status: Status, due_at: datetime | None, detail: str) -> None:
        super().__init__(detail)
        self.status = status
        self.due_at = due_at
        self.detail = detail
        self.since = timezone.now()


class BaseRun(ABC):
    """One worker's work on one task, as a step sees it."""

    # The task's fields that `locked` reads anew, because people and other processes change them.
    changed_by_others: tuple[str, ...] = ("status", "due_at", "stopping", "detail")

    def __init__(self, task: Task, agent: AnyAgent, lease: Lease) -> None:
        self.task = task
        self.agent = agent
        self.lease = lease
        # These results are stored with the next commit, which keeps a round of reads to two commits.
        self.unsaved: list[ToolResult] = []
        self.screened: dict[int, Arguments] = {}  # By position, for the round that this run itself accepted.
        self.restart_clock()

    @property
    @abstractmethod
    def seconds_left(self) -> float:
        """How much of the task's working time is left."""

    @abstractmethod
    def step_aside(self) -> None:
        """Leave the work to whichever worker comes next. This may return if the task has news."""

    @abstractmethod
    def is_claimed(self, operation: Operation) -> bool:
        """Whether a caller waits to run this by_caller write. Ask in the transaction that dispatches it."""

    @abstractmethod
    def hear_late_messages(self) -> None:
        """Let each message that has not yet reached the task take effect. It is called just before a dispatch."""

    def wait(self, status: Status, due_at: datetime | None = None, detail: str = "") -> NoReturn:
        """End the step, because its call cannot go on yet. Call it outside any transaction."""
        raise Waiting(status, due_at, detail)

    def screen(self, proposal: Proposal) -> Arguments | Result:
        """Return the call's validated arguments, or its refusal.

        A call from before this lease is screened anew, because a deploy may have changed its tool since.
        """
        if proposal.position in self.screened:
            return self.screened[proposal.position]
        return screen(self.agent, proposal.tool, proposal.arguments)

    def restart_clock(self) -> None:
        """Do not count the time since the last commit as working time: it was spent waiting."""
        self._clock_zero = time.monotonic() - self.task.turn_seconds

    def charge(self, seconds: float) -> None:
        """Add these seconds to the working time that the task has used."""
        self._clock_zero -= seconds

    @contextmanager
    def progress(self, executions: int = 0, *, durable: bool = True, **changes: Any) -> Iterator[None]:
        """Open a transaction that records work: the task's `changes`, the working time and the unsaved results.

        `executions` counts the tools that are about to be entered. `durable` is as in `writing`.
        """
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
        """Store the unsaved results now, inside `progress`. Otherwise `progress` stores them last."""
        if self.unsaved:
            insert(self.unsaved)
            for result in self.unsaved:
                result.save_pictures(self.task)
            self.task.note_sensitive(from_the_tool(result.outcome, result.text) for result in self.unsaved)
            self.unsaved = []

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Open a transaction that records no work, and read what people have done to the task meanwhile."""
        with writing():
            self.renew_lease(*self.changed_by_others)
            yield

    def renew_lease(self, *reading: str) -> None:
        """Extend the lease and read the named fields of the task anew, or raise `Released`."""
        if not tasks.fence(self.task, self.lease.holder, *reading, lease_until=tasks.lease_end()):
            raise Released

    def stop(self, why: Stop) -> NoReturn:
        with self.progress():
            self.store_results()
            tasks.stop(self.task, why)
        raise Released

    def stop_if_out_of_time(self) -> None:
        if self.seconds_left <= 0:
            self.stop(Stop(StopReason.DEADLINE, f"The {self.agent.budget.seconds:g} s of working time are used."))

    def yield_if_interrupted(self) -> None:
        """Step aside if the lease is lost or the process is stopping. Call it where another worker can take over."""
        while self.lease.interrupted.is_set():
            self.step_aside()


class Run(BaseRun):
    """The work on a whole task. The loop gives it to each step. The gate makes a `Job` from it for each."""

    agent: Agent  # A session has an ExternalAgent here, but nothing asks that one for a model.

    def __init__(self, task: Task, agent: AnyAgent, lease: Lease, slot: slots.Slot | None = None) -> None:
        super().__init__(task, agent, lease)
        self.slot = slot  # None if the task runs on a command's thread, and not on one of a worker's.

    @property
    def seconds_left(self) -> float:
        return self.agent.budget.seconds - (time.monotonic() - self._clock_zero)

    def step_aside(self) -> None:
        if self.unsaved:
            self.save()
        self.park(Status.QUEUED, timezone.now())

    def is_claimed(self, operation: Operation) -> bool:
        """Our own loop has no caller."""
        return False

    def hear_late_messages(self) -> None:
        """In our own loop no message is late, since each takes effect as it is stored."""

    def park(self, status: Status, due_at: datetime | None, detail: str = "") -> None:
        """Give up the lease and raise `Released`. Only a scheduler does this.

        If the task has news, the lease is kept and this returns, so that the scheduler looks again.
        """
        with self.locked():
            parked = tasks.park(self.task, status, due_at, detail)
        if parked:
            raise Released

    def step_aside_unless_model_may_be_asked(self) -> None:
        """Keep to the limits on running tasks, both the agent's and this process's."""
        if self.slot is not None:
            while not (capacity.may_ask_model(self.task.agent, self.slot.lane) and slots.may_ask_model(self.slot)):
                self.step_aside()
        set_low_priority(self.slot is not None)
