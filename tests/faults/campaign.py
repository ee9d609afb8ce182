"""Tasks and outside agents pay, on three workers and racing approvers, under faults. Then the ledger judges.

The seed fixes the tasks and the order of the faults. Where each fault lands also depends on timing.
"""

import argparse
import math
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import psycopg
from psycopg.rows import dict_row

from tests.faults import judge
from tests.faults.chaos import Chaos
from tests.faults.outsiders import Outsiders
from tests.faults.people import Approver, Notes, Person
from tests.faults.sabotage import GUARDS
from tests.faults.world import ALLOWANCE, Bank, Script
from tests.support.product import Product
from tests.support.provider import Provider
from tests.support.servers import Postgres, Redis

LEASE = WRITE_TIMEOUT = 3
CALM_SECONDS = 400
OUTAGE = 25  # Longer than a lease, a tool's timeout, and the wait for a connection.
OPERATIONS = """SELECT o.id, o.state, o.tool_ended, o.by_policy, o.failed_late, o.accepted_at, o.created_at, o.ended_at,
    o.allowance, t.reference FROM loops_operation o JOIN loops_task t ON t.id = o.task_id"""


@dataclass
class Report:
    faults: Counter
    figures: Counter
    violations: list


class Campaign(ExitStack):
    def __init__(self, folder, *, seed, tasks, faults, without=(), minutes=math.inf):
        super().__init__()
        self.folder, self.seed, self.tasks, self.faults, self.without = folder, seed, tasks, faults, without
        self.notes, self.script, self.over = Notes(), Script(seed, orders=max(tasks * 2 // 3, 1)), threading.Event()
        self.started, self._end = [], time.monotonic() + 60 * minutes

    def run(self):
        with self:
            self._set_up()
            threads, starter = self.enter_context(ThreadPoolExecutor(3)), self.enter_context(ThreadPoolExecutor(1))
            self.callback(self.over.set)
            at_work = [threads.submit(each.work, self.bank, WRITE_TIMEOUT, self.over) for each in self.approvers]
            self._cause_faults(starter)
            self._calm()
            self.over.set()
            for each in at_work:
                each.result()
            return self._report()

    def _cause_faults(self, starter):
        for step, fault in enumerate(self.chaos.schedule(self.faults), 1):
            numbers = range(len(self.started), self.tasks * step // self.faults)
            self.started += [starter.submit(self.operator.start, number) for number in numbers]
            self.outsiders.release(step / self.faults)
            fault()
            time.sleep(0.4)
            self.chaos.supervise()
            if step % 50 == 0:
                print(f"{time.strftime('%X')}  {step} faults, {len(self.bank.ledger)} payments", flush=True)
            if time.monotonic() > self._end:
                break
        for each in self.started:
            each.result()

    def _set_up(self):
        postgres, redis = self.enter_context(Postgres()), self.enter_context(Redis())
        provider, self.bank = self.enter_context(Provider()), self.enter_context(Bank(self.seed))
        provider.fallback = self.script
        self.product = product = self.enter_context(Product(self.folder))
        product.env.update(
            DATABASE_URL=postgres.new_database(),
            REDIS_URL=redis.url,
            COUNTERSIGN_AGENTS=str(Path(__file__).with_name("agents.py")),
            COUNTERSIGN_LEASE_SECONDS=str(LEASE),
            DEEPSEEK_API_KEY=Provider.KEY,
            PROVIDER_URL=provider.url,
            BANK_URL=self.bank.url,
            WRITE_TIMEOUT=str(WRITE_TIMEOUT),
            REMOVED_GUARDS=" ".join(self.without),
            ALLOWANCE=str(ALLOWANCE),
        )
        self.secrets = postgres.password, redis.password, Provider.KEY
        self.chaos = Chaos(product, postgres, redis, self.bank, seed=self.seed, lease=LEASE, outage=OUTAGE)
        self.approvers = [self._person(Approver, name) for name in ("first", "second", "third")]
        self.operator = Person("first", self.approvers[0].api, self.notes, self.seed)
        token = product.command("token", "first", "--agent", "desk").stdout.strip()
        self.outsiders = self.enter_context(Outsiders(product, token, self.seed, self.tasks // 2))

    def _person(self, kind, name):
        self.product.add_user(name, "operator", "approver")
        return kind(name, self.enter_context(self.product.api(name)), self.notes, self.seed)

    def _calm(self):
        self.script.troubled = self.bank.troubled = False
        self.outsiders.calm()
        end = time.monotonic() + CALM_SECONDS
        while time.monotonic() < end and not self._is_at_rest():
            self.chaos.supervise()
            time.sleep(1)

    def _is_at_rest(self):
        if self.outsiders.exit_code is None:
            return False
        is_sent = any(each["state"] in ("dispatched", "unknown", "accepted") for each in self._operations())
        return not is_sent and all(map(judge.rests, self.operator.everything("/tasks?")))

    def _operations(self):
        with psycopg.connect(self.product.env["DATABASE_URL"], row_factory=dict_row) as connection:
            return connection.execute(OPERATIONS).fetchall()

    def _known_results(self):
        results = (line.split() for line in (self.folder / "results").read_text().splitlines())
        in_workers = {operation for operation, pid, at in results if self.chaos.could_store(int(pid), float(at))}
        return in_workers | {note["reported"] for note in self.outsiders.notes if "reported" in note}

    def _tasks_of(self, agent):
        """A list does not say what an internal error was, so such a task is read whole."""
        return [
            self.operator.insist(f"/tasks/{task['id']}") if task["stop_reason"] == "internal_error" else task
            for task in self.operator.everything(f"/tasks?agent={agent}")
        ]

    def _report(self):
        tasks, sessions = self._tasks_of("shop"), self._tasks_of("desk")
        ledger, operations, known = self.bank.ledger, self._operations(), self._known_results()
        found = judge.of_payments(ledger, self.notes) + judge.of_records(ledger, operations, known)
        found += judge.of_tasks(tasks, len(self.started), self.notes, self.script.heard)
        found += judge.of_outsiders(ledger, self.outsiders.notes, sessions, self.outsiders.released)
        found += judge.of_mcp_retries(operations)
        if (verified := self.product.command("verify")).returncode:
            found.append(f"the audit log does not verify: {verified.stdout[:500]}{verified.stderr[:500]}")
        log = self.product.log
        if any(secret in log for secret in self.secrets):
            found.append("a password or key is in the log")
        figures = self._figures(tasks, operations, log) + Counter({"results known to a living process": len(known)})
        return Report(self.chaos.done + self.script.faults + self.outsiders.faults, figures, found)

    def _figures(self, tasks, operations, log):
        figures = Counter(f"tasks: {task['stop_reason']}" for task in tasks)
        figures.update(f"operations: {operation['state']}" for operation in operations)
        figures.update(f"payments: {_way_in(payment['ref'])}" for payment in self.bank.ledger)
        figures.update(
            "allowance: " + ("covered" if o["by_policy"] else "to people") for o in operations if o["allowance"]
        )
        figures.update(
            "accepted: " + ("failed" if o["failed_late"] else "paid") for o in operations if o["accepted_at"]
        )
        figures["faults of processes and servers"] = self.chaos.done.total()
        figures["payments in the ledger"] = len(self.bank.ledger)
        figures["approvals withdrawn"] = self.notes.withdrawals
        figures["messages to busy tasks"] = sum(map(len, self.notes.messages.values()))
        figures["outcomes that were unknown for a time"] = log.count("move=doubt")
        figures["results held through an outage"] = log.count("waits until it can be stored")
        figures["tasks taken from a lost worker"] = log.count("lost its worker")
        figures["decisions that lost a race"] = self.notes.answers[409]
        figures["workers that exited, and were started again"] = len(self.chaos.exits)
        return figures


def _way_in(ref):
    if ref.endswith("transfer"):
        return "in the caller"
    return {"api": "through the calls API", "mcp": "over MCP"}.get(ref.split()[0], "by our loop")


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that what it started is stopped too.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--tasks", type=int, default=500)
    parser.add_argument("--faults", type=int, default=100, help="of processes and servers; the provider's are extra")
    parser.add_argument("--without", nargs="+", default=(), choices=GUARDS, help="remove guards: it should then fail")
    parser.add_argument("--minutes", type=float, default=math.inf, help="cause no more faults after this, and judge")
    folder, began = Path(tempfile.mkdtemp(prefix="countersign-faults-")), time.monotonic()
    report = Campaign(folder, **vars(parser.parse_args())).run()
    for counts in (report.faults, report.figures):
        print(*(f"{count:>6}  {name}" for name, count in sorted(counts.items())), sep="\n", end="\n\n")
    kinds = Counter(violation.partition(":")[0] for violation in report.violations)
    examples = (islice((text for text in report.violations if text.startswith(kind)), 10) for kind in kinds)
    print(*chain.from_iterable(examples), *(f"{count:>6}  {kind}" for kind, count in kinds.items()), sep="\n")
    print(f"{len(report.violations)} violations in {time.monotonic() - began:.0f} s")
    if report.violations:
        sys.exit(f"The processes' log is {folder / 'log'}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
