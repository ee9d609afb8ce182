"""Time `countersign statement` at two sizes: python -m tests.benchmarks.statement [ROWS]

One refund goes through the real engine, and is copied until there is an operation for each row. The rows are as wide as
a payment service's export, with decimal commas, and one in a hundred belongs to no operation.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ.update(DJANGO_SETTINGS_MODULE="tests.settings", COUNTERSIGN_LOG_LEVEL="WARNING")
import django

django.setup()
from django.core.management import call_command  # noqa: E402
from django.db import transaction  # noqa: E402
from django.db.models import Value  # noqa: E402
from django.db.models.functions import Replace  # noqa: E402

from loops.models import Operation, Proposal, Round, Task  # noqa: E402
from tests.audit.books import Till  # noqa: E402
from tests.benchmarks import seed  # noqa: E402
from tests.support.engine import Engine  # noqa: E402
from tests.support.product import PROGRAM  # noqa: E402
from tests.support.provider import Provider  # noqa: E402

OPTIONS = "--tool pay --since 2020-01-01 --until 2999-01-01 --id id --amount Betrag --currency Währung --json"
MEMO = "Rückzahlung für eine beschädigte Tastatur, € erstattet. " * 4
# Measured in a small process between us, since a child's peak memory starts from its parent's.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:]);"
    " used = resource.getrusage(resource.RUSAGE_CHILDREN); print(used.ru_utime + used.ru_stime, used.ru_maxrss // 1024)"
)


def write_statement(path):
    references = list(Operation.objects.values_list("service_reference", flat=True))
    with path.open("w", encoding="utf-8") as file:
        file.write("Erstattungen\nid;Datum;Betrag;Währung;Notiz\n")
        for number, reference in enumerate(references):
            file.write(f"{reference if number % 100 else f'stray_{number}'};2026-03-01;-1.234,50 €;eur;{MEMO}\n")


def measure(path, rows):
    command = [sys.executable, "-c", MEASURE, PROGRAM, "statement", path, *OPTIONS.split()]
    report, used = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    counts = json.loads(report)["counts"]
    assert (counts["matched"], counts["unapproved"], counts["missing"]) == (rows - rows // 100, *[rows // 100] * 2)
    seconds, megabytes = map(float, used.split())
    size = path.stat().st_size / 1e6
    print(f"{rows:,} rows in {size:.0f} MB: {seconds:.1f} s of CPU, {megabytes:.0f} MB at most", flush=True)
    return seconds


def main(rows):
    os.environ["DEEPSEEK_API_KEY"] = Provider.KEY
    del os.environ["DJANGO_SETTINGS_MODULE"]  # Or the command would make a data folder of its own.
    call_command("migrate", verbosity=0)
    with Provider() as provider, Engine(provider) as engine:
        paid = Till(engine).paid("re_1", "1234.50")
    of_task = seed.rows_of([paid.task_id])
    original = {model: of_task[model] for model in (Task, Round, Proposal, Operation)}
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "statement.csv")
        for size in (rows // 10, rows):
            there = Operation.objects.count()
            with transaction.atomic():
                seed.copy(original, there, size - there, 86400)
                Operation.objects.update(service_reference=Replace("id", Value("op_"), Value("re_")))
            write_statement(path)
            seconds.append(measure(path, size))
    print(f"Ten times the rows take {seconds[1] / seconds[0]:.1f} times as long.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
