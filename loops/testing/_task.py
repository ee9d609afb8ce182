"""A task in a test, and the people who decide on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from django.utils import timezone

from loops.actions import decisions, settling, tasks
from loops.core import jsontext
from loops.core.vocabulary import UNSETTLED, State, StopReason
from loops.models import Actor, Operation, Proposal, Task
from loops.models.operations import UNACKNOWLEDGED
from loops.models.review import Review
from loops.models.transcript import answer_of, describe_call, load_transcript, operation_of, result_of, rounds_of
from loops.policy.declarations import Approvers
from loops.runner import agent_registry, worker
from loops.runner.scheduling import sweeper
from loops.runner.writes import reconcile
from loops.testing._script import Script
from loops.testing._world import Groups, World


@dataclass(frozen=True)
class Call:
    tool: str
    outcome: str | None
    code: str | None
    result: Any  # What the model was told, decoded.
    trace: str  # The traceback, if the tool or a hook raised.


@dataclass(frozen=True)
class Pending:
    tool: str
    arguments: dict[str, Any]
    summary: str
    changes: dict[str, list[Any]]
    approvals_needed: int
    runs_with: dict[str, Any] | None  # What the tool gets, if its validators change a value.
    needs: tuple[Approvers, ...]
    escalated: bool
    amount: Decimal | None
    currency: str | None


class ScriptedTask:
    """Each method acts as a person would in the console, and then works until the task ends or waits again."""

    status: str
    stop_reason: str | None
    answer: str | None
    calls: list[Call]
    _last_approver = "approver"

    def __init__(
        self, script: Script, prompt: str, context: dict[str, Any] | None, user: str, on_behalf_of: str, world: World
    ) -> None:
        __tracebackhide__ = True
        self._script = script
        self._user = user
        self.world = world
        self.requests = script.requests
        with self._acting(user) as actor:
            self._task = tasks.start(actor, script.agent.name, prompt, context=context, on_behalf_of=on_behalf_of)

    def __repr__(self) -> str:
        calls = ", ".join(f"{call.tool}: {call.code or call.outcome or 'open'}" for call in self.calls)
        return f"<task {self._standing}; calls: {calls or 'none'}>"

    @property
    def pending(self) -> Pending:
        """The first write that waits for a decision, as an approver sees it."""
        __tracebackhide__ = True
        first = self._first(State.PENDING)
        return Pending(
            tool=first.tool,
            arguments=jsontext.loads(first.arguments),
            summary=first.summary,
            changes=first.changes_by_label,
            approvals_needed=first.approvals_needed,
            runs_with=jsontext.loads(first.runs_with or "null"),
            needs=first.needed,
            escalated=Review(first).quorum.is_escalated,
            amount=Decimal(first.amount) if first.amount else None,
            currency=first.currency or None,
        )

    @property
    def states(self) -> list[str]:
        """The state of each write that was put up for approval, in the order in which they were proposed."""
        return list(self._task.operations.order_by("id").values_list("state", flat=True))

    def approve(self, *, by: str | None = None, groups: Groups = None, note: str = "", passkey: bool = False) -> None:
        """`by` is an account's name. It keeps the `groups` that it is given, for this task and those after it.

        With no `by`, someone approves who has had no hand in the write. With `passkey`, they sign their approval.
        """
        __tracebackhide__ = True
        operation = self._first(State.PENDING)
        if by is None:
            by = self._someone_uninvolved(operation)
            self._last_approver = by
        with self._acting(by, groups) as actor:
            signed = ""
            if passkey:
                device = self.world.passkey_of(actor)
                signed = device.sign(decisions.ask_for_signature(actor, operation.pk, operation.digest))
            seen = Review(operation).seen
            decisions.approve(actor, operation.pk, operation.digest, note=note, seen=seen, signed=signed)

    def withdraw(self, *, by: str | None = None, groups: Groups = None) -> None:
        __tracebackhide__ = True
        operation = self._first(State.PENDING, State.APPROVED)
        with self._acting(by or self._last_approver, groups) as actor:
            decisions.withdraw(actor, operation.pk, operation.digest)

    def reject(self, reason: str, *, by: str = "approver", groups: Groups = None) -> None:
        __tracebackhide__ = True
        operation = self._first(State.PENDING)
        with self._acting(by, groups) as actor:
            decisions.reject(actor, operation.pk, operation.digest, reason)

    def send_back(self, message: str, *, by: str = "approver", groups: Groups = None) -> None:
        __tracebackhide__ = True
        operation = self._first(State.PENDING)
        with self._acting(by, groups) as actor:
            decisions.send_back(actor, operation.pk, operation.digest, message)

    def comment(self, text: str, *, by: str = "approver", groups: Groups = None) -> None:
        __tracebackhide__ = True
        operation = self._first(State.PENDING)
        with self._acting(by, groups) as actor:
            decisions.comment(actor, operation.pk, text)

    def edit(self, changes: dict[str, Any], *, by: str = "approver", groups: Groups = None) -> None:
        """Change some arguments of the pending write, which then waits for approval again."""
        __tracebackhide__ = True
        operation = self._first(State.PENDING)
        arguments = jsontext.dumps(jsontext.loads(operation.arguments) | changes)
        with self._acting(by, groups) as actor:
            decisions.edit(actor, operation.pk, operation.digest, arguments)

    def settle(
        self, *, happened: bool, evidence: str = "Checked.", by: str = "approver", groups: Groups = None
    ) -> None:
        """Say how the first write ended that is unknown or accepted."""
        __tracebackhide__ = True
        operation = self._first(*UNSETTLED)
        with self._acting(by, groups) as actor:
            settling.settle(actor, operation.pk, happened, evidence)

    def check(self) -> None:
        """Run the reconcile hook of the first write that is unknown or accepted, as a service's webhook would."""
        __tracebackhide__ = True
        operation = self._first(*UNSETTLED)
        with self._acting(self._user) as actor:
            settling.check(actor, operation.pk)

    def acknowledge(self, note: str, *, by: str = "approver", groups: Groups = None) -> None:
        __tracebackhide__ = True
        operation = self._task.operations.filter(UNACKNOWLEDGED).order_by("id").first()
        assert operation, f"No write has failed late: {self!r}"
        with self._acting(by, groups) as actor:
            settling.acknowledge(actor, operation.pk, note)

    def pass_time(self, seconds: float) -> None:
        """Move the clock: requests escalate and expire, spends leave their window, and hooks are tried again."""
        __tracebackhide__ = True
        self.world.pass_time(seconds)
        with self._acting(self._user):
            sweeper.expire_operations()
            sweeper.wake_queued_writes()
            sweeper.escalate_operations()

    def say(self, text: str) -> None:
        """Continue a task that has ended."""
        __tracebackhide__ = True
        with self._acting(self._user) as actor:
            tasks.follow_up(actor, self._task.pk, text)

    @property
    def _standing(self) -> str:
        words = [self.status]
        if self.stop_reason:
            words.append(f"as {self.stop_reason}")
        if self._task.detail:
            words.append(self._task.detail)
        return " ".join(words)

    def _someone_uninvolved(self, operation: Operation) -> str:
        """Choose the account "approver", or a colleague in the same groups if that one had a hand in the write."""
        review = Review(operation)
        account = first = self.world.account("approver", operation.team, None)
        number = 1
        while review.is_author(account):
            number += 1
            account = self.world.account(f"approver-{number}", operation.team, first.groups)
        return account.username

    def _first(self, *states: State) -> Operation:
        __tracebackhide__ = True
        if operation := self._task.operations.filter(state__in=states).order_by("id").first():
            return operation
        traces = "".join(f"\n{call.trace}" for call in self.calls if call.trace)
        raise AssertionError(f"No write is {' or '.join(sorted(states))}: {self!r}{traces}")

    @contextmanager
    def _acting(self, name: str, groups: Groups = None) -> Iterator[Actor]:
        """Act as the named account, then do a worker's work, and fail the test if the script or the engine broke."""
        __tracebackhide__ = True
        agent = self._script.agent
        agent_registry.agents()[agent.name] = agent
        with self.world.clock():
            yield Actor(self.world.account(name, agent.team, groups))
            self._work()
        self._read()
        if self._script.fault or self.stop_reason == StopReason.INTERNAL_ERROR:
            raise AssertionError(self._script.fault or self._task.trace)

    def _work(self) -> None:
        while True:
            while Task.objects.filter(pk=self._task.pk, holder="", due_at__lte=timezone.now()).exists():
                worker.work(self._task.pk)
            for accepted in reconcile.accepted_and_due().filter(task=self._task):
                reconcile.check_accepted(accepted)
            # A request that timed out may arrive for a while yet. A test need not wait for that.
            unknown = self._task.operations.filter(state=State.UNKNOWN, running_until=None).first()
            until = unknown.may_arrive_until if unknown else None
            if until is None:
                return
            self.world.pass_time((until - timezone.now()).total_seconds())

    def _read(self) -> None:
        self._task.refresh_from_db()
        rounds = rounds_of(load_transcript(self._task))
        self.status = self._task.status
        self.stop_reason = self._task.stop_reason or None
        self.answer = answer_of(self._task, rounds)
        self.calls = [_call(proposal) for round_ in rounds for proposal in round_.proposed]


def _call(proposal: Proposal) -> Call:
    told = describe_call(proposal)
    traced = (result_of(proposal), operation_of(proposal))
    trace = next((record.trace for record in traced if record and record.trace), "")
    return Call(proposal.tool, told["outcome"], told["code"], told["result"], trace)
