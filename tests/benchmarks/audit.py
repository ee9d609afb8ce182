"""Time verification and the audit pages on a long log: python -m tests.benchmarks.audit [ENTRIES]

Two tasks go through the real engine, and are then copied. Of every five tasks, three only read (one entry each) and two
make an approved refund (six entries each), and there is one sign-in. 320,000 entries are 100,000 tasks.
"""

import copy
import os
import statistics
import subprocess
import sys
import time

os.environ.update(DJANGO_SETTINGS_MODULE="tests.settings", COUNTERSIGN_LOG_LEVEL="WARNING")
import django

django.setup()
from django.conf import settings  # noqa: E402
from django.db import connection, transaction  # noqa: E402

from loops.audit import facts, transcripts  # noqa: E402
from loops.audit.chain import Link, canonical, sha256  # noqa: E402
from loops.audit.models import Entry, Head  # noqa: E402
from loops.models import Decision, Message, Operation, Proposal, Revision, Round, Task, ToolResult  # noqa: E402
from loops.models.fields import new_operation_id, new_task_id  # noqa: E402
from tests.benchmarks.installation import migrate_here  # noqa: E402
from tests.support.bank import Bank, order_call, refund_call  # noqa: E402
from tests.support.engine import Engine  # noqa: E402
from tests.support.product import PROGRAM  # noqa: E402
from tests.support.provider import Provider, answer, propose  # noqa: E402

TO_TASK = {Task: "pk", Message: "task", Round: "task", Proposal: "task", ToolResult: "proposal__task"}
TO_TASK |= {Operation: "task", Revision: "operation__task", Decision: "operation__task"}
PROSE = "The keyboard arrived with a cracked case, and two of its keys do nothing. " * 4
QUERIES = "", "state=succeeded", "flag=edited", "tool=refund", "agent=shop", "requester=operator", "approver=approver"
PAGES = [f"/audit/?{query}" for query in QUERIES] + ["/audit/exceptions/", "/audit/roles/", "/audit/log/"]
PAGES += ["/audit/log/?kind=account", "/audit/log/?kind=operation", "/audit/log/?actor=approver"]


class Copier:
    def __init__(self, reading, refunding):
        self.number, self.head = 1000, Head.objects.get()
        self.mix = [self.template(task) for task in (reading, refunding, reading, refunding, reading)]
        self.sign_in = Entry.objects.get(kind="session.start")

    def template(self, task):
        rows = [row for model, path in TO_TASK.items() for row in model.objects.filter(**{path: task.pk})]
        return rows, list(Entry.objects.filter(task=task.pk).order_by("pk")), transcripts.load([task.pk])[task.pk]

    @transaction.atomic
    def grow(self, entries):
        while self.head.length < entries:
            self.rows, self.entries = [], []
            for _ in range(min(50, (entries - self.head.length) // 16 + 1)):
                self.append(self.sign_in, "", "", {})
                for template in self.mix:
                    self.copy(*template)
            for model in TO_TASK:
                model.objects.bulk_create(row for row in self.rows if type(row) is model)
            Entry.objects.bulk_create(self.entries)
        self.head.save()

    def copy(self, rows, entries, items):
        made, last = {}, {}
        for row in rows:
            self.number += 1
            model, twin = type(row), copy.copy(row)
            twin.pk = new_task_id() if model is Task else new_operation_id() if model is Operation else self.number
            for field in model._meta.fields:
                if target := made.get((field.related_model, str(getattr(row, field.attname)))):
                    setattr(twin, field.name, target)
            made[model, str(row.pk)] = last[model] = twin
        self.rows += made.values()
        task, operation = last[Task], last.get(Operation)
        for entry in entries:
            if entry.kind == "task.end":
                self.append(entry, task.pk, "", next(transcripts.digests(task, items, [len(items)])))
                continue
            said = facts.of_terms(operation, operation) | {"notes": facts.of_progress(operation)["notes"]}
            if entry.kind == "decision":
                said |= facts.of_decision(operation, last[Decision])
            elif entry.kind == "operation.propose":
                said |= {"proposal": operation.proposal_id, "revised": facts.of_revision(operation, last[Revision])}
            self.append(entry, task.pk, operation.pk, said)

    def append(self, like, task_id, operation_id, said):
        self.head.length += 1
        who = like.time, like.kind, like.actor, like.credential
        link = Link(self.head.length, *who, task_id, operation_id, canonical(like.said | said))
        self.head.digest = sha256(link.line(self.head.digest))
        self.entries.append(Entry(*link, self.head.digest))


def time_verification():
    # Measured in a small process between us, since a child's peak memory starts from its parent's.
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        " used = resource.getrusage(resource.RUSAGE_CHILDREN);"
        " print(f'{used.ru_utime + used.ru_stime:.1f} s of CPU, {used.ru_maxrss // 1024} MB at most')"
    )
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", script, PROGRAM, "verify"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    size = f"{Entry.objects.count():,} entries, {Task.objects.count():,} tasks"
    print(f"verify {size}: {time.perf_counter() - started:.1f} s, {done.stdout.splitlines()[-1]}", flush=True)


def time_page(client, path):
    seconds = []
    for _ in range(5):
        started, worked = time.perf_counter(), time.process_time()
        assert client.get(path).status_code == 200
        seconds.append((time.perf_counter() - started, time.process_time() - worked))
    wall, cpu = (statistics.median(column) * 1000 for column in zip(*seconds, strict=True))
    print(f"{wall:6.0f} ms ({cpu:4.0f} of CPU)  {path}", flush=True)


def main(entries):
    os.environ["DEEPSEEK_API_KEY"], settings.ALLOWED_HOSTS = Provider.KEY, ["testserver"]
    del os.environ["DJANGO_SETTINGS_MODULE"]  # Or the command would make a data folder of its own.
    migrate_here()
    with Provider() as provider, Engine(provider) as engine:
        engine.serve(*Bank().tools)
        reading = engine.run(propose(order_call()), answer(PROSE), prompt=PROSE)
        refunding = engine.run(propose(order_call()), propose(refund_call()), answer(PROSE), prompt=PROSE)
        operation, client = engine.approve(refunding.operations.get()), engine.client("auditor")
        copier = Copier(reading, refunding)
        for size in (entries // 10, entries):
            copier.grow(size)
            time_verification()
        if connection.vendor == "postgresql":
            connection.cursor().execute("VACUUM ANALYZE")
        for path in (*PAGES, f"/audit/operations/{operation.pk}/"):
            time_page(client, path)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
