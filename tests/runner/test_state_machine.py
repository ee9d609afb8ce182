"""People, time, crashes and messages in any order."""

import itertools
from contextlib import suppress

import pytest
from django.db import connections
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from loops import ToolError
from loops.actions import decisions, settling, tasks
from loops.actions.errors import Refusal
from loops.core import jsontext
from loops.models import Operation, Task
from loops.runner import sweeper, worker
from tests.runner.invariants import assert_trustworthy
from tests.support.bank import Bank, order_call, raises, refund_call
from tests.support.provider import answer, propose

picks, amounts = st.integers(0, 5), st.sampled_from([10, 10, 600])
people = st.sampled_from(["first", "second"])
batches = st.lists(st.tuples(amounts, st.sampled_from("AB")), min_size=1, max_size=2)
runs = itertools.count()


class Killed(BaseException):
    pass


def reply(request):
    """The prompt spells out the refunds to propose."""
    last = request["messages"][-1]
    if last["role"] != "user":
        return answer("Done.")
    return propose(*(refund_call(*refund) for refund in jsontext.loads(last["content"])), order_call())


class Office(RuleBasedStateMachine):
    def __init__(self, engine):
        super().__init__()
        self.engine, self.bank, self.prefix, self.ids = engine, Bank(), next(runs), []
        self.seen = []  # Every version of every operation that anyone may still have on screen.
        engine.serve(*self.bank.tools)

    @initialize(work=st.lists(batches, min_size=1, max_size=3))
    def start(self, work):
        for batch in work:
            prompt = jsontext.dumps([[amount, f"{self.prefix}{order}"] for amount, order in batch])
            self.ids.append(self.engine.run(prompt=prompt).pk)

    def act(self, action, who, pick, stale, *more):
        operations = Operation.objects.filter(task_id__in=self.ids).order_by("id")
        pending = list(operations.filter(state="pending"))
        self.seen += pending
        if choices := self.seen if stale else pending:
            operation = choices[pick % len(choices)]
            with suppress(Refusal):
                action(
                    self.engine.actor(who, "approver"), operation.pk, operation.digest, *(m(operation) for m in more)
                )

    @rule(who=st.lists(people, min_size=1, max_size=2), pick=picks, stale=st.booleans())
    def approve(self, who, pick, stale):
        for person in who:
            self.act(decisions.approve, person, pick, stale)

    @rule(pick=picks, commits=st.integers(0, 6), before=st.booleans())
    def approve_then_crash(self, pick, commits, before):
        self.approve(["first", "second"], 0, False)
        self.crash(pick, commits, before)

    @rule(who=people, pick=picks, stale=st.booleans())
    def reject(self, who, pick, stale):
        self.act(decisions.reject, who, pick, stale, lambda _: "No.")

    @rule(who=people, pick=picks, stale=st.booleans(), amount=amounts)
    def edit(self, who, pick, stale, amount):
        def arguments(operation):
            return jsontext.dumps(jsontext.loads(operation.arguments) | {"amount": amount})

        self.act(decisions.edit, who, pick, stale, arguments)

    @rule(pick=picks)
    def cancel(self, pick):
        tasks.cancel(self.engine.actor("operator"), self.ids[pick % len(self.ids)])

    @rule(seconds=st.sampled_from([1, 31, 61, 90_000]))
    def time_passes(self, seconds):
        self.engine.pass_time(seconds)
        sweeper.recover_tasks()
        sweeper.expire_operations()

    @rule(pick=picks, times=st.integers(1, 2))
    def deliver(self, pick, times):
        """A message that this rule never delivers is lost."""
        for _ in range(times):
            worker.work(self.ids[pick % len(self.ids)])

    @rule(pick=picks, commits=st.integers(0, 6), before=st.booleans())
    def crash(self, pick, commits, before):
        connection, count = connections["default"], itertools.count()

        def commit(commit=connection._commit):
            dies = next(count) >= commits
            if not (dies and before):
                commit()
            if dies:
                connection._rollback()
                raise Killed

        connection._commit = commit
        with suppress(Killed):
            self.deliver(pick, 1)
        del connection._commit
        connection.run_on_commit = []

    @rule(when=st.sampled_from(["before_paying", "after_paying"]), error=st.sampled_from([None, OSError()]))
    def the_bank_wobbles(self, when, error):
        setattr(self.bank, when, raises(error) if error else lambda: None)

    @rule()
    def the_bank_declines(self):
        self.bank.before_paying = raises(ToolError("DECLINED", "No."))

    @rule()
    def settle_truthfully(self):
        for operation in Operation.objects.filter(task_id__in=self.ids, state="unknown"):
            happened = any(key == operation.pk for key, *_ in self.bank.ledger)
            with suppress(Refusal):
                settling.settle(self.engine.actor("first", "approver"), operation.pk, happened, "The ledger.")

    @invariant()
    def money_is_safe(self):
        for task in Task.objects.filter(pk__in=self.ids):
            assert_trustworthy(task, self.bank.ledger)

    def teardown(self):
        """Once the faults end and people do their part, every task comes to rest."""
        self.bank.before_paying = self.bank.after_paying = lambda: None
        under_way = Task.objects.filter(pk__in=self.ids, ended_at=None)
        for _ in range(30):
            if not under_way.exists():
                break
            self.time_passes(61)
            self.engine.work()
            self.settle_truthfully()
            self.approve(["first", "second"], 0, False)
        assert not under_way.exists()
        self.money_is_safe()


@pytest.mark.slow
def test_money_is_safe_in_any_order(engine, provider):
    provider.fallback = reply
    run_state_machine_as_test(lambda: Office(engine), settings=settings(max_examples=40, stateful_step_count=20))
    assert {"succeeded", "failed", "rejected", "expired", "cancelled"} == set(
        Operation.objects.values_list("state", flat=True)
    )
    assert Operation.objects.filter(unknown_at__isnull=False).exists()
