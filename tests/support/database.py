"""A migrated, empty database for each test, at almost no cost.

Tests commit for real. A transaction rolled back around each would be no quicker than the reset here, and it would hide
what the engine's safety rests on: commit hooks, other threads' reads, and writes made outside a transaction.
"""

import hashlib
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

import django
import psycopg
from django.conf import settings
from django.db import connection, connections
from django.test.utils import setup_databases
from filelock import FileLock

from tests.flushing import triggers

ROOT = Path(__file__).parents[2]
FILE_NAME = "countersign.sqlite3"
_SCHEMA_SOURCES = (
    "console/**/migrations/*.py",
    "loops/**/migrations/*.py",
    "loops/audit/triggers.py",
    "constraints.txt",
)


@cache
def sqlite_template():
    """A file that `countersign migrate` made. It is kept between runs, until a migration changes."""
    digest = hashlib.sha256(f"{django.__version__} {sqlite3.sqlite_version}".encode())
    for path in sorted(path for pattern in _SCHEMA_SOURCES for path in ROOT.glob(pattern)):
        digest.update(str(path.relative_to(ROOT)).encode() + path.read_bytes())
    template = ROOT / ".pytest_cache" / "databases" / f"{digest.hexdigest()[:16]}.sqlite3"
    template.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(template.with_suffix(".lock")):
        if not template.exists():
            with tempfile.TemporaryDirectory(dir=template.parent) as home:
                command = [sys.executable, ROOT / "manage.py", "migrate"]
                subprocess.run(
                    command,
                    env={"COUNTERSIGN_HOME": home, "PATH": os.environ["PATH"]},
                    check=True,
                    stdout=subprocess.DEVNULL,
                )
                Path(home, FILE_NAME).rename(template)
    return template


@contextmanager
def on_sqlite():
    """Yields the function that resets the database."""
    name = connection.settings_dict["TEST"]["NAME"]
    shutil.copy(sqlite_template(), name)
    connection.close()
    settings.DATABASES["default"]["NAME"] = connection.settings_dict["NAME"] = name
    connection.settings_dict["OPTIONS"]["init_command"] += "; PRAGMA synchronous=OFF"  # No test cuts the power.

    def reset():
        connections.close_all()
        with closing(sqlite3.connect(name, timeout=20)) as used:
            used.execute("PRAGMA synchronous=OFF")
            template.backup(used, progress=_refuse_to_wait)

    with closing(sqlite3.connect(f"{sqlite_template().as_uri()}?immutable=1", uri=True)) as template:
        yield reset


def _refuse_to_wait(status, *_):
    assert status != sqlite3.SQLITE_BUSY, "the test left a transaction open"


@contextmanager
def on_postgresql():
    """Yields the function that resets the database. On small tables DELETE is far quicker than TRUNCATE."""
    setup_databases(verbosity=0, interactive=False, serialized_aliases=())
    tables = connection.introspection.django_table_names(only_existing=True)
    statements = [f"DELETE FROM {table}" for table in tables]
    with connection.cursor() as cursor:
        cursor.execute("CREATE SCHEMA migrated")
        for table in tables:
            cursor.execute(f"CREATE TABLE migrated.{table} AS TABLE {table}")
            if cursor.rowcount:
                statements.append(f"INSERT INTO {table} TABLE migrated.{table}")

    def reset():
        connections.close_all()
        with triggers.lifted(), connection.cursor() as cursor:
            cursor.execute("; ".join(statements))
        connections.close_all()

    yield reset
    # By force, since a live server's idle threads keep their connections.
    with psycopg.connect(os.environ["TEST_DATABASE_URL"], autocommit=True) as server:
        server.execute(f"DROP DATABASE {connection.settings_dict['NAME']} WITH (FORCE)")
