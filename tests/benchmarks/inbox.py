"""Time the inbox's pages with few operations, then with 10,000 waiting among 100,000.

Run: python -m tests.benchmarks.inbox
"""

import os
import statistics
import time
from datetime import timedelta

import django

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()

from django.db import connection, transaction  # noqa: E402
from django.test.utils import CaptureQueriesContext, setup_test_environment  # noqa: E402
from django.utils import timezone  # noqa: E402

from loops.models import Operation, Proposal, Round, Task  # noqa: E402
from tests.support.engine import Engine  # noqa: E402


@transaction.atomic
def store(numbers):
    """One task for each operation. Every tenth waits, and the others were rejected."""
    now = timezone.now()
    tasks = Task.objects.bulk_create(Task(agent="shop", title="Refund", reference=f"T-{n}") for n in numbers)
    rounds = Round.objects.bulk_create(Round(task=task, number=1) for task in tasks)
    proposals = Proposal.objects.bulk_create(Proposal(task=r.task, round=r, position=0, kind="write") for r in rounds)
    same = {"tool": "refund", "arguments": "{}", "approvals_needed": 1, "self_approval": False, "timeout": 30}
    Operation.objects.bulk_create(
        Operation(
            task=proposal.task,
            proposal=proposal,
            summary=f"Refund order {n}",
            repeat_key=str(n),
            expires_at=now + timedelta(days=1, seconds=n),
            **same | ({"state": "rejected", "ended_at": now - timedelta(seconds=n)} if n % 10 else {}),
        )
        for n, proposal in zip(numbers, proposals, strict=True)
    )


def measure(client, url):
    """The least processor time of seven, in milliseconds, the median wall time, and the number of queries."""
    processor, wall = [], []
    for _ in range(7):
        started = time.process_time(), time.perf_counter()
        with CaptureQueriesContext(connection) as queries:
            assert client.get(url).status_code in (200, 302)
        processor.append(time.process_time() - started[0])
        wall.append(time.perf_counter() - started[1])
    return f"{min(processor) * 1000:4.0f} ms cpu {statistics.median(wall) * 1000:5.0f} ms wall {len(queries):3} queries"


def main():
    setup_test_environment()
    name = connection.creation.create_test_db(verbosity=0)
    client = Engine(None).client("approver")
    store(range(1000))
    one = f"/approvals/{Operation.objects.filter(state='pending').first().pk}/"
    queries = ("", "?tab=unknown", "?tab=decided", "?reference=T-10", "?tab=decided&tool=other", "queue/")
    urls = [*(f"/approvals/{query}" for query in queries), one, f"{one}standing/", f"{one}next/"]
    few = [measure(client, url) for url in urls]
    for start in range(1000, 100_000, 9900):
        store(range(start, start + 9900))
    print(f"{'':52}{'100 waiting of 1,000':42}10,000 waiting of 100,000")
    for url, before in zip(urls, few, strict=True):
        print(f"{url:52}{before:42}{measure(client, url)}")
    connection.creation.destroy_test_db(name, verbosity=0)


if __name__ == "__main__":
    main()
