from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import CommandError, CommandParser
from django.urls import reverse
from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

from console.management import base
from console.management.folders import passed_over, transcript_files
from loops.actions import imports
from loops.actions.errors import Refusal
from loops.core.jsontext import escape_unstorable
from loops.models import SYSTEM


class Command(base.Command):
    help = "Store transcript files as read-only tasks. Importing a file twice adds nothing."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("files", nargs="+", metavar="FILE", type=Path, help="a file of up to 200 MB, or a folder")
        parser.add_argument("--team", default="", help="show them to this team only")
        parser.add_argument("--reference", default="", help="their name in your system, for export and erasure")

    def handle(self, *, files: list[Path], team: str, reference: str, **_: Any) -> None:
        base.migrate()
        self.console = Console(stderr=True)
        self.tried = 0
        self.failures = 0
        for given in files:
            try:
                paths, others = transcript_files(given)
            except OSError as error:
                self.tried += 1
                self.fail(given, error)
                continue
            if others:
                self.stdout.write(passed_over(escape_unstorable(str(given)), others))
            for path in paths:
                self.import_one(path, team, reference)
        if self.failures:
            raise CommandError(f"{self.failures} of {self.tried} files were not imported.", returncode=2)

    def import_one(self, path: Path, team: str, reference: str) -> None:
        self.tried += 1
        try:
            with Progress(console=self.console, transient=True, disable=not self.console.is_terminal) as progress:
                summary = _import(path, team, reference, progress)
            self.stdout.write(f"{escape_unstorable(str(path))}: {summary}")
        except (OSError, Refusal) as error:
            self.fail(path, error)

    def fail(self, path: Path, error: Exception) -> None:
        self.failures += 1
        cause = getattr(error, "strerror", None) or str(error).removeprefix(f"{escape_unstorable(path.name)}: ")
        self.stderr.write(f"{escape_unstorable(str(path))}: {cause}")


def _import(path: Path, team: str, reference: str, progress: Progress) -> str:
    name = escape_unstorable(path.name)
    new = known = 0
    with path.open("rb") as file:
        bar = progress.add_task(f"Checking {escape(name)}", total=None)
        stored = imports.import_file(SYSTEM, file, name, team=team, reference=reference)
        progress.update(bar, description=f"Storing {escape(name)}", total=path.stat().st_size)
        for each in stored:
            if each.is_new:
                new += 1
            else:
                known += 1
            progress.update(bar, completed=file.tell())
    summary = f"{new:,} imported"
    if known:
        summary += f", {known:,} already there"
    if new + known != 1:
        return summary
    link = f"{settings.PUBLIC_URL}{reverse('task', args=[each.task_id])}"
    return f"extended {link}" if each.is_extended else f"{summary}, {link}"
