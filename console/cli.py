"""The `countersign` program."""

import os
import pkgutil
import sys
from importlib import import_module
from importlib.metadata import version

from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line

from console import environment
from console.management import commands

# These need neither settings nor the data folder, so they start quickly and run anywhere.
_STANDALONE = ("lint", "init")


def main() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "console.settings")
    argv = ["countersign", *sys.argv[1:]]
    command = argv[1] if len(argv) > 1 else "--help"
    try:
        if command == "--version":
            print(version("countersign"))
        elif command in ("--help", "-h") or argv[1:] == ["help"]:
            print(_usage())
        elif command in _STANDALONE or (command == "verify" and any(a.startswith("--bundle") for a in argv)):
            del os.environ["DJANGO_SETTINGS_MODULE"]  # Or Django would load them just to close its connections.
            import_module(f"{commands.__name__}.{command}").Command().run_from_argv(argv)
        else:
            if command == "serve" and "--demo" in argv:
                _use_demo_environment()
            import_module(os.environ["DJANGO_SETTINGS_MODULE"])  # Django would hide a bad variable's message.
            execute_from_command_line(argv)
    except ImproperlyConfigured as error:
        sys.exit(f"countersign: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _use_demo_environment() -> None:
    """The demo keeps its own data, and never reaches what this shell is configured for."""
    home = environment.home() / "demo"
    kept = ("COUNTERSIGN_LEASE_SECONDS", "COUNTERSIGN_LOG_LEVEL")
    for name in list(os.environ):
        if name in ("DATABASE_URL", "REDIS_URL") or (name.startswith("COUNTERSIGN_") and name not in kept):
            del os.environ[name]
    os.environ.update(COUNTERSIGN_HOME=str(home), COUNTERSIGN_AGENTS="loops.demo.agents")
    os.environ.setdefault("COUNTERSIGN_LOG_LEVEL", "WARNING")


def _usage() -> str:
    import django

    django.setup()
    names = sorted(module.name for module in pkgutil.iter_modules(commands.__path__))
    helps = {
        name: import_module(f"{commands.__name__}.{name}").Command.help.split(". ")[0].rstrip(".") for name in names
    }
    helps["check"] = "Check the agents file and the settings"
    lines = [f"  {name:<20}{helps[name]}." for name in sorted(helps)]
    return "\n".join(["usage: countersign COMMAND [options]", "", *lines, "", "Each command takes --help."])
