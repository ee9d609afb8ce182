"""The database, the broker, the workers, the network and the limits."""

import sqlite3
from typing import Any
from urllib.parse import SplitResult, urlsplit

import dj_database_url
from django.core.exceptions import ImproperlyConfigured

from console import environment as env


def _url(name: str, value: str, example: str, *schemes: str) -> SplitResult:
    """Parse a URL that a variable holds. The error never quotes the value, which may hold a password."""
    try:
        parts = urlsplit(value)
        _ = parts.port  # Raises unless it is a number.
        if not value or (parts.scheme in schemes and "@" not in parts.path + parts.fragment):
            return parts
    except ValueError:
        pass
    raise ImproperlyConfigured(f"{name} must look like {example}, with characters such as / # ? percent-encoded.")


def _count(name: str, default: int, least: int = 1) -> int:
    value = env.number(name, default)
    if value != default and (value % 1 or value < least):
        raise ImproperlyConfigured(f"{name} must be a whole number from {least} up, not {env.text(name)!r}.")
    return int(value)


def database_settings(url: str) -> dict[str, Any]:
    _url("DATABASE_URL", url, "postgresql://USER:PASSWORD@HOST:5432/NAME", "postgres", "postgresql", "sqlite")
    database: dict[str, Any] = {"ENGINE": "django.db.backends.sqlite3", "NAME": env.home() / "countersign.sqlite3"}
    if url:
        database = dict(dj_database_url.parse(url))
    if database["NAME"] in ("", ":memory:"):
        raise ImproperlyConfigured("DATABASE_URL must end with the database's name.")
    if "sqlite" in database["ENGINE"]:
        if sqlite3.sqlite_version_info < (3, 35):  # The first with RETURNING.
            raise ImproperlyConfigured(
                f"This Python has SQLite {sqlite3.sqlite_version}, and Countersign needs 3.35 or later. "
                "Use a newer Python, or set DATABASE_URL to a PostgreSQL database."
            )
        # On macOS a commit reaches the disk only with fullfsync. Other systems ignore that setting.
        pragmas = "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; PRAGMA secure_delete=ON"
        options = {"init_command": pragmas, "transaction_mode": "IMMEDIATE", "timeout": 20}
        return database | {"OPTIONS": options, "CONN_MAX_AGE": None}
    return database | {"ENGINE": "console.postgresql", "OPTIONS": _postgresql_options(database.get("OPTIONS", {}))}


def _postgresql_options(given: dict[str, Any]) -> dict[str, Any]:
    return {
        "application_name": "countersign",
        "connect_timeout": 5,
        "keepalives_idle": 15,
        "tcp_user_timeout": 30_000,
        **given,
        # A short reconnect_timeout keeps the pool's back-off short: the next caller starts it afresh.
        "pool": {"min_size": 1, "max_size": DATABASE_CONNECTIONS, "timeout": 20, "reconnect_timeout": 3},
    }


LEASE_SECONDS = env.number("COUNTERSIGN_LEASE_SECONDS", 30)
WORKER_THREADS = _count("COUNTERSIGN_WORKER_THREADS", 256)  # Started as needed; tasks mostly wait.
DATABASE_CONNECTIONS = _count("COUNTERSIGN_DATABASE_CONNECTIONS", 10, least=2)  # The heartbeat keeps one.
DATABASES = {"default": database_settings(env.text("DATABASE_URL"))}
REDIS_URL = env.text("REDIS_URL")
_url("REDIS_URL", REDIS_URL, "redis://:PASSWORD@HOST:6379/0", "redis", "rediss")
METRICS_TOKEN = env.text("COUNTERSIGN_METRICS_TOKEN")

# A limit of 0 is none.
ACCOUNT_TASKS_PER_MINUTE = _count("COUNTERSIGN_ACCOUNT_TASKS_PER_MINUTE", 3_000)
TEAM_TASKS_PER_MINUTE = _count("COUNTERSIGN_TEAM_TASKS_PER_MINUTE", 10_000)
TEAM_STORED_BYTES = _count("COUNTERSIGN_TEAM_STORED_BYTES", 0)
AGENT_RUNNING_TASKS = _count("COUNTERSIGN_AGENT_RUNNING_TASKS", 0)
EVAL_CASES_AT_ONCE = _count("COUNTERSIGN_EVAL_CASES_AT_ONCE", 32)
REQUEST_BYTES = DATA_UPLOAD_MAX_MEMORY_SIZE = _count("COUNTERSIGN_REQUEST_BYTES", 10_000_000)
IMPORT_REQUEST_BYTES = max(250_000_000, REQUEST_BYTES)

_public = _url("COUNTERSIGN_URL", env.text("COUNTERSIGN_URL"), "https://countersign.example.com", "http", "https")
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", *env.words("COUNTERSIGN_ALLOWED_HOSTS")]
if _public.hostname:
    ALLOWED_HOSTS.append(f"[{_public.hostname}]" if ":" in _public.hostname else _public.hostname)
    CSRF_TRUSTED_ORIGINS = [f"{_public.scheme}://{_public.netloc.lower()}"]

TRUSTED_PROXY = env.text("COUNTERSIGN_TRUSTED_PROXY")
# Behind https a request came through TLS, unless a trusted proxy says otherwise. So no set-up can redirect in a circle.
REQUEST_SCHEME = _public.scheme or "http"
if REQUEST_SCHEME == "https":
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = True
    SECURE_HSTS_SECONDS = 180 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
