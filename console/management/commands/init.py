import os
import shlex
import sys
from argparse import ArgumentParser
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from console.management import DJANGO_FLAGS
from loops.core.extras import install_command

_STARTER = Path(__file__).parents[2] / "starter"
_FILES = {
    "my_agents.py": "an agent with a read and a write",  # As agents.py it would hide the OpenAI Agents SDK's package.
    "test_my_agents.py": "its tests",
    "offline_model.py": "plays the model until DEEPSEEK_API_KEY is set",
}
_NEXT_STEPS = (
    'export COUNTERSIGN_AGENTS="$PWD/my_agents.py"',
    "countersign adduser me --role developer --role approver --role admin",
    "countersign serve --reload",
)


class Command(BaseCommand):
    help = "Write a small agents file, with a test, to start from. Nothing is overwritten."
    requires_system_checks = []
    suppressed_base_arguments = DJANGO_FLAGS

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("folder", nargs="?", type=Path, default=Path(), help="default: this one")

    def handle(self, *, folder: Path, **_: Any) -> None:
        if taken := [str(folder / name) for name in _FILES if os.path.lexists(folder / name)]:
            raise CommandError(f"Nothing was written, so as not to overwrite {', '.join(taken)}. Name another folder.")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for name in _FILES:
                with (folder / name).open("xb") as file:
                    file.write((_STARTER / f"{name}-tpl").read_bytes())
        except OSError as error:
            raise CommandError(f"Cannot write to {folder}: {error.strerror}.") from error
        steps = [f"cd {shlex.quote(str(folder))}"] if folder != Path() else []
        if not find_spec("pytest"):
            steps.append(install_command("pytest"))
        steps += [shlex.join([sys.executable, "-m", "pytest"]), *_NEXT_STEPS]
        lines = ["Wrote:", *(f"  {name:<20}{purpose}" for name, purpose in _FILES.items())]
        lines += ["", "Next:", *(f"  {step}" for step in steps)]
        lines += ["", 'Then sign in, start a task with "Refund order A-1001", and approve it. No API key is needed.']
        self.stdout.write("\n".join(lines))
