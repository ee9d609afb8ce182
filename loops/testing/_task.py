"""A task in a test, and the people who decide on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from django.utils import timezone

from loops.actions import decisions, settling, tasks
from loops.core import jsontext
from loops.core.vocabulary import Role, State, StopReason
from loops.models import Account, Actor, Operation, Proposal, Task
from loops.models.transcript import answer_of, describe_call, load_transcript, operation_of, result_of, rounds_of
from loops.runner import agent_registry, worker
from loops.testing._script import Script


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


class ScriptedTask:
    """Each method acts as a person would in the console, and then works until the task ends or waits again."""

    status: str
    stop_reason: str | None
    answer: str | None
    calls: list[Call]

    def __init__(self, script: Script, prompt: str, context: dict[str, Any] | None, user: str) -> None:
        __tracebackhide__ = True
        self._script, self._user = script, user
        self.requests = script.requests
        # The writes of earlier tests are no repeats of this task's, and hold none of its subjects.
        Operation.objects.exclude(repeat_key="").update(repeat_key="")
        Operation.objects.exclude(claim=None).update(claim=None, subject_key="")
        with self._acting(user) as actor:
            self._task = tasks.start(actor, script.agent.name, prompt, context=context)

    def __repr__(self) -> str:
        calls = ", ".join(f"{call.tool}: {call.code or call.outcome or 'open'}" for call in self.calls)
        return f"<task {self._standing}; calls: {calls or 'none'}>"

    @property
    def pending(self) -> Pending:
        """The first write that waits for a decision, as an approver sees it."""
        __tracebackhide__ = True
        first = self._first(State.PENDING)
        arguments = jsontext.loads(first.arguments)
        return Pending(first.tool, arguments, first.summary, first.changes_by_label, first.approvals_needed)

    def approve(self, *, by: str = "approver") -> None:
        __tracebackhide__ = True
        operation = self._first(State.PENDING)
        with self._acting(by) as actor:
            decisions.approve(actor, operation.pk, operation.digest)

    def reject(self, reason: str, *, by: str = "approver") -> None:
        __tracebackhide__ = True
        operation = self._first(State.PENDING)
        with self._acting(by) as actor:
            decisions.reject(actor, operation.pk, operation.digest, reason)

    def edit(self, changes: dict[str, Any], *, by: str = "approver") -> None:
        """Change some arguments of the pending write, which then waits for approval again."""
        __tracebackhide__ = True
        operation = self._first(State.PENDING)
        arguments = jsontext.dumps(jsontext.loads(operation.arguments) | changes)
        with self._acting(by) as actor:
            decisions.edit(actor, operation.pk, operation.digest, arguments)

    def settle(self, *, happened: bool, evidence: str = "Checked.", by: str = "approver") -> None:
        __tracebackhide__ = True
        operation = self._first(State.UNKNOWN)
        with self._acting(by) as actor:
            settling.settle(actor, operation.pk, happened, evidence)

    def say(self, text: str) -> None:
        """Continue a task that has ended."""
        __tracebackhide__ = True
        with self._acting(self._user) as actor:
            tasks.follow_up(actor, self._task.pk, text)

    @property
    def _standing(self) -> str:
        return " ".join(filter(None, [self.status, self.stop_reason and f"as {self.stop_reason}", self._task.detail]))

    def _first(self, state: State) -> Operation:
        __tracebackhide__ = True
        if operation := self._task.operations.filter(state=state).order_by("id").first():
            return operation
        traces = "".join(f"\n{call.trace}" for call in self.calls if call.trace)
        raise AssertionError(f"No write is {state}: {self!r}{traces}")

    @contextmanager
    def _acting(self, name: str) -> Iterator[Actor]:
        __tracebackhide__ = True
        agent = self._script.agent
        agent_registry.agents()[agent.name] = agent
        account, _ = Account.objects.get_or_create(username=name, defaults={"roles": [Role.DEVELOPER, Role.APPROVER]})
        if not account.works_for(agent.team):
            account.teams.append(agent.team)
            account.save()
        yield Actor(account)
        while Task.objects.filter(pk=self._task.pk, holder="", due_at__lte=timezone.now()).exists():
            worker.work(self._task.pk)
        self._read()
        if self._script.fault or self.stop_reason == StopReason.INTERNAL_ERROR:
            raise AssertionError(self._script.fault or self._task.trace)

    def _read(self) -> None:
        self._task.refresh_from_db()
        rounds = rounds_of(load_transcript(self._task))
        self.status, self.stop_reason = self._task.status, self._task.stop_reason or None
        self.answer = answer_of(self._task, rounds)
        self.calls = [_call(proposal) for round_ in rounds for proposal in round_.proposed]


def _call(proposal: Proposal) -> Call:
    told, traced = describe_call(proposal), (result_of(proposal), operation_of(proposal))
    trace = next((record.trace for record in traced if record and record.trace), "")
    return Call(proposal.tool, told["outcome"], told["code"], told["result"], trace)
