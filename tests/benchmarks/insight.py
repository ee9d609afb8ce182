"""Import speed, and search, the overview and erasure on a large database.

Usage: python -m tests.benchmarks.insight import [--megabytes 50] [--shape NAME]
       python -m tests.benchmarks.insight scale [--tasks 100000]

It works in a temporary data folder. TEST_DATABASE_URL names an empty PostgreSQL database to use instead of SQLite.
"""

import argparse
import os
import random
import resource
import statistics
import threading
import time
from datetime import timedelta

import django

from tests.benchmarks.lint import SHAPES, generate

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()

from django.conf import settings  # noqa: E402
from django.core.management import call_command  # noqa: E402
from django.db import connection  # noqa: E402
from django.test import Client  # noqa: E402
from django.utils import timezone  # noqa: E402

from loops.actions import accounts, imports  # noqa: E402
from loops.insight import erasing, upkeep  # noqa: E402
from loops.insight.models import Change  # noqa: E402
from loops.models import Message, Proposal, Round, Task, ToolResult, WorkerSign  # noqa: E402
from loops.models.db import writing  # noqa: E402

CALLS_A_TASK = 10
WORDS = ["lamp", "desk", "chair", "cable", "broken", "late", "scratched", "missing", "refund", "exchange"]


def timed(work):
    start, processor = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - start, time.process_time() - processor


def import_speed(shape, megabytes):
    """Meanwhile another thread writes, as a worker would, and notes how long it has to wait."""
    path, waits, done = settings.HOME / "input.jsonl", [], threading.Event()
    generate(path, SHAPES[shape], int(megabytes * 1e6))

    def write():
        with writing():
            WorkerSign("benchmark", [], timezone.now()).save()

    def keep_writing():
        while not done.wait(0.2):
            waits.append(timed(write)[0])
        connection.close()

    writer = threading.Thread(target=keep_writing)
    writer.start()
    with path.open("rb") as file:
        seconds, processor = timed(lambda: list(imports.import_file(None, file, path.name, team=f"t{megabytes}")))
    done.set()
    writer.join()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    print(
        f"{shape:17}{megabytes:5g} MB {seconds:6.1f} s ({processor:.1f} s of CPU), peak so far {peak:.0f} MB,", end=" "
    )
    print(f"another writer waited at most {max(waits, default=0):.2f} s", flush=True)


def fill(first, count, chance):
    now, tasks, messages, rounds, calls, results = timezone.now(), [], [], [], [], []
    for n in range(first, first + count):
        ending = ("completed", "final_answer") if chance.random() < 0.9 else ("stopped", "request_budget")
        prompt = f"My {' '.join(chance.sample(WORDS, 3))} from order A-{n}"
        task = Task(agent=f"agent-{n % 5}", title=prompt, requests=1, created_at=now - timedelta(days=n // 100 % 89))
        task.status, task.stop_reason, task.tokens = *ending, int(chance.lognormvariate(8, 1))
        task.team, task.cost_text = "hr" if n % 5 == 0 else "", f"{task.tokens / 2e6:f}"
        tasks.append(task)
        messages.append(Message(task=task, after_round=0, text=prompt))
        rounds.append(Round(task=task, number=1, finish_reason="tool_calls"))
        for position in range(CALLS_A_TASK):
            made = {"tool": f"tool_{chance.randrange(12)}", "kind": "read", "arguments": f'{{"order": "A-{n}"}}'}
            calls.append(Proposal(task=task, round=rounds[-1], position=position, call_id=f"c{n}x{position}", **made))
            text = f'{{"ok": true, "data": {{"item": "{chance.choice(WORDS)}", "sku": {chance.randrange(10**5)}}}}}'
            outcome, seconds = "succeeded" if chance.random() < 0.97 else "failed", chance.lognormvariate(-3, 1)
            results.append(ToolResult(proposal=calls[-1], outcome=outcome, text=text, seconds=seconds))
    with writing():
        for rows in (tasks, messages, rounds, calls, results, [Change(task=task) for task in tasks]):
            type(rows[0]).objects.bulk_create(rows)


def scale(count):
    chance = random.Random(1)
    for first in range(0, count, 1000):
        fill(first, min(1000, count - first), chance)
    analyse()
    seconds, processor = timed(lambda: list(iter(upkeep.take_batch, 0)))
    print(f"{count:,} tasks, {count * CALLS_A_TASK:,} calls: indexed in {seconds:.0f} s ({processor:.0f} s of CPU)")
    analyse()
    client = Client(SERVER_NAME="localhost")
    client.force_login(accounts.create(None, "dev", None, ["developer"], []), settings.AUTHENTICATION_BACKENDS[-1])
    searches = ("order", "A-501", "lamp+broken+late", "order&tool=tool_3&outcome=failed", "order&agent=agent-0")
    for address in (*(f"/search/?q={words}" for words in searches), "/overview/", "/overview/?days=90"):
        assert client.get(address).status_code == 200
        runs = [timed(lambda address=address: client.get(address)) for _ in range(5)]
        seconds, processor = (1000 * statistics.median(each) for each in zip(*runs, strict=True))
        print(f"{address:48}{seconds:6.0f} ms ({processor:.0f} ms of CPU)", flush=True)
    for some in (Task.objects.all()[:1], Task.objects.all()[1:501]):
        with writing():
            seconds, _ = timed(lambda some=some: erasing.forget(some.values_list("pk", flat=True)))
        print(f"forgetting {some.count()}: {seconds:.2f} s")


def analyse():
    """PostgreSQL does this by itself as tables grow, though not as fast as they grow here."""
    if connection.vendor == "postgresql":
        connection.cursor().execute("VACUUM ANALYZE")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("what", choices=["import", "scale"])
    parser.add_argument("--megabytes", type=float, default=50)
    parser.add_argument("--shape", choices=SHAPES)
    parser.add_argument("--tasks", type=int, default=100_000)
    options = parser.parse_args()
    call_command("migrate", verbosity=0)
    if options.what == "scale":
        scale(options.tasks)
    else:
        for name in [options.shape] if options.shape else SHAPES:
            for size in (options.megabytes / 10, options.megabytes):
                import_speed(name, size)
