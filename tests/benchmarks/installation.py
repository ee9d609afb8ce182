"""A fresh installation to measure."""

import io
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from django.core.management import call_command
from django.db import connection

from tests.support.database import sqlite_template
from tests.support.product import Product
from tests.support.provider import Provider
from tests.support.servers import Postgres, Redis

ROOT = Path(__file__).parents[2]
IS_TINY = bool(os.environ.get("TINY_BENCHMARKS"))  # A test then runs them, only to see that they still work.


def sized(full, tiny):
    return tiny if IS_TINY else full


DATABASES = sized(("sqlite", "postgresql"), ("sqlite",))


@contextmanager
def installation(database, commit=None):
    """The product, with the account `demo` and nothing running, and its provider. PostgreSQL comes with Redis.
    With a `commit`, its commands run that commit's code."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that what it started is stopped too.
    with ExitStack() as stack:
        product = stack.enter_context(Product(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        if database == "postgresql":
            postgres, redis = stack.enter_context(Postgres()), stack.enter_context(Redis())
            product.env.update(DATABASE_URL=postgres.new_database(), REDIS_URL=redis.url)
            stack.callback(product.kill)
        provider = stack.enter_context(Provider())
        product.env.update(PYTHONPATH=str(ROOT), COUNTERSIGN_AGENTS="tests.benchmarks.agents")
        product.env.update(PROVIDER_URL=provider.url, DEEPSEEK_API_KEY=Provider.KEY)
        if commit:
            archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True).stdout
            with tarfile.open(fileobj=io.BytesIO(archive)) as files:
                files.extractall(product.folder / commit, filter="data")
            product.env["PYTHONPATH"], product.from_nothing = str(product.folder / commit), True
            roles = ["--role", "developer", "approver"]
            product.command("adduser", "demo", *roles, "--password-stdin", stdin=product.PASSWORD).check_returncode()
        else:
            product.add_user("demo", "developer", "approver")
        yield product, provider


def migrate_here():
    """For a benchmark that runs the engine in its own process. A migrated file saves seconds."""
    if connection.vendor == "sqlite":
        shutil.copy(sqlite_template(), connection.settings_dict["NAME"])
    else:
        call_command("migrate", verbosity=0)


def seed(product, *, finished, waiting):
    command = [sys.executable, "-m", "tests.benchmarks.seed", str(finished), str(waiting)]
    env = product.env | {"DJANGO_SETTINGS_MODULE": "console.settings", "COUNTERSIGN_LOG_LEVEL": "WARNING"}
    subprocess.run(command, env=env, cwd=ROOT, check=True)


def percentile(values, share):
    return sorted(values)[min(int(len(values) * share), len(values) - 1)]
