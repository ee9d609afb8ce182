"""Tests never touch the user's data folder, database or keys. TEST_DATABASE_URL runs them on PostgreSQL."""

import atexit
import os
import shutil
import sys
import tempfile

for name in list(os.environ):
    if name.startswith("COUNTERSIGN_") or name.endswith("_API_KEY") or name in ("DATABASE_URL", "REDIS_URL"):
        del os.environ[name]
os.environ["COUNTERSIGN_HOME"] = tempfile.mkdtemp(prefix="countersign-tests-")
atexit.register(shutil.rmtree, os.environ["COUNTERSIGN_HOME"], ignore_errors=True)
if os.environ.get("TEST_DATABASE_URL"):
    os.environ["DATABASE_URL"] = os.environ["TEST_DATABASE_URL"]
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each process that a test starts compiles the project again.
sys.dont_write_bytecode = False
os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "true"  # Playwright keeps an event loop in the main thread.

from console.settings import *  # noqa: E402, F403
from console.settings import DATABASES, HOME, INSTALLED_APPS  # noqa: E402

INSTALLED_APPS = [*INSTALLED_APPS, "tests.flushing"]

# A file, so that threads share it.
_on_sqlite = "sqlite" in DATABASES["default"]["ENGINE"]
DATABASES["default"]["TEST"] = {"NAME": str(HOME / "test.sqlite3") if _on_sqlite else f"countersign_test_{os.getpid()}"}
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
