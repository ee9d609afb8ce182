"""The database, the broker, the workers and the network."""

from typing import Any

import dj_database_url

from console import environment as env

REDIS_URL = env.text("REDIS_URL")
LEASE_SECONDS = env.number("COUNTERSIGN_LEASE_SECONDS", 30)
WORKER_THREADS = int(env.number("COUNTERSIGN_WORKER_THREADS", 256))  # Started as needed; tasks mostly wait.
ALLOWED_HOSTS = env.words("COUNTERSIGN_ALLOWED_HOSTS") or ["localhost", "127.0.0.1", "[::1]"]

_database: dict[str, Any] = {"ENGINE": "django.db.backends.sqlite3", "NAME": env.home() / "countersign.sqlite3"}
if env.text("DATABASE_URL"):
    _database = dict(dj_database_url.parse(env.text("DATABASE_URL")))
if "sqlite" in _database["ENGINE"]:
    _pragmas = "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON"
    _database["OPTIONS"] = {"init_command": _pragmas, "transaction_mode": "IMMEDIATE", "timeout": 20}
    _database["CONN_MAX_AGE"] = None
else:
    _database["OPTIONS"] = {"pool": {"min_size": 1, "max_size": 10, "timeout": 20}, **_database.get("OPTIONS", {})}
    _database["CONN_HEALTH_CHECKS"] = True
DATABASES = {"default": _database}
