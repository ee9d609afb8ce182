"""Check that a task is locked before it, or one of its operations, is changed.

Whatever changes a task first locks its row, so that decisions, messages and dispatches happen one after another. Code
that forgot the lock would pass every test on SQLite, where all writers take turns anyway, and would race on PostgreSQL.
So each thread notes which tasks its transaction has locked, and the functions that store changes look there. This costs
no SQL.
"""

import threading

from django.db import connection


class _Locks(threading.local):
    transaction: object = None
    task_ids: set[str]


_locks = _Locks()


def note_locked(task_id: str) -> None:
    """Record that this transaction has locked, updated or inserted the task's row."""
    _locked_ids().add(task_id)


def require_locked(task_id: str) -> None:
    if task_id not in _locked_ids():
        raise RuntimeError(f"The task {task_id} must be locked for this change. Make it inside `tasks.locked`.")


def _locked_ids() -> set[str]:
    """Locks end with the outermost transaction, so each new one begins with none."""
    if not connection.in_atomic_block:
        return set()
    outermost = connection.atomic_blocks[0]
    if _locks.transaction is not outermost:
        _locks.transaction = outermost
        _locks.task_ids = set()
    return _locks.task_ids
