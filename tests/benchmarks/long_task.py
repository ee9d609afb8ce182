"""How long the page of a very long task takes: 1,000 rounds, ten of them with a result of 1 MB.

Usage: python -m tests.benchmarks.long_task
"""

import json
import os
import statistics
import tempfile
import time

import django

from tests.benchmarks.installation import migrate_here, sized

ROUNDS = sized(1000, 12)


def fill_long_task(setup):
    from django.utils import timezone

    from loops.models import Attempt, Message, Proposal, Round, Task, ToolResult

    task = Task(agent="shop", title="Where is my order?", setup=setup, requests=ROUNDS)
    task.status, task.stop_reason = "completed", "final_answer"
    task.save()
    Message.objects.create(task=task, after_round=0, text=task.title)
    for number in range(1, ROUNDS):
        round_ = Round.objects.create(task=task, number=number, setup=setup, finish_reason="tool_calls")
        Attempt.objects.create(task=task, round_number=number, started_at=timezone.now(), seconds=0.001, status=200)
        made = {"call_id": f"c{number}", "tool": "get_order", "arguments": f'{{"order_id": "A-{number}"}}'}
        proposal = Proposal.objects.create(task=task, round=round_, position=0, kind="read", **made)
        items = [
            {"item": f"I-{n:06}", "price": "19.50"} for n in range(sized(25_000, 500) if number >= ROUNDS - 10 else 3)
        ]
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


def measure():
    from django.db import transaction
    from django.test import Client

    from loops import Agent, Model
    from loops.actions import accounts
    from loops.models import SYSTEM, AgentSnapshot

    migrate_here()
    setup = AgentSnapshot.of(Agent("shop", model=Model("deepseek-flash", base_url="http://127.0.0.1:9"), tools=[]))
    with transaction.atomic():
        task = fill_long_task(setup)
    client = Client(headers={"Host": "localhost"})
    account = accounts.create(SYSTEM, "reader", None, ["developer"], [])
    client.force_login(account, "django.contrib.auth.backends.ModelBackend")
    print(f"A task of {ROUNDS:,} rounds, median of 5")
    for part in ("", "?from=1", f"values/result/{task.proposals.latest('id').pk}/"):
        report(client, f"/tasks/{task.pk}/{part}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ.pop("DATABASE_URL", None)
        os.environ.update(COUNTERSIGN_HOME=home, DJANGO_SETTINGS_MODULE="console.settings")
        django.setup()
        measure()
