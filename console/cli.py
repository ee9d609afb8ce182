"""The `countersign` program."""

import atexit
import os
import pkgutil
import shutil
import sys
import tempfile
from difflib import get_close_matches
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line

from console import environment
from console.management import commands

# These need neither settings nor the data folder, so they start quickly and run anywhere.
_STANDALONE = ("lint", "init")
_OWN = sorted(module.name for module in pkgutil.iter_modules(commands.__path__))
# Django's other commands, and those of its apps, would read or change records past the rules and the audit log.
_FROM_DJANGO = {
    "check": "Check the agents file and the settings",
    "clearsessions": "Delete the sign-ins that have expired",
}
_IN_A_CHECKOUT = ("makemigrations",) if (Path(__file__).parents[1] / "manage.py").exists() else ()


def main() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "console.settings")
    argv = ["countersign", *sys.argv[1:]]
    if argv[1:2] == ["help"]:
        argv[1:] = [*argv[2:3], "--help"]
    command = argv[1] if len(argv) > 1 else "--help"
    options = argv[: argv.index("--")] if "--" in argv else argv
    if command == "--help" or "--help" in options or "-h" in options:
        _forget_settings()  # Help is wanted most when a setting is wrong, or its extra is missing.
        _use_scratch_database()
    try:
        if command == "--version":
            print(version("countersign"))
        elif command in ("--help", "-h"):
            print(_usage())
        elif command not in (*_OWN, *_FROM_DJANGO, *_IN_A_CHECKOUT):
            sys.exit(_unknown(command))
        elif command in _STANDALONE or (command == "verify" and any(a.startswith("--bundle") for a in argv)):
            del os.environ["DJANGO_SETTINGS_MODULE"]  # Or Django would load them just to close its connections.
            import_module(f"{commands.__name__}.{command}").Command().run_from_argv(argv)
        else:
            if command in ("serve", "eval") and "--demo" in argv:
                _use_demo_environment()
            if command == "eval" and any(argument.partition("=")[0] == "--file" for argument in argv):
                _use_scratch_database()
            import_module(os.environ["DJANGO_SETTINGS_MODULE"])  # Django would hide a bad variable's message.
            execute_from_command_line(argv)
    except ImproperlyConfigured as error:
        print(f"countersign: {error}", file=sys.stderr)
        sys.exit(2 if command == "eval" else 1)  # From eval, 1 says that a case failed.
    except KeyboardInterrupt:
        sys.exit(130)


def _forget_settings(kept: tuple[str, ...] = ()) -> None:
    for name in list(os.environ):
        if name in ("DATABASE_URL", "REDIS_URL") or (name.startswith("COUNTERSIGN_") and name not in kept):
            del os.environ[name]


def _use_demo_environment() -> None:
    """The demo keeps its own data, and never reaches what this shell is configured for."""
    home = environment.home() / "demo"
    _forget_settings(kept=("COUNTERSIGN_LEASE_SECONDS", "COUNTERSIGN_LOG_LEVEL"))
    os.environ.update(COUNTERSIGN_HOME=str(home), COUNTERSIGN_AGENTS="loops.demo.agents")
    os.environ.setdefault("COUNTERSIGN_LOG_LEVEL", "WARNING")


def _use_scratch_database() -> None:
    """Use a data folder and a database that end with this process, whatever this shell is configured for."""
    home = tempfile.mkdtemp(prefix="countersign-")
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    for name in ("DATABASE_URL", "REDIS_URL", "COUNTERSIGN_TEAM_STORED_BYTES"):
        os.environ.pop(name, None)
    os.environ["COUNTERSIGN_HOME"] = home


def _unknown(command: str) -> str:
    alike = get_close_matches(command, [*_OWN, *_FROM_DJANGO], n=1, cutoff=0.75)
    guess = f" Did you mean {alike[0]}?" if alike else ""
    return f"countersign: There is no command {command!r}.{guess} `countersign --help` lists them."


def _usage() -> str:
    import django

    django.setup()
    helps = _FROM_DJANGO | {
        name: import_module(f"{commands.__name__}.{name}").Command.help.split(". ")[0].rstrip(".") for name in _OWN
    }
    lines = [f"  {name:<20}{helps[name]}." for name in sorted(helps)]
    return "\n".join(["usage: countersign COMMAND [options]", "", *lines, "", "Each command takes --help."])
