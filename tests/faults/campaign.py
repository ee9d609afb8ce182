"""Tasks that pay, on three workers and racing approvers, under faults; then calm; then the ledger judges.

The seed fixes the tasks and the order of the faults. Where each fault lands also depends on timing.
"""

import argparse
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
from pathlib import Path

from tests.faults import judge
from tests.faults.chaos import Chaos
from tests.faults.people import Approver, Notes, Person
from tests.faults.sabotage import GUARDS
from tests.faults.world import Bank, Script
from tests.support.product import Product
from tests.support.provider import Provider
from tests.support.servers import Postgres, Redis

LEASE = WRITE_TIMEOUT = 3
CALM_SECONDS = 240


@dataclass
class Report:
    faults: Counter
    figures: Counter
    violations: list


class Campaign(ExitStack):
    def __init__(self, folder, *, seed, tasks, faults, without=None):
        super().__init__()
        self.folder, self.seed, self.tasks, self.faults, self.without = folder, seed, tasks, faults, without
        self.notes, self.script, self.over = Notes(), Script(seed, orders=max(tasks * 2 // 3, 1)), threading.Event()

    def run(self):
        with self:
            self._set_up()
            threads = self.enter_context(ThreadPoolExecutor(4))
            self.callback(self.over.set)
            at_work = [threads.submit(each.work, self.bank, WRITE_TIMEOUT, self.over) for each in self.approvers]
            for step, fault in enumerate(self.chaos.schedule(self.faults)):
                numbers = range(self.tasks * step // self.faults, self.tasks * (step + 1) // self.faults)
                starting = threads.submit(list, map(self.operator.start, numbers))
                fault()
                starting.result()
                time.sleep(1)
                self.chaos.supervise()
            self._calm()
            self.over.set()
            for each in at_work:
                each.result()
            return self._report()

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
            REMOVED_GUARD=self.without or "",
        )
        self.secrets = postgres.password, redis.password, Provider.KEY
        product.serve("--no-worker")
        self.chaos = Chaos(product, postgres, redis, self.bank, self.seed, LEASE)
        self.approvers = [self._person(Approver, name) for name in ("first", "second", "third")]
        self.operator = Person("first", self.approvers[0].api, self.notes, self.seed)

    def _person(self, kind, name):
        self.product.add_user(name, "operator", "approver")
        return kind(name, self.enter_context(self.product.api(name)), self.notes, self.seed)

    def _calm(self):
        self.script.troubled = self.bank.troubled = False
        end = time.monotonic() + CALM_SECONDS
        while time.monotonic() < end and not all(task["stop_reason"] for task in self.operator.everything("/tasks?")):
            self.chaos.supervise()
            time.sleep(1)

    def _report(self):
        tasks, operations = self.operator.everything("/tasks?"), self.operator.everything("/operations?")
        found = judge.violations(self.bank.ledger, self.notes, operations, tasks, self.tasks)
        if (verified := self.product.command("verify")).returncode:
            found.append(f"the audit log does not verify: {verified.stdout[:500]}{verified.stderr[:500]}")
        log = self.product.log
        if any(secret in log for secret in self.secrets):
            found.append("a password or key is in the log")
        figures = Counter(f"tasks: {task['stop_reason']}" for task in tasks)
        figures.update(f"operations: {operation['state']}" for operation in operations)
        figures["payments in the ledger"] = len(self.bank.ledger)
        figures["outcomes that were unknown for a time"] = log.count("move=doubt")
        figures["tasks taken from a lost worker"] = log.count("lost its worker")
        figures["decisions that lost a race"] = self.notes.answers[409]
        figures["workers that exited, and were started again"] = len(self.chaos.exits)
        return Report(self.chaos.done + self.script.faults, figures, found)


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that what it started is stopped too.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--tasks", type=int, default=500)
    parser.add_argument("--faults", type=int, default=100, help="of processes and servers; the provider's are extra")
    parser.add_argument("--without", choices=GUARDS, help="remove this guard: the campaign should then fail")
    folder, began = Path(tempfile.mkdtemp(prefix="countersign-faults-")), time.monotonic()
    report = Campaign(folder, **vars(parser.parse_args())).run()
    for counts in (report.faults, report.figures):
        print(*(f"{count:>6}  {name}" for name, count in sorted(counts.items())), sep="\n", end="\n\n")
    print(*report.violations[:30], f"{len(report.violations)} violations in {time.monotonic() - began:.0f} s", sep="\n")
    if report.violations:
        sys.exit(f"The processes' log is {folder / 'log'}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
