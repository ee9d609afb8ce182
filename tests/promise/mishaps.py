"""What goes wrong beneath the engine: a worker dies, time runs out, or the database goes back in time."""

import threading
from concurrent import futures
from contextlib import contextmanager, suppress
from itertools import count
from unittest import mock

from django.apps import apps
from django.db import connection, connections

from loops.runner import invoke
from tests.flushing import triggers


class Killed(BaseException):
    pass


@contextmanager
def worker_dies(commits, *, before):
    """Just before or just after a commit, once it has made so many. None of its threads commits anything more."""
    wrapper, made = type(connections["default"]), count()
    commit = wrapper._commit

    def commit_or_die(self):
        if threading.current_thread().name == "heartbeat":
            return commit(self)
        number = next(made)
        if number < commits + (not before):
            commit(self)
        if number >= commits:
            self._rollback()
            self.run_on_commit = []
            raise Killed
        return None

    with mock.patch.object(wrapper, "_commit", commit_or_die), suppress(Killed):
        yield


@contextmanager
def between_commits(commits, event):
    """The event happens once this thread has made so many commits."""
    own, made = connections["default"], count()
    run_hooks = own.run_and_clear_commit_hooks

    def after_commit():
        run_hooks()
        if next(made) == commits:
            event()

    with mock.patch.object(own, "run_and_clear_commit_hooks", after_commit):
        yield


@contextmanager
def no_waiting_for(bank, engine):
    """When the bank stalls, the clock jumps to the end of the tool's time, so that no test need wait for it."""

    def wait_for(future, seconds):
        futures.wait([future, bank.has_stalled], max(seconds, 0), futures.FIRST_COMPLETED)
        if future.done():
            return future.result()
        bank.has_stalled = futures.Future()
        engine.pass_time(seconds)
        return invoke.TimedOut()

    with mock.patch.object(invoke, "wait_for", wait_for):
        yield


class Snapshot:
    """A copy of every table. Like a disk's snapshot, it carries no mark that says so."""

    def __init__(self):
        self.tables = {}  # The columns and rows of each. The database fills in a generated column by itself.
        with connection.cursor() as cursor:
            for model in apps.get_models(include_auto_created=True):
                if model._meta.managed and not model._meta.proxy:
                    columns = [f'"{field.column}"' for field in model._meta.concrete_fields if not field.generated]
                    cursor.execute(f"SELECT {', '.join(columns)} FROM {model._meta.db_table}")
                    self.tables[model._meta.db_table] = columns, cursor.fetchall()

    def put_back(self):
        with triggers.lifted(), connection.cursor() as cursor:
            for table in self.tables:
                cursor.execute(f"DELETE FROM {table}")
            for table, (columns, rows) in self.tables.items():
                values = ", ".join(["%s"] * len(columns))
                cursor.executemany(f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({values})", rows)
