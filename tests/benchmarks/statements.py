"""How many SQL statements a write and a gated read make, and their processor time. The counts hold on any machine.

Usage: python -m tests.benchmarks.statements [--show]

The engine runs in this process, so no periodic job is counted. BEGIN counts as a statement, and COMMIT does not.
"""

import argparse
import json
import logging
import os
import statistics
import threading
import time
from contextlib import contextmanager
from unittest import mock

os.environ.update(DJANGO_SETTINGS_MODULE="tests.settings")
import django

django.setup()
from django.conf import settings  # noqa: E402
from django.db.backends.utils import CursorWrapper  # noqa: E402

from loops.models import Operation  # noqa: E402
from loops.runner import worker  # noqa: E402
from tests.benchmarks.installation import migrate_here, sized  # noqa: E402
from tests.gate.support import Desk, Shop  # noqa: E402
from tests.support.bank import refund_call  # noqa: E402
from tests.support.engine import Engine  # noqa: E402
from tests.support.provider import Provider, answer, propose  # noqa: E402

RUNS = sized(20, 2)


class Meter:
    def __init__(self):
        self.runs = {}  # By name: each run's statements, and its processor seconds.

    @contextmanager
    def measuring(self, name):
        statements, execute = [], CursorWrapper._execute_with_wrappers

        def noted(cursor, sql, *rest, **options):
            if threading.current_thread().name != "heartbeat":
                statements.append(sql)
            return execute(cursor, sql, *rest, **options)

        with mock.patch.object(CursorWrapper, "_execute_with_wrappers", noted):
            began = time.process_time()
            yield
            self.runs.setdefault(name, []).append((statements, time.process_time() - began))


def approve(approver, operation):
    sent = approver.post(f"/api/v1/operations/{operation.pk}/approve", {"digest": operation.digest}, "application/json")
    assert sent.status_code == 200, sent.text


def own_write(meter, engine, approver, order):
    task = engine.run(propose(refund_call(order_id=order)), answer("Paid."))
    operation = task.operations.get()
    with meter.measuring("an approved write, from its approval until the task has answered"):
        approve(approver, operation)
        worker.work(task.pk)
    assert engine.work(task).status == "completed"


def gated_write(meter, desk, approver, order):
    with meter.measuring("a gated write, from the call until it waits for a person"):
        call = desk.send("w", "refund", json.dumps({"order_id": order, "amount": 1}), session=order).json()
        worker.work(call["task"])
    operation = Operation.objects.get(task=call["task"])
    with meter.measuring("a gated write, from its approval until the caller has the result"):
        approve(approver, operation)
        worker.work(call["task"])
        assert desk.get(call["id"])["outcome"] == "succeeded"


def gated_read(meter, desk, order):
    with meter.measuring("a gated read"):
        call = desk.send(order, "get_order", {"order_id": order}, session="reads").json()
        worker.work(call["task"])
        assert desk.get(call["id"])["outcome"] == "succeeded"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--show", action="store_true", help="print the statements")
    options = parser.parse_args()
    os.environ["DEEPSEEK_API_KEY"], settings.ALLOWED_HOSTS = Provider.KEY, ["testserver"]
    migrate_here()
    logging.disable(logging.INFO)
    meter = Meter()
    with Provider() as provider, Engine(provider) as engine:
        engine.serve(*Shop().serve().tools[:2])
        desk, approver = Desk(engine), engine.api("approver")
        for number in range(RUNS):
            own_write(meter, engine, approver, f"A{number}")
            gated_write(meter, desk, approver, f"B{number}")
            gated_read(meter, desk, f"C{number}")
    for name, runs in meter.runs.items():
        statements, _ = runs[-1]
        milliseconds = statistics.median(seconds for _, seconds in runs) * 1000
        print(f"{name}: {len(statements)} statements, {milliseconds:.1f} ms of processor time")
        if options.show:
            print(*statements, sep="\n")


if __name__ == "__main__":
    main()
