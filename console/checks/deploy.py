"""What `countersign check --deploy` adds to Django's own checks."""

import os
import sqlite3
from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.core import checks
from django.db import connection

from loops.runner import agent_registry
from loops.tools.registry import AgentsError


def check_deployment(**_: Any) -> list[checks.CheckMessage]:
    return [*_data_folder(), *_checkpoints(), *_context_hooks(), *_sqlite_version()]


def _data_folder() -> Iterator[checks.CheckMessage]:
    """Always remind that the data folder must last, since no program can tell whether it outlives its container."""
    guard = f"The guard against starting from an old copy of the database keeps a note in {settings.HOME}."
    if os.access(settings.HOME, os.W_OK):
        yield checks.Info(
            f"{guard} It needs a lasting folder, which is not restored with the database.", id="deploy.I001"
        )
    else:
        yield checks.Warning(f"{guard} That folder cannot be written.", hint="Set COUNTERSIGN_HOME.", id="deploy.W001")


def _checkpoints() -> Iterator[checks.CheckMessage]:
    if not settings.CHECKPOINT_FOLDER:
        yield checks.Warning(
            "No checkpoints are written, so nothing would show that the audit log had been rebuilt.",
            hint="Set COUNTERSIGN_CHECKPOINT_FOLDER, and keep copies of its files elsewhere.",
            id="deploy.W002",
        )


def _context_hooks() -> Iterator[checks.CheckMessage]:
    try:
        agents = agent_registry.agents().values()
    except AgentsError:  # The check of the agents reports that.
        return
    for agent in agents:
        if agent.context is None and any(tool.kind == "write" for tool in agent.tools.values()):
            yield checks.Warning(
                f"The agent {agent.name!r} has writes and no context hook, so its tools trust any context it is given.",
                hint="Give it context=, a function that checks who may act for which customer.",
                obj=settings.AGENTS,
                id="deploy.W003",
            )


def _sqlite_version() -> Iterator[checks.CheckMessage]:
    if connection.vendor == "sqlite" and has_wal_reset_bug(sqlite3.sqlite_version_info):
        yield checks.Warning(
            f"This Python has SQLite {sqlite3.sqlite_version}. Unless your system has patched it, it has the WAL-reset "
            "bug, which in rare cases corrupts a database that several connections write.",
            hint="Use a Python with SQLite 3.51.3 or later, or go to PostgreSQL with 'countersign move'.",
            id="deploy.W004",
        )


def has_wal_reset_bug(version: tuple[int, int, int]) -> bool:
    """It was fixed in 3.51.3, and on two older branches: https://sqlite.org/wal.html#walresetbug."""
    has_backport = (3, 44, 6) <= version < (3, 45, 0) or (3, 50, 7) <= version < (3, 51, 0)
    return version < (3, 51, 3) and not has_backport
