"""What masking costs when nothing is declared: the processor's time for a round, an import and a page, against the same
program with its masking taken out. The two take turns in one process.

Usage: python -m tests.benchmarks.masking [PART OF A NAME]
"""

import io
import json
import logging
import os
import statistics
import sys
import time
from contextlib import ExitStack, contextmanager
from itertools import count
from unittest.mock import patch

import django

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()

from django.apps import apps  # noqa: E402
from django.conf import settings  # noqa: E402
from django.core.management import call_command  # noqa: E402
from django.db.models.query_utils import DeferredAttribute  # noqa: E402

from loops import Budget, masks, read_tool  # noqa: E402
from loops.actions import imports  # noqa: E402
from loops.core.masking import Mask  # noqa: E402
from loops.ingest.files import import_rows  # noqa: E402
from loops.insight import indexer  # noqa: E402
from loops.models import SYSTEM, Task  # noqa: E402
from loops.models.fields import ContentField  # noqa: E402
from tests.benchmarks.installation import sized  # noqa: E402
from tests.benchmarks.lint import SHAPES  # noqa: E402
from tests.support.bank import Bank, refund_call  # noqa: E402
from tests.support.engine import Engine  # noqa: E402
from tests.support.provider import Provider, answer, call, propose  # noqa: E402

RUNS, ROUNDS, IMPORT_BYTES = sized((9, 40, 1_000_000), (1, 2, 20_000))
ORDERS = [{"order_id": f"A-{1000 + n}", "status": "delivered", "paid": "49.90", "item": "A teapot"} for n in range(12)]


@read_tool
def list_orders(customer: str) -> list:
    """List a customer's orders: about 1 kB."""
    return ORDERS


@contextmanager
def without_masking():
    def unchanged(value, *_, **__):
        return value

    with ExitStack() as stack:
        for model in apps.get_models():
            for field in model._meta.concrete_fields:
                if isinstance(field, ContentField):
                    stack.enter_context(patch.object(model, field.attname, DeferredAttribute(field)))
        stack.enter_context(patch.object(Task, "note_sensitive", unchanged))
        stack.enter_context(patch.object(masks, "widened", unchanged))
        stack.enter_context(patch.object(masks, "catch_up", unchanged))
        stack.enter_context(patch.object(masks, "build", lambda tasks: {task.pk: Mask() for task in tasks}))
        for name in ("without_credentials", "entry_without_credentials", "without_located_pictures"):
            stack.enter_context(patch.object(import_rows, name, unchanged))
        yield


def seconds_of(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def compare(name, work):
    if sys.argv[1:] and sys.argv[1] not in name:
        return
    work()
    pairs = []
    for _ in range(RUNS):
        masked = seconds_of(work)
        with without_masking():
            pairs.append((masked, seconds_of(work)))
    ratio = statistics.median(masked / bare for masked, bare in pairs)
    print(f"{name:42}{ratio:5.2f} times {statistics.median(bare for _, bare in pairs) * 1000:6.1f} ms", flush=True)


def importing(shape):
    lines, teams = [], count()
    for number in count():
        lines += [json.dumps(each) for each in SHAPES[shape](number)]
        if len(lines) * len(lines[0]) > IMPORT_BYTES:
            break
    data = "\n".join(lines).encode()
    return lambda: list(imports.import_file(SYSTEM, io.BytesIO(data), "runs.jsonl", team=f"t{next(teams)}"))


def main(engine):
    engine.serve(list_orders, *Bank().tools, budget=Budget(requests=100, calls=200))

    def task():
        reads = [propose(*(call("list_orders", {"customer": f"c{n}{k}"}) for k in "ab")) for n in range(ROUNDS)]
        ended = engine.run(*reads, answer("Done."))
        indexer.catch_up()
        assert ended.requests == ROUNDS + 1
        return ended

    compare(f"{ROUNDS} rounds of two reads, and their indexing", task)
    long, reader = task(), engine.client("reader", "developer", "approver")
    for number in range(50):
        engine.run(propose(refund_call(order_id=f"A{number}")))
    for name, address in {"task": f"/tasks/{long.pk}/", "list of tasks": "/tasks/", "inbox": "/approvals/"}.items():
        assert reader.get(address).status_code == 200
        compare(f"The page: {name}", lambda address=address: reader.get(address))
    program = engine.api("reader")
    compare("The task in the API", lambda: program.get(f"/api/v1/tasks/{long.pk}"))
    for shape in ("records", "small-records"):
        compare(f"An import of {shape}", importing(shape))


if __name__ == "__main__":
    os.environ["DEEPSEEK_API_KEY"] = Provider.KEY
    settings.ALLOWED_HOSTS = ["testserver"]
    logging.disable(logging.INFO)
    call_command("migrate", verbosity=0)
    with Provider() as provider, Engine(provider) as running:
        main(running)
