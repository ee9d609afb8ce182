"""Set Django up on a database that lasts as long as this process."""

import atexit
import os
import shutil
import sys
import tempfile
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

import django
from django.conf import settings
from django.core.management import call_command

_SETTINGS = "console.settings"


@cache
def set_up() -> None:
    if settings.configured or _SETTINGS in sys.modules:
        raise RuntimeError(
            "Django is already configured in this process, and loops.testing runs only on a database of its own. "
            "Run these tests apart, without DJANGO_SETTINGS_MODULE."
        )
    home = Path(tempfile.mkdtemp(prefix="countersign-test-"))
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    options = {"init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF", "transaction_mode": "IMMEDIATE"}
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": home / "scratch.sqlite3", "OPTIONS": options}
    settings.configure(**_defaults(home) | {"DATABASES": {"default": database}, "LOGGING_CONFIG": None})
    django.setup()
    call_command("migrate", verbosity=0, skip_checks=True)


def _defaults(home: Path) -> dict[str, Any]:
    """Load the settings of a new installation, so that nothing this shell is configured for can be reached."""
    with mock.patch.dict(os.environ, {"COUNTERSIGN_HOME": str(home)}, clear=True):
        return {name: value for name, value in vars(import_module(_SETTINGS)).items() if name.isupper()}
