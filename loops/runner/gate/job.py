"""The run that the gate gives to one step of one call.

Several jobs run side by side, under the one lease of the worker that drives their session. So each has its own copy of
the task, and reads it anew before it records anything.
"""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.utils import timezone

from loops.core.vocabulary import Status
from loops.models import GateCall, Operation, Proposal, Task, ToolResult
from loops.models.db import writing
from loops.models.prepared import Prepared, given
from loops.runner import messages
from loops.runner.gate import ready
from loops.runner.run import BaseRun, Overtaken, Released, Run

_STILL_HELD = Prepared(
    lambda: (
        Task.objects.select_for_update(no_key=True)
        .filter(pk=given(Task, "id"), holder=given(Task, "holder"))
        .values("status", "stopping", "detail", "executions", "sensitive")
    )
)
_RESULT = Prepared(lambda: ToolResult.objects.filter(proposal=given(ToolResult, "proposal")).values_list("pk"))


class Job(BaseRun):
    # A later call may have brought a secret, or named someone who now counts as an author.
    changed_by_others = (*BaseRun.changed_by_others, "acted_for", "sensitive")

    def __init__(self, session: Run, proposal: Proposal) -> None:
        super().__init__(copy.copy(session.task), session.agent, session.lease)
        self.proposal = proposal
        self.task.on_behalf_of = proposal.gate.on_behalf_of  # Each call names its own.

    @property
    def seconds_left(self) -> float:
        """A session has no budget of time."""
        return math.inf

    @contextmanager
    def progress(self, executions: int = 0, *, durable: bool = True, **changes: Any) -> Iterator[None]:
        """Record work, after reading what other jobs have changed. Raise `Overtaken` if the call was withdrawn."""
        with writing(durable=durable, savepoint=False):
            fresh = _STILL_HELD.first(id=self.task.pk, holder=self.lease.holder)
            if fresh is None:
                raise Released
            for field, value in fresh.items():
                setattr(self.task, field, value)
            if _RESULT.first(proposal=self.proposal.pk) is not None:
                raise Overtaken
            with super().progress(executions, **changes):
                yield

    def store_results(self) -> None:
        is_answered = bool(self.unsaved)
        super().store_results()
        if is_answered:
            ready.note_answered(self.task, self.proposal)

    def step_aside(self) -> None:
        """Only the session's own thread gives up the lease, and it does so once every job has ended."""
        if self.unsaved:
            self.save()
        self.wait(Status.QUEUED, timezone.now())

    def hear_late_messages(self) -> None:
        """A recording tells its session of a message after its own commit, and a crash may come between the two."""
        messages.hear_recordings(self.task, patient=False)

    def is_claimed(self, operation: Operation) -> bool:
        return GateCall.objects.get(proposal_id=operation.proposal_id).is_being_claimed
