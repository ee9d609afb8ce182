"""Whatever happens to tasks, and however far the indexer has got, each figure equals the list that it opens."""

import html
import random
import re
from contextlib import suppress

import pytest

from loops import ToolError
from loops.actions import decisions, forks, privacy, tasks
from loops.actions.errors import Refusal
from loops.insight import indexer
from loops.models import Operation, Task
from tests.gate.support import Desk, Shop
from tests.support.bank import order_call, raises, refund_call
from tests.support.provider import answer, call, completion, http_error, propose
from tests.support.transcripts import imported, user

FIGURE = re.compile(r'<a [^>]*href="(/overview/[^"]+)"[^>]*>(?:(?!</a>).)*?<data value="(\d+)">\2</data>', re.DOTALL)


class World:
    def __init__(self, engine, bank, seed):
        self.engine, self.bank, self.random = engine, bank, random.Random(seed)
        self.operator, self.approver = engine.actor("operator"), engine.actor("approver")
        engine.serve(*bank.tools, model={"prices": {"input": 1, "output": 2}})
        engine.serve(*bank.tools, name="unpriced")
        engine.provider.fallback = self.reply
        bank.approvals = lambda amount: 0 if amount == 1 else 1

    def reply(self, request):
        def one():
            refund = refund_call(self.random.choice([1, 10, 10, -1, 5000]), f"A{self.random.randrange(100)}")
            return self.random.choice([order_call(), call("made_up", {}), refund, refund, refund])

        batch = propose(*(one() for _ in range(self.random.randint(1, 3))))
        return self.random.choice([batch, batch, batch, answer("Done."), completion("length", "Cut"), http_error(402)])

    def step(self):
        steps = [self.start] * 4 + [self.decide] * 6 + [self.steer, self.experiment, indexer.take_batch, self.wait]
        with suppress(Refusal):
            self.random.choice(steps)()
        if self.random.random() < 0.7:
            self.bank.after_paying = self.random.choice([dict, dict, raises(OSError()), raises(ToolError("NO", "No."))])
            self.engine.work()

    def any(self, rows):
        return self.random.choice(list(rows.order_by("pk")) or [None])

    def start(self):
        self.engine.start(agent=self.random.choice(["shop", "unpriced"]))

    def decide(self):
        if (op := self.any(Operation.objects.filter(state="pending"))) is None:
            return
        match self.random.choice(["approve", "approve", "edit", "reject", "send_back"]):
            case "approve":
                decisions.approve(self.approver, op.pk, op.digest)
            case "edit":
                edited = decisions.edit(self.approver, op.pk, op.digest, op.arguments.replace(": 10", ": 7"))
                decisions.approve(self.approver, op.pk, edited.digest)
            case verb:
                getattr(decisions, verb)(self.approver, op.pk, op.digest, "No.")

    def steer(self):
        if task := self.any(Task.objects.filter(origin="live")):
            self.random.choice(
                [
                    lambda: tasks.follow_up(self.operator, task.pk, "More."),
                    lambda: tasks.cancel(self.operator, task.pk),
                    lambda: privacy.erase(self.engine.actor("admin"), [task.pk]),
                ]
            )()

    def experiment(self):
        forks.fork(self.engine.actor("developer"), imported(user("Hi.")).pk, 1, "shop", forks.Changes())

    def wait(self):
        self.engine.pass_time(self.random.choice([60, 90_000]))


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))])
def test_every_figure_equals_its_list(engine, bank, seed):
    world, kinds = World(engine, bank, seed), set()
    for address in ("/overview/", "/overview/?agent=shop&days=7"):
        for _ in range(20):
            world.step()
        client = engine.client("developer")
        page = client.get(address).text
        figures = FIGURE.findall(page)
        assert len(figures) == page.count("<data ")
        for url, figure in set(figures):
            assert client.get(html.unescape(url)).text.count(" data-item>") == int(figure), url
            kinds |= {url.split("/")[2]} if int(figure) else set()
    assert kinds == {"tasks", "calls", "writes"}


def test_the_reads_of_an_open_session_are_counted_and_found(engine):
    Shop().serve()
    desk, client = Desk(engine), engine.client("developer")
    for count in (1, 2):
        desk.ask(str(count), "get_order", {"order_id": f"Z{count}77"})
        for _ in ("before it is indexed", "and after"):
            figures = FIGURE.findall(client.get("/overview/").text)
            assert str(count) in {figure for url, figure in figures if "/calls/" in url}
            indexer.take_batch()
        assert f"<mark>Z{count}77</mark>" in client.get(f"/search/?q=Z{count}77").text
