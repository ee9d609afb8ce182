"""Commands that pages show, for pasting into a shell."""

import shlex
import sys
from pathlib import Path

from django.conf import settings


def shell_command(*arguments: str) -> str:
    """Write a `countersign` command that reaches this installation.

    The demo's program is not on the PATH, and it keeps its data where other commands do not look, whatever database the
    shell is configured for.
    """
    if not settings.DEMO:
        return shlex.join(["countersign", *arguments])
    variables = f"COUNTERSIGN_HOME={shlex.quote(str(settings.HOME))} COUNTERSIGN_AGENTS={settings.AGENTS} DATABASE_URL="
    return f"{variables} {shlex.join([str(Path(sys.executable).with_name('countersign')), *arguments])}"
