"""The inbox's report against the task list, with 100,000 operations of the last 30 days. One in 100 waits.

Usage: python -m tests.benchmarks.report [sqlite|postgresql]

Forty requests go through the engine, for 3 teams, 8 tools, 4 groups and 20 approvers. The database copies their rows,
and the report's migration counts the copies. An auditor, who sees the most, opens the pages in turn, in one process.
"""

import statistics
import subprocess
import sys
import time
from datetime import timedelta
from importlib import import_module

from tests.benchmarks.installation import DATABASES, ROOT, installation, sized

OPERATIONS, TURNS = sized((100_000, 40), (60, 1))
ORIGINALS, TEAMS, TOOLS, GROUPS, PEOPLE = sized((40, 3, 8, 4, 20), (2, 1, 1, 1, 1))


def tool_number(number):
    from loops import Approvers, write_tool

    def pay(order_id: str) -> None:
        """Pay for an order."""

    pay.__name__ = f"pay_{number}"
    tool = write_tool(pay)
    tool.approvals(lambda order_id: Approvers(f"group{number % GROUPS}"))
    return tool


def fill(engine):
    from tests.benchmarks import seed  # noqa: I001 (it sets Django up)
    from django.apps import apps
    from django.db import connection, transaction

    from loops.actions import decisions
    from loops.models import Decision, Operation, Proposal, Revision, Round, Task
    from tests.support import office
    from tests.support.provider import call, propose

    teams, groups = [f"team{n}" for n in range(TEAMS)], [f"group{n}" for n in range(GROUPS)]
    asker, tools = engine.actor("asker", "operator", teams=teams), [tool_number(n) for n in range(TOOLS)]
    for team in teams:
        engine.serve(*tools, name=team, team=team)

    def ask(number):
        reply = propose(call(f"pay_{number % TOOLS}", {"order_id": f"A{number}"}))
        return engine.run(reply, agent=teams[number % TEAMS], by=asker).operations.get()

    def rows_of(operations):
        """The rows that either page reads, and those that they refer to."""
        rows = seed.rows_of([operation.task_id for operation in operations])
        return {model: rows[model] for model in (Task, Round, Proposal, Operation, Revision, Decision)}

    decided = [ask(number) for number in range(ORIGINALS)]
    for number, operation in enumerate(decided):
        person = engine.actor(f"person{number % PEOPLE}", "approver", teams=teams, groups=groups)
        if number % 7 == 1:
            office.decide(decisions.reject, person, operation, "No.")
        else:
            office.approve(person, operation)
        operation.decisions.update(created_at=operation.created_at + timedelta(minutes=2 * number))
    engine.work()
    decided, waiting = rows_of(decided), rows_of([ask(ORIGINALS)])
    with transaction.atomic():
        seed.copy(decided, 1, OPERATIONS * 99 // 100 // ORIGINALS - 1, 29 * 86400)
        seed.copy(waiting, OPERATIONS, OPERATIONS // 100 - 1, 20 * 3600)
        began = time.perf_counter()
        import_module("loops.insight.migrations.0010_count_earlier_waits").count_earlier_waits(apps, None)
    print(
        f"{connection.vendor}: {Operation.objects.count():,} operations, counted in {time.perf_counter() - began:.1f} s"
    )
    connection.cursor().execute("ANALYZE" if seed.ON_SQLITE else "VACUUM ANALYZE")


def measure_here():
    import django

    django.setup()
    from django.utils import timezone

    from tests.support.engine import Engine
    from tests.support.provider import Provider, answer

    with Provider() as provider, Engine(provider) as engine:
        provider.fallback = lambda _: answer("Done.")
        fill(engine)
        client, month = engine.client("auditor"), f"since={timezone.now().date() - timedelta(days=30)}"
        pages = {
            "task list": "/tasks/",
            "report, a week": "/approvals/report/",
            "report, all 30 days": f"/approvals/report/?{month}",
            "list of a tool's week": "/approvals/report/decisions/?count=decided&by=tool&key=pay_0",
            "list of all 30 days": f"/approvals/report/decisions/?count=decided&{month}",
        }
        times = {name: [] for name in pages}
        for _ in range(TURNS + 1):
            for name, path in pages.items():
                began = time.perf_counter()
                assert client.get(path, headers={"Host": "localhost"}).status_code == 200
                times[name].append((time.perf_counter() - began) * 1000)
    medians = {name: statistics.median(taken[1:]) for name, taken in times.items()}
    for name, median in medians.items():
        print(f"  {name:<24}{median:>8.1f} ms{median / medians['task list']:>7.2f} times the task list")


def main(databases):
    for database in databases:
        with installation(database) as (product, _):
            env = product.env | {"DJANGO_SETTINGS_MODULE": "console.settings", "COUNTERSIGN_LOG_LEVEL": "WARNING"}
            subprocess.run([sys.executable, "-m", "tests.benchmarks.report", "here"], env=env, cwd=ROOT, check=True)


if __name__ == "__main__":
    if sys.argv[1:] == ["here"]:
        measure_here()
    else:
        main(sys.argv[1:] or DATABASES)
