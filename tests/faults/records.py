"""What the product has stored, read straight from its database, and which results it is bound to have stored."""

from contextlib import suppress

import psycopg
from psycopg.rows import dict_row

from tests.faults.pace import STUCK_SECONDS, Stuck, wait_for_work

_OPERATIONS = """SELECT o.id, o.state, o.tool_ended, o.by_policy, o.failed_late, o.accepted_at, o.created_at,
    o.ended_at, o.allowance, o.restored, t.reference FROM loops_operation o JOIN loops_task t ON t.id = o.task_id"""
_UNFINISHED = """SELECT id FROM loops_task WHERE ended_at IS NULL AND status != 'awaiting_caller'
    UNION SELECT task_id FROM loops_operation WHERE ended_at IS NULL"""


class Records:
    def __init__(self, url):
        self.url, self._connection = url, None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._connection:
            self._connection.close()

    def rows(self, sql, *values):
        """The faults cut this connection too, so a query that fails is tried once more on a new one."""
        try:
            return self._connected().execute(sql, values).fetchall()
        except psycopg.OperationalError:
            self._connection = None
            return self._connected().execute(sql, values).fetchall()

    def ids(self, sql, *values):
        return {row["id"] for row in self.rows(sql, *values)}

    def operations(self):
        return self.rows(_OPERATIONS)

    def unfinished_tasks(self):
        return self.ids(_UNFINISHED)

    def _connected(self):
        self._connection = self._connection or psycopg.connect(self.url, autocommit=True, row_factory=dict_row)
        return self._connection


class KnownResults:
    """The writes whose tools have returned. Each tool notes that in a file, with the worker that it ran on.

    A result that only a process's memory holds dies with it. So before a worker is killed it is given all the time that
    it needs to store what it knows. Only what it learns between then and the kill may be lost.
    """

    def __init__(self, file, records, stuck_seconds=STUCK_SECONDS):
        self._file, self._records, self._stuck_seconds = file, records, stuck_seconds
        self._waited_for, self.died_with_worker, self._undone = set(), set(), set()
        file.touch()

    def wait_until_stored(self, workers=None):
        """Wait for the results that are known by now, to the workers with these process ids or else to any."""
        due = self.known_to(workers) - self._waited_for - self.died_with_worker
        with suppress(Stuck):  # They stay owed, so the judge reports them.
            wait_for_work(lambda: self._unstored(due), stuck_seconds=self._stuck_seconds)
        self._waited_for |= due

    def note_kill(self, pid):
        self.died_with_worker |= self._unstored(self.known_to({pid}) - self._waited_for)

    def note_going_back(self, operations):
        """The database is about to be replaced by a copy from before these writes. What it has stored of them goes."""
        self._undone |= operations - self._unstored(operations)

    def owed(self):
        """The results that must be stored."""
        return self.known_to() - self.died_with_worker - self._undone

    def known_to(self, workers=None):
        lines = (line.split() for line in self._file.read_text().split("\n")[:-1])
        return {operation for operation, pid in lines if workers is None or int(pid) in workers}

    def _unstored(self, operations):
        return self._records.ids("SELECT id FROM loops_operation WHERE id = ANY(%s) AND NOT tool_ended", [*operations])
