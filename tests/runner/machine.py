"""What the state machines share: tasks at a bank, time, and workers that are late, doubled or killed."""

import itertools
from contextlib import suppress

from django.db import connections
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

from loops.actions import tasks
from loops.core import jsontext
from loops.runner import sweeper, worker
from tests.support.bank import Bank, order_call, refund_call
from tests.support.provider import answer, propose

picks = st.integers(0, 5)
runs = itertools.count()


class Killed(BaseException):
    pass


def reply(request):
    """A user's message may begin with the refunds to propose."""
    last = request["messages"][-1]
    if last["role"] != "user" or not last["content"].startswith("["):
        return answer("Done.")
    refunds = jsontext.loads(last["content"].partition("#")[0])
    return propose(*(refund_call(*refund) for refund in refunds), order_call())


class Machine(RuleBasedStateMachine):
    """All runs share one database, so each has a prefix for its names."""

    def __init__(self, engine):
        super().__init__()
        self.engine, self.bank, self.prefix, self.ids = engine, Bank(), next(runs), []
        engine.serve(*self.bank.tools)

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
        """A wake-up that this rule never delivers is lost."""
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
