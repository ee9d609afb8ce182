"""How long the task list takes over many tasks, and the task page over a very long task, on SQLite.

Usage: python tests/benchmarks/task_pages.py [--tasks 100000]

Each task of the list has ten calls. The long task has 1,000 rounds, ten of them with a result of 1 MB.
"""

import argparse
import json
import os
import statistics
import tempfile
import time

import django

CALLS_EACH, ROUNDS = 10, 1000
RARE = "rare_tool"
FILTERS = (
    "", "status=stopped", "stop_reason=truncated", "agent=shop", "reference=T-5", "origin=fork", "until=2020-01-01",
    "tool=get_order", f"tool={RARE}", "code=TIMEOUT", "tool=get_order&outcome=refused", "finding=open_call",
)  # fmt: skip


def new_task(setup, **fields):
    from loops.models import Task

    return Task(
        agent="shop", title="Where is my order?", setup=setup, status="completed", stop_reason="final_answer", **fields
    )


def fill_list(setup, count):
    from django.db import connection

    from loops.models import Round, Task

    tasks = Task.objects.bulk_create(new_task(setup, reference=f"T-{n}", requests=1) for n in range(count))
    Round.objects.bulk_create(Round(task=task, number=1, finish_reason="tool_calls") for task in tasks)
    positions = " UNION ALL ".join(f"SELECT {n} AS n" for n in range(CALLS_EACH))
    with connection.cursor() as cursor:
        cursor.execute(
            "INSERT INTO loops_proposal (task_id, round_id, position, call_id, alias, tool, arguments, kind) "
            "SELECT task_id, id, n, 'call_' || n, '', CASE WHEN id = 1 THEN %s ELSE 'get_order' END, %s, 'read' "
            f"FROM loops_round CROSS JOIN ({positions})",
            [RARE, '{"order_id": "A-1001"}'],
        )
        cursor.execute(
            "INSERT INTO loops_toolresult (proposal_id, outcome, code, text, trace, source, created_at) "
            "SELECT id, 'succeeded', CASE WHEN id = 1 THEN 'TIMEOUT' ELSE '' END, %s, '', '', CURRENT_TIMESTAMP "
            "FROM loops_proposal",
            [json.dumps({"ok": True, "data": {"order_id": "A-1001", "item": "Keyboard", "total": "49.00"}})],
        )


def fill_long_task(setup):
    from django.utils import timezone

    from loops.models import Attempt, Message, Proposal, Round, ToolResult

    task = new_task(setup, requests=ROUNDS)
    task.save()
    Message.objects.create(task=task, after_round=0, text=task.title)
    for number in range(1, ROUNDS):
        round_ = Round.objects.create(task=task, number=number, setup=setup, finish_reason="tool_calls")
        Attempt.objects.create(task=task, round_number=number, started_at=timezone.now(), seconds=0.001, status=200)
        made = {"call_id": f"c{number}", "tool": "get_order", "arguments": f'{{"order_id": "A-{number}"}}'}
        proposal = Proposal.objects.create(task=task, round=round_, position=0, kind="read", **made)
        items = [{"item": f"I-{n:06}", "price": "19.50"} for n in range(25_000 if number >= ROUNDS - 10 else 3)]
        text = json.dumps({"ok": True, "data": items})
        ToolResult.objects.create(proposal=proposal, outcome="succeeded", text=text, seconds=0.001)
    answer = {"finish_reason": "stop", "stop_reason": "final_answer", "text": "Order A-999 costs $58.50."}
    Round.objects.create(task=task, number=ROUNDS, setup=setup, **answer)
    return task


def report(client, path):
    times = []
    for _ in range(5):
        started = time.perf_counter()
        response = client.get(path)
        times.append(1000 * (time.perf_counter() - started))
        assert response.status_code == 200, response.status_code
    print(f"{statistics.median(times):7.0f} ms {len(response.content) / 1000:7.0f} kB  {path}")


def measure(count):
    from django.core.management import call_command
    from django.db import transaction
    from django.test import Client

    from loops import Agent, Model
    from loops.actions import accounts
    from loops.models import Setup

    call_command("migrate", verbosity=0)
    setup = Setup.of(Agent("shop", model=Model("deepseek-flash", base_url="http://127.0.0.1:9"), tools=[]))
    with transaction.atomic():
        fill_list(setup, count)
        task = fill_long_task(setup)
    client = Client(headers={"Host": "localhost"})
    account = accounts.create(None, "reader", None, ["developer"], [])
    client.force_login(account, "django.contrib.auth.backends.ModelBackend")
    print(f"Median of 5, over {count:,} tasks and {count * CALLS_EACH:,} calls")
    for query in FILTERS:
        report(client, f"/tasks/?{query}")
    for part in ("", "?from=1", f"values/result/{task.proposals.latest('id').pk}/"):
        report(client, f"/tasks/{task.pk}/{part}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=100_000)
    with tempfile.TemporaryDirectory() as home:
        os.environ.pop("DATABASE_URL", None)
        os.environ.update(COUNTERSIGN_HOME=home, DJANGO_SETTINGS_MODULE="console.settings")
        django.setup()
        measure(parser.parse_args().tasks)
