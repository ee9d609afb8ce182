"""One step for one call of a session. Several run side by side, under the lease of the worker that drives it."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from django.utils import timezone

from loops.core.vocabulary import Status
from loops.models import GateCall, Operation, Proposal, Task, ToolResult
from loops.models.db import writing
from loops.models.prepared import Prepared, given
from loops.runner import messages
from loops.runner.run import BaseRun, Released
from loops.runner.writes.dispatch import Overtaken

_STILL_HELD = Prepared(
    lambda: (
        Task.objects.select_for_update(no_key=True)
        .filter(pk=given(Task, "id"), holder=given(Task, "holder"))
        .values("status", "stopping", "detail", "executions", "sensitive")
    )
)
_RESULT = Prepared(lambda: ToolResult.objects.filter(proposal=given(ToolResult, "proposal")).values_list("pk"))


class Waits(Exception):
    """Where the loop would let its task go, only this call waits."""

    def __init__(self, due_at: datetime | None, detail: str) -> None:
        super().__init__(detail)
        self.due_at, self.detail, self._since = due_at, detail, timezone.now()

    @property
    def is_over(self) -> bool:
        """Never if it was due from the start: that asks for another worker."""
        return self.due_at is not None and self._since < self.due_at <= timezone.now()


class Job(BaseRun):
    # A later call may have named someone who now counts as an author.
    changed_by_others = (*BaseRun.changed_by_others, "acted_for", "sensitive")

    def __init__(self, session: BaseRun, proposal: Proposal) -> None:
        super().__init__(copy.copy(session.task), session.agent, session.lease)
        self.proposal = proposal
        self.task.on_behalf_of = proposal.gate.on_behalf_of  # Each call names its own.

    @property
    def seconds_left(self) -> float:
        """A session has no budget of time."""
        return math.inf

    @contextmanager
    def progress(self, executions: int = 0, *, durable: bool = True, **changes: Any) -> Iterator[None]:
        """Other jobs change the task too, and the caller may have withdrawn this call."""
        with writing(durable=durable, savepoint=False):
            fresh = _STILL_HELD.first(id=self.task.pk, holder=self.lease.holder)
            if fresh is None:
                raise Released
            vars(self.task).update(fresh)
            if _RESULT.first(proposal=self.proposal.pk) is not None:
                raise Overtaken
            with super().progress(executions, **changes):
                yield

    def wait(self, status: Status, due_at: datetime | None = None, detail: str = "") -> None:
        raise Waits(due_at, detail)

    def hear_late_messages(self) -> None:
        """A recording tells its session of a message after its own commit, and a crash may come between the two."""
        messages.hear_recordings(self.task, patient=False)

    def is_claimed(self, operation: Operation) -> bool:
        return GateCall.objects.get(proposal_id=operation.proposal_id).is_being_claimed
