"""Allowances, groups, escalation, withdrawals, questions and late outcomes in any order.

The machine keeps its own notes of what people did and what the bank knows, and judges each payment by them."""

import itertools
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import timedelta

import pytest
from django.utils import timezone
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, rule, run_state_machine_as_test

from loops import Accepted, Allowance, Approvers, Context, ToolError
from loops.actions import accounts, decisions, settling, tasks
from loops.actions.errors import Refusal
from loops.audit.verify import problems_of
from loops.core import jsontext
from loops.models import SYSTEM, Operation, Task, ToolResult
from loops.runner.writes import escalation
from tests.runner.machine import Machine, picks, reply
from tests.support.bank import Amount

SMALL, MEDIUM, LARGE = 10, 100, 600
LIMIT, WINDOW, PATIENCE = 25, 3600, 60
GROUPS = {
    "tia": ["tier1"],
    "sue": ["supervisors"],
    "fin": ["finance"],
    "bo": ["supervisors", "finance"],
    "max": ["managers"],
}
people, amounts = st.sampled_from(list(GROUPS)), st.sampled_from([SMALL, MEDIUM, LARGE])
batches = st.lists(amounts, min_size=1, max_size=2)
MET = Counter()  # Over all runs, to show that the test met what it is about.


class PolicyOffice(Machine):
    def __init__(self, engine):
        super().__init__(engine)
        self.orders, self.groups = itertools.count(), {}
        self.approved = defaultdict(dict)  # For each write: who has approved it as it now stands, and when.
        self.for_people = set()  # The writes that policy may no longer approve.
        self.refused = set()
        self.transfers = {}  # What the bank accepted: None until it has ended, and then whether it arrived.
        self.by_policy = {}  # When each was paid.
        self.judged, self.first_results, self.sent_back = 0, {}, {}
        self.bank.approvals, refund = self.who_approves, self.bank.tools[1]
        del refund.hooks["reconcile"]

        @refund.reconcile
        def find(ctx: Context, order_id: str, amount: Amount, note: str) -> dict | None:
            if self.transfers.get(ctx.operation_id) is False:
                raise ToolError("BOUNCED", "It came back.")
            return {"arrived": True} if self.transfers.get(ctx.operation_id) else None

        self.restore_groups()

    def who_approves(self, amount):
        if amount == SMALL:
            return Allowance(f"a{self.prefix}", spend=amount, limit=LIMIT, seconds=WINDOW, otherwise=Approvers("tier1"))
        if amount == MEDIUM:
            return Approvers("supervisors", escalate_to="managers", escalate_after=PATIENCE)
        return [Approvers("supervisors"), Approvers("finance")]

    def asking_for(self, batch):
        return jsontext.dumps([[amount, f"{self.prefix}-{next(self.orders)}"] for amount in batch])

    def writes(self, *states):
        return list(Operation.objects.filter(task_id__in=self.ids, state__in=states).order_by("id"))

    def picked(self, pick, *states):
        """One write, or none."""
        found = self.writes(*states)
        return found[pick % len(found) :][:1] if found else []

    def did(self, action, who, operation, *more):
        with suppress(Refusal):
            action(self.engine.actor(who), operation.pk, operation.digest, *more)
            MET[action.__name__] += 1
            return True
        return False

    def join(self, who, groups):
        accounts.set_access(SYSTEM, self.engine.actor(who, "approver").account, ["approver"], [], groups)
        self.groups[who] = groups

    def restore_groups(self):
        for who, groups in GROUPS.items():
            self.join(who, groups)

    def approve_as(self, names, operation):
        for who in names:
            if self.did(decisions.approve, who, operation):
                self.approved[operation.pk][who] = timezone.now()

    @initialize(work=st.lists(batches, min_size=2, max_size=3), is_slow=st.booleans())
    def start(self, work, is_slow):
        self.the_bank_takes_its_time(is_slow)
        for batch in work:
            self.ids.append(self.engine.run(prompt=self.asking_for(batch)).pk)

    @rule(batch=batches | st.just([SMALL] * 3))
    def start_another(self, batch):
        self.ids.append(self.engine.run(prompt=self.asking_for(batch)).pk)

    @rule()
    def work(self):
        self.engine.work()

    @rule(pick=picks, names=st.lists(people, min_size=1, max_size=3), waits=st.sampled_from([0, PATIENCE + 1]))
    def approve(self, pick, names, waits):
        self.engine.pass_time(waits)
        escalation.escalate_due()
        for operation in self.picked(pick, "pending"):
            self.approve_as(names, operation)

    @rule(waits=st.sampled_from([PATIENCE + 1, 0]))
    def ask_then_turn_to_a_manager(self, waits):
        self.start_another([MEDIUM])
        self.approve(-1, ["max"], waits)
        self.engine.work()

    @rule(pick=picks, who=st.integers(0, 1), leaves=st.booleans())
    def approve_then_think_again(self, pick, who, leaves):
        """An approver withdraws or changes jobs before a worker comes. Approving again undoes neither."""
        for operation in self.picked(pick, "pending"):
            self.approve_as(["tia", "sue", "fin"], operation)
            names = list(self.approved[operation.pk])
            for name in names[who % max(len(names), 1) :][:1]:
                if leaves:
                    self.join(name, [])
                    MET["left a group"] += 1
                elif self.did(decisions.withdraw, name, operation):
                    del self.approved[operation.pk][name]
                assert not self.did(decisions.approve, name, operation)
            self.engine.work()

    @rule(pick=picks)
    def withdraw_too_late(self, pick):
        for operation in self.picked(pick, "dispatched", "unknown", "accepted", "succeeded"):
            assert not any(self.did(decisions.withdraw, who, operation) for who in self.approved[operation.pk])

    @rule(pick=picks, who=people, amount=amounts)
    def edit(self, pick, who, amount):
        for operation in self.picked(pick, "pending"):
            given = jsontext.loads(operation.arguments)
            edited = jsontext.dumps(given | {"amount": amount})
            if given["amount"] != amount and self.did(decisions.edit, who, operation, edited):
                self.approved[operation.pk].clear()
                self.for_people.add(operation.pk)

    @rule(pick=picks, who=people, then=st.sampled_from([[], [SMALL]]))
    def send_back(self, pick, who, then):
        for operation in self.picked(pick, "pending"):
            if self.did(decisions.send_back, who, operation, "Why?"):
                self.refused.add(operation.pk)
                self.sent_back.setdefault(operation.task_id, timezone.now())
                self.engine.work()
                self.write(self.ids.index(operation.task_id), then, "queue")
                self.engine.work()

    @rule(pick=picks, batch=st.lists(amounts, max_size=1), if_busy=st.sampled_from(["queue", "interrupt"]))
    def write(self, pick, batch, if_busy):
        task_id = self.ids[pick % len(self.ids)]
        unsent = [operation.pk for operation in self.writes("pending", "approved") if operation.task_id == task_id]
        text = self.asking_for(batch) if batch else "Hello?"
        tasks.follow_up(self.engine.actor("operator"), task_id, text, if_busy=if_busy)
        self.for_people.update(unsent)
        for operation_id in unsent:
            self.approved[operation_id].clear()

    @rule(is_slow=st.booleans())
    def the_bank_takes_its_time(self, is_slow):
        def accept():
            self.transfers[self.bank.ledger[-1][0]] = None
            return Accepted("transfer")

        self.bank.after_paying = accept if is_slow else lambda: None

    @rule(pick=picks, arrives=st.booleans(), by=st.sampled_from(["webhook", "person", "nobody"]))
    def a_transfer_ends(self, pick, arrives, by):
        for operation in self.picked(pick, "accepted"):
            if self.transfers[operation.pk] is None:
                self.transfers[operation.pk] = arrives
            if by == "webhook":
                settling.check(self.engine.actor("operator"), operation.pk)
                self.engine.work()
            elif by == "person":
                self.settle_truthfully(operation)

    @rule(arrives=st.booleans(), by=st.sampled_from(["webhook", "person"]))
    def spend_on_a_transfer_then_ask_for_more(self, arrives, by):
        self.the_bank_takes_its_time(True)
        self.start_another([SMALL])
        self.a_transfer_ends(-1, arrives, by)
        self.start_another([SMALL, SMALL])

    def settle_truthfully(self, operation):
        happened = self.transfers.get(operation.pk, any(key == operation.pk for key, *_ in self.bank.ledger))
        for who in GROUPS:
            with suppress(Refusal):
                return settling.settle(self.engine.actor(who), operation.pk, happened, "The statement.")
        return None

    @invariant()
    def each_payment_had_the_right_approvals(self):
        for key, _, amount in self.bank.ledger[self.judged :]:
            assert key not in self.refused
            assert [paid for paid, *_ in self.bank.ledger].count(key) == 1
            MET[self.grounds_for(Operation.objects.get(pk=key), amount)] += 1
        self.judged = len(self.bank.ledger)

    def grounds_for(self, operation, amount):
        def of(group):
            return {who: at for who, at in self.approved[operation.pk].items() if group in self.groups[who]}

        if amount == LARGE:
            assert any(one != other for one in of("supervisors") for other in of("finance"))
            return "two groups"
        if amount == MEDIUM and not of("supervisors"):
            assert any(at - operation.created_at >= timedelta(seconds=PATIENCE) for at in of("managers").values())
            return "escalation"
        if amount == MEDIUM or of("tier1"):
            return "one group" if amount == MEDIUM else "past the allowance"
        assert operation.pk not in self.for_people
        assert operation.created_at < self.sent_back.get(operation.task_id, timezone.now())
        self.by_policy[operation.pk] = timezone.now()
        recent = [key for key, at in self.by_policy.items() if timezone.now() - at < timedelta(seconds=WINDOW)]
        assert sum(SMALL for key in recent if self.transfers.get(key) is not False) <= LIMIT
        return "allowance"

    @invariant()
    def the_record_agrees_with_the_bank(self):
        paid = {key for key, *_ in self.bank.ledger}
        for operation in self.writes("succeeded"):
            assert self.transfers.get(operation.pk, operation.pk in paid) is True
        for operation in self.writes("failed", "rejected", "sent_back", "expired", "cancelled", "pending", "approved"):
            assert self.transfers.get(operation.pk, operation.pk in paid) is False
        for key, text in ToolResult.objects.filter(proposal__task__in=self.ids).values_list("pk", "text"):
            assert self.first_results.setdefault(key, text) == text

    def teardown(self):
        """Once people and the bank have done their part, all is settled, and the model hears of each failure once."""
        self.restore_groups()
        self.the_bank_takes_its_time(False)
        fates = itertools.cycle([False, True])
        self.transfers = {key: next(fates) if fate is None else fate for key, fate in self.transfers.items()}
        for _ in range(30):
            self.time_passes(61)
            self.engine.work()
            self.each_payment_had_the_right_approvals()
            for operation in self.writes("unknown", "accepted"):
                self.settle_truthfully(operation)
            for operation in self.writes("pending"):
                self.approve_as(GROUPS, operation)
            if not Task.objects.filter(pk__in=self.ids, ended_at=None).exists():
                break
        assert not self.writes("pending", "approved", "dispatched", "unknown", "accepted")
        self.the_record_agrees_with_the_bank()
        failed = Counter(o.task_id for o in self.writes("failed") if o.pk in self.transfers and o.accepted_at)
        for task_id, count in failed.items():
            self.write(self.ids.index(task_id), [], "queue")
            self.engine.work()
            assert jsontext.dumps(self.engine.provider.requests[-1]).count("accepted earlier has failed") == count
        MET.update({"failed late": failed.total(), "arrived late": sum(self.transfers.values())})
        assert [problem for task_id in self.ids for problem in problems_of(task_id)] == []
        assert not Task.objects.filter(pk__in=self.ids).exclude(trace="").exists()


@pytest.mark.slow
def test_policy_holds_in_any_order(engine, provider):
    provider.fallback = reply
    run_state_machine_as_test(lambda: PolicyOffice(engine), settings=settings(max_examples=20, stateful_step_count=25))
    grounds = {"allowance", "past the allowance", "one group", "two groups", "escalation"}
    assert set(+MET) >= grounds | {"withdraw", "send_back", "edit", "left a group", "failed late", "arrived late"}
