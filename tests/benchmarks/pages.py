"""How fast pages answer with many tasks stored, against a tenth as many. Each task has ten calls; one in 100 waits.

Usage: python -m tests.benchmarks.pages [--tasks 100000] [--database sqlite]
       python -m tests.benchmarks.pages --keep postgres://… [--tasks 1000000] [--only WORD]

With --keep, that database is filled if it is empty, and is otherwise only measured.
"""

import argparse
import itertools
import tempfile
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import psycopg

from tests.benchmarks.installation import DATABASES, ROOT, installation, percentile, seed
from tests.support.product import Product


@contextmanager
def browser(product, name):
    with httpx.Client(base_url=product.url, trust_env=False, timeout=120, follow_redirects=True) as client:
        fields = {"username": name, "password": product.PASSWORD}
        client.post("/login/", data={**fields, "csrfmiddlewaretoken": client.get("/login/").cookies["csrftoken"]})
        yield client


def pages(task_ids):
    """Each page's name, who opens it, and its addresses."""
    month_ago = datetime.now(UTC).date() - timedelta(days=29)
    return {
        "task list": ("demo", ["/tasks/"]),
        "task page": ("demo", [f"/tasks/{task_id}/" for task_id in task_ids]),
        "inbox": ("demo", ["/approvals/"]),
        "inbox, decided": ("demo", ["/approvals/?tab=decided"]),
        "audit page": ("auditor", ["/audit/"]),
        "audit page, by approver": ("auditor", ["/audit/?approver=approver"]),
        "audit page, exceptions": ("auditor", ["/audit/exceptions/"]),
        "audit page, an order": ("auditor", [f"/audit/?q=ticket{10 + number}" for number in range(100)]),
        "audit log": ("auditor", ["/audit/log/"]),
        "audit log, decisions": ("auditor", ["/audit/log/?kind=decision"]),
        "task list, a rare failure": ("demo", ["/tasks/?tool=get_order&outcome=failed"]),
        "task list, a rare stop": ("demo", ["/tasks/?stop_reason=internal_error"]),
        "task list, a rare problem": ("demo", ["/tasks/?problem=loop"]),
        "task list, imports": ("demo", ["/tasks/?origin=import"]),
        "task list, an old day": ("demo", [f"/tasks/?until={month_ago}"]),
        "search, a rare word": ("demo", [f"/search/?q=ticket{10 + number}" for number in range(100)]),
        "search, in a tenth": ("demo", ["/search/?q=kettle"]),
        "search, in every task": ("demo", ["/search/?q=refund"]),
        "overview": ("demo", ["/overview/"]),
        "agents": ("demo", ["/agents/"]),
        "system": ("admin", ["/system/"]),
    }


def measure(product, requests, only=""):
    """Each page's p95. The pages take turns, so that a busy moment of the machine's falls on them all."""
    product.serve("--no-worker")
    with product.api("demo") as api:
        ended = [task["id"] for task in api.get("/tasks", params={"status": "completed"}).json()["items"]]
    wanted = {name: page for name, page in pages(ended).items() if only in name or name == "task list"}
    paths = {name: itertools.cycle(addresses) for name, (_, addresses) in wanted.items()}
    times = {name: [] for name in wanted}
    with browser(product, "demo") as demo, browser(product, "auditor") as auditor, browser(product, "admin") as admin:
        clients = {"demo": demo, "auditor": auditor, "admin": admin}
        for _, (name, (who, _)) in itertools.product(range(requests + 1), wanted.items()):
            began = time.perf_counter()
            page = clients[who].get(next(paths[name])).raise_for_status()
            times[name].append((time.perf_counter() - began) * 1000)
            assert page.url.path != "/login/"
    return {name: percentile(taken[1:], 0.95) for name, taken in times.items()}


def fill(product, tasks):
    seed(product, finished=tasks - tasks // 100, waiting=tasks // 100)
    product.add_user("auditor", "auditor")
    product.add_user("admin", "admin")


def measure_afresh(database, tasks, options):
    with installation(database) as (product, _):
        fill(product, tasks)
        return measure(product, options.requests, options.only)


def measure_kept(options):
    with tempfile.TemporaryDirectory() as folder, Product(Path(folder)) as product:
        product.env.update(DATABASE_URL=options.keep, PYTHONPATH=str(ROOT), DEEPSEEK_API_KEY="unused")
        product.env.update(COUNTERSIGN_AGENTS="tests.benchmarks.agents", PROVIDER_URL=product.url)  # No model is asked.
        with psycopg.connect(options.keep, autocommit=True) as database:
            if not database.execute("SELECT to_regclass('loops_task')").fetchone()[0]:
                product.add_user("demo", "developer", "approver")
                fill(product, options.tasks)
            [tasks] = database.execute("SELECT count(*) FROM loops_task").fetchone()
        figures = measure(product, options.requests, options.only)
    print(f"{f'{tasks:,} tasks':<28}{'p95 in ms':>10}  against the task list")
    for page, taken in figures.items():
        print(f"  {page:<26}{taken:>10.1f}{taken / figures['task list']:>10.2f}")


def compare_with_a_tenth(options):
    for database in options.database or DATABASES:
        tenth, whole = (measure_afresh(database, tasks, options) for tasks in (options.tasks // 10, options.tasks))
        print(f"{database + ', p95 in ms':<28}{options.tasks // 10:>10,}{options.tasks:>10,}     ratio")
        for page in whole:
            print(f"  {page:<26}{tenth[page]:>10.1f}{whole[page]:>10.1f}{whole[page] / tenth[page]:>10.2f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=100_000)
    parser.add_argument("--database", choices=DATABASES, action="append")
    parser.add_argument("--keep", metavar="URL", help="a PostgreSQL database of your own")
    parser.add_argument("--requests", type=int, default=100, help="for each page")
    parser.add_argument("--only", default="", metavar="WORD", help="the task list, and pages with this in their name")
    options = parser.parse_args()
    (measure_kept if options.keep else compare_with_a_tenth)(options)


if __name__ == "__main__":
    main()
