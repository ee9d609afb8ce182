"""How fast pages answer with many tasks stored, against a tenth as many. Each task has ten calls; one in 100 waits.

Usage: python -m tests.benchmarks.pages [--tasks 100000] [--database sqlite]
"""

import argparse
import itertools
import time
from contextlib import contextmanager

import httpx

from tests.benchmarks.installation import DATABASES, installation, percentile, seed

REQUESTS = 100


@contextmanager
def browser(product, name):
    with httpx.Client(base_url=product.url, trust_env=False, timeout=120, follow_redirects=True) as client:
        fields = {"username": name, "password": product.PASSWORD}
        client.post("/login/", data={**fields, "csrfmiddlewaretoken": client.get("/login/").cookies["csrftoken"]})
        yield client


def p95(client, paths):
    times = []
    for path in itertools.islice(itertools.cycle(paths), REQUESTS + 1):
        began = time.perf_counter()
        page = client.get(path).raise_for_status()
        times.append((time.perf_counter() - began) * 1000)
        assert page.url.path != "/login/"
    return percentile(times[1:], 0.95)


def measure(database, tasks):
    with installation(database) as (product, _):
        seed(product, finished=tasks - tasks // 100, waiting=tasks // 100)
        product.add_user("auditor", "auditor")
        product.serve("--no-worker")
        with product.api("demo") as api, browser(product, "demo") as staff, browser(product, "auditor") as auditor:
            ended = api.get("/tasks", params={"status": "completed"}).json()["items"]
            return {
                "task list": p95(staff, ["/tasks/"]),
                "task page": p95(staff, [f"/tasks/{task['id']}/" for task in ended]),
                "inbox": p95(staff, ["/approvals/"]),
                "audit page": p95(auditor, ["/audit/"]),
                "task list, a rare failure": p95(staff, ["/tasks/?tool=get_order&outcome=failed"]),
                "audit page, by approver": p95(auditor, ["/audit/?approver=approver"]),
                "search, a rare word": p95(staff, [f"/search/?q=ticket{10 + number}" for number in range(REQUESTS)]),
                "search, in a tenth": p95(staff, ["/search/?q=kettle"]),
                "search, in every task": p95(staff, ["/search/?q=refund"]),
                "overview": p95(staff, ["/overview/"]),
            }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=100_000)
    parser.add_argument("--database", choices=DATABASES, action="append")
    options = parser.parse_args()
    for database in options.database or DATABASES:
        tenth, whole = measure(database, options.tasks // 10), measure(database, options.tasks)
        print(f"{database + ', p95 in ms':<28}{options.tasks // 10:>10,}{options.tasks:>10,}     ratio")
        for page in whole:
            print(f"  {page:<26}{tenth[page]:>10.1f}{whole[page]:>10.1f}{whole[page] / tenth[page]:>10.2f}", flush=True)


if __name__ == "__main__":
    main()
