"""Tasks and outside agents pay, on three workers and racing approvers, under faults. Then the ledger judges.

A campaign plays the opening scenes, then a storm of random faults, and then takes the database back in time. The seed
fixes the tasks and the order of the faults. Where each fault lands also depends on timing. Ctrl-C ends the storm early.
"""

import argparse
import math
import re
import shutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from tests.faults import judge
from tests.faults.chaos import Chaos
from tests.faults.installation import APPROVERS, Installation
from tests.faults.outsiders import Outsiders
from tests.faults.pace import BACKLOG, STUCK_SECONDS, Stuck, wait_for_work
from tests.faults.people import Approver, Notes, Person
from tests.faults.records import KnownResults, Records
from tests.faults.sabotage import GUARDS
from tests.faults.scenes import ENDING, OPENING, Scenes
from tests.faults.world import Bank, Script
from tests.support.provider import Provider

_HELD = re.compile(r"tool=\w+ waits until it can be stored")


@dataclass
class Report:
    faults: Counter
    figures: Counter
    violations: list


class Campaign(ExitStack):
    def __init__(self, installation, folder, *, seed=1, tasks=0, faults=0, without=(), workers=3, minutes=math.inf):
        super().__init__()
        self.installation, self.folder, self.seed = installation, folder, seed
        self.tasks, self.faults, self.without, self._workers = tasks, faults, without, workers
        self.notes, self.script = Notes(), Script(seed, orders=max(tasks * 2 // 3, 1))
        self.storm_ends, self._broke_off = time.monotonic() + 60 * minutes, []

    def __enter__(self):
        try:
            self._set_up()
        except BaseException:
            self.close()
            raise
        return self

    def _set_up(self):
        installation = self.installation
        provider, self.bank = self.enter_context(Provider()), self.enter_context(Bank(self.seed))
        provider.fallback, self.bank.troubled = self.script, False
        guards = " ".join(self.without)
        installation.begin_anew(self.folder, PROVIDER_URL=provider.url, BANK_URL=self.bank.url, REMOVED_GUARDS=guards)
        self.callback(installation.kill_everything)
        self.records = self.enter_context(Records(installation.database_url))
        # Without its guard a result is never stored, so it would be idle to wait long for it.
        patience = 2 if "known-result" in self.without else STUCK_SECONDS
        self.known = KnownResults(self.folder / "results", self.records, patience)
        apis = {name: self.enter_context(installation.api(name)) for name in APPROVERS}
        self.approvers = [Approver(name, api, self.notes, self.seed) for name, api in apis.items()]
        self.operator = Person("first", apis["first"], self.notes, self.seed)
        self.chaos = Chaos(
            installation,
            self.bank,
            self.records,
            self.known,
            tempt=self.approvers[0].say_it_did_not_happen,
            cause_payment=lambda: self.scenes.start("refund", 10),
            seed=self.seed,
            workers=self._workers,
        )
        self.outsiders = self.enter_context(Outsiders(installation, self.seed, self.tasks // 2))
        self.scenes = Scenes(self)

    def run(self):
        try:
            for scene in OPENING:
                self.scenes.play(scene)
            with self._approvers_racing():
                self._storm()
                self._calm()
            for _ in range(1 + self.faults // 250):
                self.scenes.play(ENDING)
        except Stuck as stuck:
            self._broke_off.append(str(stuck))
        except Exception:  # What was paid until then is still worth judging.
            self._broke_off.append(f"the campaign broke off: {traceback.format_exc()}")
        return self.report()

    def wait_for_rest(self, meanwhile=lambda: None):
        def unfinished():
            meanwhile()
            return self._unfinished()

        wait_for_work(unfinished)

    def _unfinished(self):
        self.chaos.supervise()
        return self.outsiders.unfinished() | self.records.unfinished_tasks()

    @contextmanager
    def _approvers_racing(self):
        over = threading.Event()
        with ThreadPoolExecutor(len(self.approvers)) as threads:
            at_work = [threads.submit(approver.work, self.bank, over) for approver in self.approvers]
            try:
                yield
            finally:
                over.set()
                for each in at_work:
                    each.result()

    def _storm(self):
        self.script.troubled = self.bank.troubled = True
        self.outsiders.storm()
        starts, sessions = [], 0

        def backlog():
            return self._unfinished() | {f"start {number}" for number, each in enumerate(starts) if not each.done()}

        with ThreadPoolExecutor(1) as starter:
            for step, fault in enumerate(self.chaos.schedule(self.faults), 1):
                wait_for_work(backlog, down_to=BACKLOG)
                while len(starts) < self.tasks * step // self.faults:
                    starts.append(starter.submit(self._start_task, len(starts)))
                while sessions < len(starts) // 2:
                    self.outsiders.release()
                    sessions += 1
                fault()
                time.sleep(0.4)
                if step % 50 == 0:
                    print(f"{time.strftime('%X')}  {step} faults, {len(self.bank.ledger)} payments", flush=True)
                if time.monotonic() > self.storm_ends:
                    break
        for each in starts:
            each.result()

    def _start_task(self, number):
        task = self.operator.start(str(number))
        if number % 10 == 0:
            self.operator.write_to(task)

    def _calm(self):
        self.script.troubled = self.bank.troubled = False
        self.outsiders.calm()
        self.chaos.wait_for_thaw()
        wait_for_work(lambda: self._unfinished() | ({"the callers"} if self.outsiders.exit_code is None else set()))

    def report(self):
        self.known.wait_until_stored()
        tasks, sessions = self.operator.everything("/tasks?agent=shop"), self.operator.everything("/tasks?agent=desk")
        known = self.known.owed() | {note["reported"] for note in self.outsiders.notes if "reported" in note}
        ledger, operations = self.bank.ledger, self.records.operations()
        found = self._broke_off + judge.of_payments(ledger, self.notes) + judge.of_records(ledger, operations, known)
        found += judge.of_tasks(tasks, len(self.operator.started), self.notes, self.script.heard)
        found += judge.of_outsiders(ledger, self.outsiders.notes, sessions, self.outsiders.released)
        found += judge.of_mcp_retries(operations)
        status, output = self.installation.command("verify")
        if status:
            found.append(f"the audit log does not verify: {output[:1000]}")
        log = self.installation.log
        if any(secret in log for secret in self.installation.secrets):
            found.append("a password or key is in the log")
        figures = self._figures(tasks, operations, log) + Counter({"results known to a living process": len(known)})
        return Report(self.chaos.done + self.script.faults + self.bank.faults + self.outsiders.faults, figures, found)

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
        figures.update({f"scenes: {name}": count for name, count in self.scenes.played.items()})
        figures["faults of processes and servers"] = self.chaos.done.total()
        figures["payments in the ledger"] = len(self.bank.ledger)
        figures["approvals withdrawn"] = self.notes.withdrawals
        figures["messages to busy tasks"] = sum(map(len, self.notes.messages.values()))
        figures["outcomes that were unknown for a time"] = log.count("move=doubt")
        figures["outcomes that a restore put in doubt"] = sum(operation["restored"] for operation in operations)
        figures["results held through an outage"] = len(_HELD.findall(log))
        figures["results that died with their worker"] = len(self.known.died_with_worker)
        figures["tasks taken from a lost worker"] = log.count("lost its worker")
        figures["tasks run in a process of their own"] = log.count("runs in a process of its own")
        figures["decisions that lost a race"] = self.notes.answers[409]
        figures["workers that exited, and were started again"] = len(self.chaos.exits)
        return figures


def _way_in(ref):
    if ref.endswith("transfer"):
        return "in the caller"
    return {"api": "through the calls API", "mcp": "over MCP"}.get(ref.split()[0], "by our loop")


def _run(folder, options):
    with Installation(folder) as installation, Campaign(installation, folder, **options) as campaign:

        def end_the_storm(*_):
            campaign.storm_ends = 0
            signal.signal(signal.SIGINT, signal.default_int_handler)

        signal.signal(signal.SIGINT, end_the_storm)
        return campaign.run()


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that what it started is stopped too.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--tasks", type=int, default=500)
    parser.add_argument("--faults", type=int, default=100, help="of processes and servers; the provider's are extra")
    parser.add_argument("--without", nargs="+", default=(), choices=GUARDS, help="remove guards: it should then fail")
    parser.add_argument("--minutes", type=float, default=math.inf, help="cause no more faults after this, and judge")
    options = vars(parser.parse_args())
    folder, began = Path(tempfile.mkdtemp(prefix="countersign-faults-")), time.monotonic()
    print(f"The processes' log is {folder / 'log'}. It is kept if there is a violation.", flush=True)
    report = _run(folder, options)
    for counts in (report.faults, report.figures):
        print(*(f"{count:>6}  {name}" for name, count in sorted(counts.items())), sep="\n", end="\n\n")
    kinds = Counter(violation.partition(":")[0] for violation in report.violations)
    examples = (islice((text for text in report.violations if text.startswith(kind)), 10) for kind in kinds)
    print(*chain.from_iterable(examples), *(f"{count:>6}  {kind}" for kind, count in kinds.items()), sep="\n")
    print(f"{len(report.violations)} violations in {time.monotonic() - began:.0f} s")
    if report.violations:
        sys.exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
