"""What the commands share."""

import argparse
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError, CommandParser, call_command
from django.db import DatabaseError, connection
from django.db.migrations.executor import MigrationExecutor
from filelock import FileLock

from console.management import DJANGO_FLAGS
from loops.actions import access
from loops.actions.errors import Refusal
from loops.models import SYSTEM, Task, file_marks
from loops.runner import agent_registry
from loops.runner.writes import restore_guard
from loops.tools.agent import Agent, AnyAgent
from loops.tools.registry import AgentsError, missing_key

log = logging.getLogger(__name__)


class Command(BaseCommand):
    """Turns a refusal into a one-line message, and keeps Django's own flags out of the help."""

    requires_system_checks: list[str] = []
    suppressed_base_arguments = DJANGO_FLAGS

    def create_parser(self, prog_name: str, subcommand: str, **kwargs: Any) -> CommandParser:
        return super().create_parser(prog_name, subcommand, allow_abbrev=False, **kwargs)

    def execute(self, *args: Any, **options: Any) -> str | None:
        try:
            return super().execute(*args, **options)
        except (Refusal, AgentsError) as error:
            raise CommandError(str(error)) from error
        except DatabaseError as error:
            raise CommandError(f"The database cannot be used: {error}") from error


def migrate() -> None:
    """Make the database ready to work from: bring it up to this release, and see that it has not gone back in time."""
    refuse_if_moved()
    apply_migrations()
    restore_guard.check_at_start()


def apply_migrations() -> None:
    with _migration_lock():
        executor = MigrationExecutor(connection)
        if executor.migration_plan(executor.loader.graph.leaf_nodes()):
            call_command("migrate", verbosity=0, skip_checks=True)


def refuse_if_moved() -> None:
    """Refuse a SQLite file that was moved to PostgreSQL.

    It still holds the writes that were waiting, and could send them a second time.
    """
    mark = file_marks.read()
    if mark == file_marks.Mark.MOVED:
        destination = file_marks.read_destination()
        raise CommandError(f"This installation was moved to PostgreSQL, at {destination}. Point DATABASE_URL there.")
    if mark == file_marks.Mark.MOVING:
        destination = file_marks.read_destination()
        raise CommandError(f"A move to {destination} was cut off. Run 'countersign move' again, with that address.")


def require_installation() -> None:
    require_data()
    refuse_if_moved()


def require_data() -> None:
    """Refuse a database that has no tables of ours. Pausing or backing up an empty one would look like success."""
    name = connection.settings_dict["NAME"]
    if connection.vendor != "sqlite":
        _connect().close()
    absent = connection.vendor == "sqlite" and not Path(name).exists()
    if absent or Task._meta.db_table not in connection.introspection.table_names():
        raise CommandError(f"There is no Countersign data in {name}. Check COUNTERSIGN_HOME and DATABASE_URL.")


@contextmanager
def _migration_lock() -> Iterator[None]:
    """Let one process at a time migrate.

    On PostgreSQL the lock is in the database, since the other process may be on another host.
    """
    if connection.vendor == "sqlite":
        with FileLock(settings.HOME / "migrate.lock"):
            yield
        return
    with connection.wrap_database_errors, _connect() as own:
        own.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        own.execute("SELECT pg_advisory_xact_lock(hashtextextended('migrate', 0))")
        yield


def _connect() -> Any:
    """Open a PostgreSQL connection outside the pool, which would report a wrong password only as a timeout."""
    import psycopg

    with connection.wrap_database_errors:
        return psycopg.connect(**connection.get_connection_params())


def require_keys(*agents: AnyAgent) -> None:
    if problems := list(filter(None, map(missing_key, agents))):
        raise CommandError("\n".join(f"{settings.AGENTS}: {problem}" for problem in problems))


def warn_of_missing_keys(*agents: AnyAgent) -> None:
    """Warn of each missing API key, so that one agent's does not stop the others.

    If every key is missing there is nothing to serve, and that is an error.
    """
    problems = list(filter(None, map(missing_key, agents)))
    if len(problems) == len(agents):
        require_keys(*agents)
    for problem in problems:
        log.warning("%s: %s. Its tasks will stop with provider_auth.", settings.AGENTS, problem)


def named_agent(name: str) -> Agent:
    if not settings.AGENTS:
        raise CommandError("Set COUNTERSIGN_AGENTS to your agents file.")
    if name not in agent_registry.agents():
        raise CommandError(f"{settings.AGENTS} has no agent {name!r}. It has: {', '.join(agent_registry.agents())}.")
    agent = access.find_agent(SYSTEM, name)
    require_keys(agent)
    return agent


def port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)
