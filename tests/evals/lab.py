"""Judged tasks, and eval runs on them that move one step at a time."""

from loops.actions import decisions, evals, suites, trials
from loops.evals.results import results_of
from tests.support.bank import Bank, order_call
from tests.support.provider import answer, call, propose

PRICES = {"input": 1000, "output": 1000}  # Each of the provider's replies then costs 0.10.


def look(order_id="A1"):
    return propose(order_call(order_id))


def refund(amount, order_id="A1", **more):
    return propose(call("refund", {"order_id": order_id, "amount": amount, **more}))


class Lab:
    def __init__(self, engine):
        self.engine, self.provider = engine, engine.provider
        self.developer = engine.actor("developer")
        self.serve()

    def serve(self, team=None, **tool_options):
        """The agent `shop` makes the record, and `candidate` is tested against it."""
        self.bank = Bank(**tool_options)
        self.engine.serve(*self.bank.tools, instructions="Be careful.", team=team)
        self.candidate(team=team)

    def candidate(self, instructions="Be generous.", **options):
        options = {"name": "candidate", "instructions": instructions, "model": {"prices": PRICES}, **options}
        return self.engine.serve(*self.bank.tools, **options)

    def judged(self, verb="approve", *replies, **options):
        """A task whose writes, by default a refund of 60, were approved, rejected, sent back, or edited to 40."""
        task = self.engine.run(*(replies or [look(), refund(60), answer("Done.")]), **options)
        while verb and (operation := task.operations.filter(state="pending").order_by("pk").first()):
            self.decide(operation, verb)
        task.refresh_from_db()
        return task

    def decide(self, operation, verb):
        approver = self.engine.actor("approver", teams=["billing"])
        if verb == "edit":
            arguments = operation.arguments.replace("60", "40")
            editor = self.engine.actor("editor", "approver", teams=["billing"])  # Nobody approves their own edit.
            operation = decisions.edit(editor, operation.pk, operation.digest, arguments)
        if verb in ("approve", "edit"):
            decisions.approve(approver, operation.pk, operation.digest)
        else:
            getattr(decisions, verb)(approver, operation.pk, operation.digest, "No.")
        self.engine.work()

    def suite(self, *tasks, name="refunds", by=None, team=""):
        suite = suites.create(by or self.developer, name, team)
        suites.add(by or self.developer, suite.pk, [task.pk for task in tasks])
        return suite

    def start(self, source, *replies, agent="candidate", by=None, **options):
        """`source` is a suite, a list of cases, or a task."""
        self.provider.script[:] = replies
        cases = evals.cases_in(by or self.developer, [source.pk]) if hasattr(source, "rounds") else source
        return evals.start(by or self.developer, agent, cases, **options)

    def finish(self, run):
        for _ in range(100):
            trials.tend_all()
            self.engine.work()
            run.refresh_from_db()
            if run.ended_at:
                return run
        raise AssertionError("The run does not end.")

    def run(self, source, *replies, **options):
        return self.finish(self.start(source, *replies, **options))

    def outcome(self, source, *replies, **options):
        """Of the only case: its verdict, and the kinds of its differences."""
        [self.result] = results_of(self.run(source, *replies, **options))
        return self.result.verdict, [difference.kind for difference in self.result.differences]

    @property
    def said(self):
        return " | ".join(difference.text for difference in self.result.differences)
