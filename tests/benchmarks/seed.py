"""Fill an empty database quickly: run a few tasks through the engine, then have the database copy their rows.

Usage: python -m tests.benchmarks.seed FINISHED WAITING. A task has ten calls, and a write among them. The copies are
spread over 30 days. Their digests are the originals', so the audit log of such a database does not verify.
"""

import sys
from contextlib import contextmanager
from datetime import timedelta

import django

django.setup()

from django.apps import apps  # noqa: E402
from django.core.management.color import no_style  # noqa: E402
from django.db import connection, models, transaction  # noqa: E402

from loops.actions import decisions  # noqa: E402
from loops.audit.models import Entry, Head  # noqa: E402
from loops.insight import indexer  # noqa: E402
from loops.insight.models import DailyTotal  # noqa: E402
from loops.insight.stats import tallies  # noqa: E402
from loops.models import Operation, Task  # noqa: E402
from tests.support.bank import Bank, order_call, refund_call  # noqa: E402
from tests.support.engine import Engine  # noqa: E402
from tests.support.provider import Provider, answer, call, completion, propose  # noqa: E402

DAYS = 30
STRIDE = 1000  # More than any table holds of the originals.
COPIES_AT_ONCE = 500  # So that they are sorted in memory.
TOPICS = ["keyboard", "lamp", "chair", "monitor", "kettle", "cable", "desk", "speaker", "printer", "toaster"]
ON_SQLITE = connection.vendor == "sqlite"


def original(engine, number, ending):
    reads = [[order_call(f"A{number}{round_}{each}") for each in range(3)] for round_ in range(3)]
    if number == 0:
        reads[0][0] = call("get_ordr", {})
    replies = [*(propose(*calls) for calls in reads), propose(refund_call(order_id=f"{ending}{number}"))]
    task = engine.run(*replies, prompt=f"My {TOPICS[number]} arrived broken. Please refund the order.")
    if ending != "waits":
        operation = task.operations.get()
        engine.provider.script.append(completion("length", "I") if ending == "stops" else answer("It is dealt with."))
        if ending == "rejected":
            decisions.reject(engine.actor("approver"), operation.pk, operation.digest, "It was not broken.")
            engine.work()
        else:
            engine.approve(operation)
    return task.pk


def paths_to_task():
    """Each model that belongs to a task, with the lookup that leads there."""
    paths = {Task: "pk", Entry: "task"}
    for _ in range(3):
        for model in apps.get_models():
            for field in model._meta.concrete_fields:
                if model not in paths and field.related_model in paths and not field.null:
                    paths[model] = f"{field.name}__{paths[field.related_model]}"
    return paths


def copied(field, copied_models, age):
    """SQL for a column's value in copy number n."""
    column, key = f'"{field.column}"', field
    while key.is_relation:
        key = key.target_field
    is_key = key.primary_key and key.model in copied_models
    named = {"task": Task, "operation": Operation}.get(field.name) if field.model is Entry else None
    if named or (is_key and isinstance(key, models.CharField)):  # It must sort by age, and before the originals.
        prefix = "t_" if (named or key.model) is Task else "op_"
        return f"CASE WHEN {column} <> '' THEN '{prefix}0' || (10000000 + n) || substr({column}, 13) ELSE {column} END"
    if is_key:
        return f"{column} + n * {STRIDE}"
    if isinstance(field, models.DateTimeField) and field.name != "expires_at":
        if ON_SQLITE:
            return f"strftime('%Y-%m-%d %H:%M:%f', {column}, '-' || ({age}) || ' seconds')"
        return f"{column} - ({age}) * interval '1 second'"
    if field.name in ("subject_key", "repeat_key"):
        return f"substr({column}, 1, 50) || n"
    return f"{column} || ' ticket' || n" if field.name == "terms" else column


def rows_of(task_ids):
    """The keys of these tasks' rows, by model."""
    found = {model: model.objects.filter(**{f"{path}__in": task_ids}) for model, path in paths_to_task().items()}
    return {model: list(rows.values_list("pk", flat=True)) for model, rows in found.items()}


def copy(rows, first, count, seconds):
    paths, last = paths_to_task(), first + count - 1
    for model, keys in rows.items() if count > 0 else ():
        if listed := ", ".join(map(repr, keys)):
            fields, table = model._meta.concrete_fields, model._meta.db_table
            values = ", ".join(copied(field, paths, f"({last} - n) * {seconds / count:f}") for field in fields)
            columns = ", ".join(f'"{field.column}"' for field in fields)
            key = f'"{model._meta.pk.column}"'
            originals = f"originals AS MATERIALIZED (SELECT * FROM {table} WHERE {key} IN ({listed}))"
            for start in range(first, last + 1, COPIES_AT_ONCE):
                end = min(start + COPIES_AT_ONCE - 1, last)
                numbers = f"copies(n) AS (SELECT {start} UNION ALL SELECT n + 1 FROM copies WHERE n < {end})"
                made = f"WITH RECURSIVE {numbers}, {originals} SELECT {values} FROM copies, originals ORDER BY n, {key}"
                connection.cursor().execute(f"INSERT INTO {table} ({columns}) {made}")


@contextmanager
def in_bulk(cursor):
    """On PostgreSQL, check no foreign key and build the indexes last: row by row, both cost more than the copy."""
    if ON_SQLITE:
        yield
        return
    cursor.execute("SET LOCAL session_replication_role = replica; SET LOCAL jit = off")
    cursor.execute("SET LOCAL work_mem = '128MB'; SET LOCAL maintenance_work_mem = '1GB'")
    plain = "SELECT indexrelid::regclass, pg_get_indexdef(indexrelid) FROM pg_index WHERE NOT indisunique"
    cursor.execute(f"{plain} AND indrelid::regclass::text = ANY(%s)", [[m._meta.db_table for m in paths_to_task()]])
    indexes = cursor.fetchall()
    cursor.execute(f"DROP INDEX {', '.join(name for name, _ in indexes)}")
    yield
    for _, definition in indexes:
        cursor.execute(definition)


def main(finished, waiting):
    with Provider() as provider, Engine(provider) as engine:
        engine.serve(*Bank().tools)
        endings = [*["approved"] * 8, "rejected", "stops"]
        ended = [original(engine, number, ending) for number, ending in enumerate(endings)]
        open_ = [original(engine, 1, "waits")]
    while indexer.take_batch():
        pass
    copies = max(finished // len(ended) - 1, 0)
    ended, open_ = rows_of(ended), rows_of(open_)
    with transaction.atomic(), connection.cursor() as cursor, in_bulk(cursor):
        copy(ended, 1, copies, DAYS * 86400)
        copy(open_, copies + 1, waiting - 1, 3600)
        today = DailyTotal.objects.get()
        counts = tallies.total_of([today.counts] * max(copies // DAYS, 1))
        for days in range(1, DAYS):
            DailyTotal.objects.create(day=today.day - timedelta(days), agent=today.agent, counts=counts)
        Head.objects.update(length=Entry.objects.latest("number").number)
        for statement in connection.ops.sequence_reset_sql(no_style(), list(paths_to_task())):
            cursor.execute(statement)
    if not ON_SQLITE:
        connection.cursor().execute("VACUUM ANALYZE")  # As autovacuum would have done by now.


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
