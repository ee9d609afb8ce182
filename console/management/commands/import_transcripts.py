from collections import Counter
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import CommandError, CommandParser
from django.urls import reverse
from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

from console.management import base
from loops.actions import imports
from loops.actions.errors import Refusal
from loops.core.jsontext import escape_unstorable
from loops.models import SYSTEM


class Command(base.Command):
    help = "Store transcript files as read-only tasks. Importing a file twice adds nothing."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("files", nargs="+", metavar="FILE", type=Path, help="JSON or JSON Lines, up to 200 MB")
        parser.add_argument("--team", default="", help="show them to this team only")

    def handle(self, *, files: list[Path], team: str, **_: Any) -> None:
        base.migrate()
        console, failures = Console(stderr=True), 0
        for path in files:
            name = escape_unstorable(str(path))
            try:
                with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
                    summary = _import(path, team, progress)
                self.stdout.write(f"{name}: {summary}")
            except (OSError, Refusal) as error:
                failures += 1
                cause = error.strerror if isinstance(error, OSError) else None
                self.stderr.write(f"{name}: {cause or str(error).removeprefix(f'{escape_unstorable(path.name)}: ')}")
        if failures:
            raise CommandError(f"{failures} of {len(files)} files were not imported.", returncode=2)


def _import(path: Path, team: str, progress: Progress) -> str:
    name, is_new = escape_unstorable(path.name), Counter[bool]()
    with path.open("rb") as file:
        bar = progress.add_task(f"Checking {escape(name)}", total=None)
        stored = imports.import_file(SYSTEM, file, name, team=team)
        progress.update(bar, description=f"Storing {escape(name)}", total=path.stat().st_size)
        for each in stored:
            is_new[each.is_new] += 1
            progress.update(bar, completed=file.tell())
    summary = f"{is_new[True]:,} imported" + (f", {is_new[False]:,} already there" if is_new[False] else "")
    return f"{summary}, {settings.PUBLIC_URL}{reverse('task', args=[each.task_id])}" if is_new.total() == 1 else summary
