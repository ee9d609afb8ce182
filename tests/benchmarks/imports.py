"""Import speed, at a tenth of the size and at full size.

Usage: python -m tests.benchmarks.imports [--megabytes 50] [--shape NAME]

It works in a temporary data folder. TEST_DATABASE_URL names an empty PostgreSQL database to use instead of SQLite.
"""

import argparse
import os
import resource
import threading
import time

import django

from tests.benchmarks.installation import migrate_here
from tests.benchmarks.lint import SHAPES, generate

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()

from django.conf import settings  # noqa: E402
from django.db import connection  # noqa: E402
from django.utils import timezone  # noqa: E402

from loops.actions import imports  # noqa: E402
from loops.models import SYSTEM, WorkerHeartbeat  # noqa: E402
from loops.models.db import writing  # noqa: E402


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
            WorkerHeartbeat("benchmark", [], timezone.now()).save()

    def keep_writing():
        while not done.wait(0.2):
            waits.append(timed(write)[0])
        connection.close()

    writer = threading.Thread(target=keep_writing)
    writer.start()
    with path.open("rb") as file:
        seconds, processor = timed(lambda: list(imports.import_file(SYSTEM, file, path.name, team=f"t{megabytes}")))
    done.set()
    writer.join()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    print(
        f"{shape:17}{megabytes:5g} MB {seconds:6.1f} s ({processor:.1f} s of CPU), peak so far {peak:.0f} MB,", end=" "
    )
    print(f"another writer waited at most {max(waits, default=0):.2f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=50)
    parser.add_argument("--shape", choices=SHAPES)
    options = parser.parse_args()
    migrate_here()
    for name in [options.shape] if options.shape else SHAPES:
        for size in (options.megabytes / 10, options.megabytes):
            import_speed(name, size)
