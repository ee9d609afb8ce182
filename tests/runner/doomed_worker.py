"""For each line "TASK N" on standard input, a worker process that is killed at the Nth boundary that it meets."""

import os
import signal
import sys
import threading
from pathlib import Path

import django

django.setup()

from django.db.backends.base.base import BaseDatabaseWrapper  # noqa: E402

from loops import Agent, Model  # noqa: E402
from loops.actions import accounts, decisions  # noqa: E402
from loops.models import Actor, Operation  # noqa: E402
from loops.runner import agent_registry, worker  # noqa: E402
from tests.support.bank import Bank  # noqa: E402


def work_until_killed(task_id, remaining, ledger):
    def boundary():
        nonlocal remaining
        if threading.current_thread().name != "heartbeat" and (remaining := remaining - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)

    def commit(connection, commit=BaseDatabaseWrapper._commit):
        boundary()
        commit(connection)
        boundary()

    def write_ledger():
        ledger.write_text(" ".join(map(str, bank.ledger[-1])))
        boundary()

    BaseDatabaseWrapper._commit = commit
    bank = Bank()
    bank.before_paying, bank.after_paying = boundary, write_ledger
    agent_registry.agents()["shop"] = Agent(
        "shop", model=Model("m", base_url=os.environ["PROVIDER_URL"]), tools=bank.tools
    )
    worker.work(task_id)
    operation = Operation.objects.get(task_id=task_id)
    decisions.approve(Actor(accounts.find("approver")), operation.pk, operation.digest)
    worker.work(task_id)


for line in sys.stdin:
    task_id, count = line.split()
    if child := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    else:
        work_until_killed(task_id, int(count), Path(sys.argv[1]) / task_id)
        os._exit(0)
