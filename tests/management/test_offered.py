"""No command reads or changes the records past the rules and the audit log."""

import os
import sys

import pytest
from django.core.management import CommandError, call_command, get_commands
from django.core.management.commands import flush
from django.db import DatabaseError, connection
from django.db.migrations.exceptions import IrreversibleError
from django.db.migrations.executor import MigrationExecutor

from console import cli
from loops.audit.models import Entry


@pytest.fixture
def handed_to_django(monkeypatch):
    """Runs the program, and returns the command line that reached Django, or else the refusal."""

    def run(*words):
        reached = []
        monkeypatch.setattr(os, "environ", os.environ.copy())  # The program may change it.
        monkeypatch.setattr(cli, "execute_from_command_line", reached.extend)
        monkeypatch.setattr(sys, "argv", ["countersign", *words])
        try:
            cli.main()
        except SystemExit as refusal:
            return refusal.code
        return reached[1:]

    return run


def test_of_other_packages_commands_only_the_harmless_ones_are_offered(handed_to_django):
    others = {name for name, app in get_commands().items() if app != "console"}
    assert {"flush", "loaddata", "dumpdata", "shell", "dbshell", "changepassword", "axes_reset"} < others
    offered = {name for name in others if handed_to_django(name) == [name]}
    assert offered == {"check", "clearsessions", "makemigrations"}
    assert "There is no command 'flush'" in handed_to_django("flush", "--noinput")
    assert "There is no command '--settings=x'" in handed_to_django("--settings=x", "flush")
    assert "Did you mean verify?" in handed_to_django("verfy")
    assert handed_to_django("help", "verify") == ["verify", "--help"]


@pytest.mark.parametrize("words", ["audit zero", "loops 0001", "--fake", "--fake-initial", "--prune"])
def test_migrate_only_goes_forward(words):
    with pytest.raises(CommandError, match="only goes forward"):
        call_command("migrate", *words.split())


def test_django_itself_can_neither_empty_nor_drop_the_log(engine):
    engine.actor("auditor")
    with pytest.raises(CommandError) as refusal:
        call_command(flush.Command(), interactive=False)
    assert isinstance(refusal.value.__cause__, DatabaseError) and "append-only" in str(refusal.value.__cause__)
    first = MigrationExecutor(connection).loader.get_migration("audit", "0001_initial")
    with pytest.raises(IrreversibleError):
        first.operations[-1].reverse_code()
    assert Entry.objects.count() == 1
