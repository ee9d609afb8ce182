"""People, time, crashes and messages in any order."""

import itertools
import re
from collections import Counter
from contextlib import suppress

import pytest
from django.db import connections
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, rule, run_state_machine_as_test

from loops import ToolError
from loops.actions import decisions, settling, tasks
from loops.actions.errors import Refusal, TooMany
from loops.audit.verify import problems_of
from loops.core import jsontext
from loops.models import Decision, Operation, Task
from tests.runner.invariants import assert_trustworthy
from tests.runner.machine import Machine, picks, reply
from tests.support.bank import raises

amounts = st.sampled_from([10, 10, 600])
people = st.sampled_from(["first", "second"])
batches = st.lists(st.tuples(amounts, st.sampled_from("AB")), min_size=1, max_size=2)
ways = st.sampled_from([("user", "queue"), ("user", "interrupt"), ("staff", "queue")])
CAME_AFTER_APPROVAL = Counter()  # Over all runs, to show that the test met what it is about.


def marks_in(request):
    """Each message after a prompt ends with a mark: its task, and its number there."""
    return re.findall(r"#(t_\w+)/(\d+)", jsontext.dumps(request))


class Office(Machine):
    def __init__(self, engine):
        super().__init__(engine)
        self.seen = []  # Every version of every operation that anyone may still have on screen.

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


class ChattyOffice(Office):
    """Customers and staff write at any moment, too."""

    def __init__(self, engine):
        super().__init__(engine)
        self.written = Counter()  # How many messages each task has been sent.
        self.void = set()  # The decisions that came before a message, on writes that were not yet sent.
        engine.provider.requests.clear()

    @rule(pick=picks, way=ways, asks=st.booleans())
    def write(self, pick, way, asks):
        task_id, (role, if_busy) = self.ids[pick % len(self.ids)], way
        unsent = Decision.objects.filter(operation__task_id=task_id, operation__dispatched_at=None)
        before, refunds = set(unsent.values_list("pk", flat=True)), f'[[10, "{self.prefix}A"]]' * asks
        text = f"{refunds}#{task_id}/{self.written[task_id]}"
        with suppress(TooMany):
            tasks.follow_up(self.engine.actor("operator"), task_id, text, role=role, if_busy=if_busy)
            self.written[task_id] += 1
            self.void |= before
            CAME_AFTER_APPROVAL[if_busy] += bool(before)

    @rule(pick=picks, commits=st.integers(0, 7), way=ways, asks=st.booleans())
    def approve_then_write_between_two_commits(self, pick, commits, way, asks):
        self.approve(["first", "second"], pick, False)
        connection, count = connections["default"], itertools.count()

        def after_commit(run_hooks=connection.run_and_clear_commit_hooks):
            run_hooks()
            if next(count) == commits:
                self.write(pick, way, asks)

        connection.run_and_clear_commit_hooks = after_commit
        try:
            self.deliver(pick, 1)
        finally:
            del connection.run_and_clear_commit_hooks

    @invariant()
    def no_write_runs_on_an_approval_from_before_a_message(self):
        for key, _, amount in self.bank.ledger:
            since = Decision.objects.filter(operation_id=key, verdict="approve").exclude(pk__in=self.void)
            assert len({decision.account_id for decision in since}) >= (2 if amount > 500 else 1)

    @invariant()
    def the_model_hears_messages_once_and_in_order(self):
        for request in self.engine.provider.requests:
            numbers = [int(number) for _, number in marks_in(request)]
            assert numbers == list(range(len(numbers)))

    def teardown(self):
        """One last message brings along all that were left undelivered."""
        super().teardown()
        for pick, task_id in enumerate(self.ids):
            self.write(pick, ("user", "queue"), asks=False)
            self.engine.work()
            assert marks_in(self.engine.provider.requests[-1]) == [
                (task_id, str(n)) for n in range(self.written[task_id])
            ]
            assert problems_of(task_id) == []
        self.no_write_runs_on_an_approval_from_before_a_message()


@pytest.mark.slow
def test_money_is_safe_in_any_order(engine, provider):
    provider.fallback = reply
    run_state_machine_as_test(lambda: Office(engine), settings=settings(max_examples=40, stateful_step_count=20))
    assert {"succeeded", "failed", "rejected", "expired", "cancelled"} == set(
        Operation.objects.values_list("state", flat=True)
    )
    assert Operation.objects.filter(unknown_at__isnull=False).exists()


@pytest.mark.slow
def test_messages_are_safe_in_any_order(engine, provider):
    provider.fallback = reply
    run_state_machine_as_test(lambda: ChattyOffice(engine), settings=settings(max_examples=15, stateful_step_count=20))
    assert min(CAME_AFTER_APPROVAL["queue"], CAME_AFTER_APPROVAL["interrupt"]) > 0
