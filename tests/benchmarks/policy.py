"""The inbox with 10,000 waiting requests and an allowance's check after 100,000 spends, against a tenth of each.

Usage: python -m tests.benchmarks.policy
"""

import statistics
import subprocess
import sys
import time
from contextlib import ExitStack

from tests.benchmarks.installation import DATABASES, ROOT, installation, sized

WAITING, SPENDS, TURNS = sized((10_000, 100_000, 100), (40, 40, 2))
STEPS = ("inbox", "allowance")


def answer_requests(share):
    """In a process of its own, with its own database: fill it, then time each step that is named on the input."""
    from tests.benchmarks import seed  # noqa: I001 (it sets Django up)
    from django.db import connection, transaction

    from loops import Allowance, Approvers
    from loops.models.allowances import AllowanceTotal, Spend
    from loops.runner.writes import ledger
    from tests.support import office
    from tests.support.bank import Bank
    from tests.support.engine import Engine
    from tests.support.provider import Provider

    allowance, bank = Allowance("small", spend=1, limit=10 * SPENDS), Bank()
    bank.approvals = {1: allowance, 50: Approvers("tier1"), 900: Approvers("finance")}.get
    with Provider() as provider, Engine(provider) as engine:
        engine.serve(*bank.tools)
        paid, *waiting = (office.ask(engine, amount) for amount in (1, 50, 900))
        client = engine.client("staff", "approver", groups=["tier1"])
    spent, open_ = seed.rows_of([paid.task_id]), seed.rows_of([each.task_id for each in waiting])
    with transaction.atomic():
        seed.copy(spent, 1, SPENDS // share - 1, allowance.seconds)  # So spends keep leaving the window.
        seed.copy(open_, SPENDS, WAITING // share // 2 - 1, 3600)
        AllowanceTotal.objects.update(total_text=Spend.objects.count())
    connection.cursor().execute("ANALYZE" if seed.ON_SQLITE else "VACUUM ANALYZE")
    for step in map(str.strip, sys.stdin):
        began = time.perf_counter()
        if step == "inbox":
            assert client.get("/approvals/", headers={"Host": "localhost"}).status_code == 200
        else:
            with transaction.atomic():
                assert ledger.shortfall(paid, allowance) is None
        print((time.perf_counter() - began) * 1000, flush=True)


def timed(process, step):
    print(step, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def measure(database):
    with ExitStack() as stack:
        processes = []
        for share in ("10", "1"):
            product, _ = stack.enter_context(installation(database))
            env = product.env | {"DJANGO_SETTINGS_MODULE": "console.settings", "COUNTERSIGN_LOG_LEVEL": "WARNING"}
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            command = [sys.executable, "-m", "tests.benchmarks.policy", share]
            processes.append(stack.enter_context(subprocess.Popen(command, env=env, cwd=ROOT, **pipes)))
        for step in STEPS:
            turns = [[timed(process, step) for process in processes] for _ in range(TURNS)]
            tenth, whole = map(statistics.median, zip(*turns, strict=True))
            print(f"{database}, {step}: {whole:.1f} ms, {whole / tenth:.2f} times the {tenth:.1f} ms at a tenth")


if __name__ == "__main__":
    if sys.argv[1:]:
        answer_requests(int(sys.argv[1]))
    else:
        for database in DATABASES:
            measure(database)
