"""Forwards to the merged modules, until the last importer has been changed."""

from loops.runner.writes.decide import approve, cancel, comment, edit, expire, reject, send_back, withdraw
from loops.runner.writes.dispatch import release_subject
from loops.runner.writes.moves import read_operation as of_task

__all__ = [
    "approve",
    "cancel",
    "comment",
    "edit",
    "expire",
    "of_task",
    "reject",
    "release_subject",
    "send_back",
    "withdraw",
]
