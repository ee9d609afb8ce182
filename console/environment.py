"""Read settings from environment variables. pydantic-settings is not used, because it would slow the start of every
command, and its errors quote values that may be passwords.
"""

import math
import os
from pathlib import Path

import platformdirs
from django.core.exceptions import ImproperlyConfigured


def home() -> Path:
    return Path(text("COUNTERSIGN_HOME") or platformdirs.user_data_dir("countersign")).expanduser().absolute()


def text(name: str, default: str = "") -> str:
    return os.environ.get(name, "").strip() or default


def words(name: str) -> list[str]:
    return text(name).replace(",", " ").split()


def number(name: str, default: float) -> float:
    """A number above 0. A default of 0 can stand for "no limit"."""
    if not text(name):
        return default
    try:
        value = float(text(name))
        if 0 < value < math.inf:
            return value
    except ValueError:
        pass
    raise ImproperlyConfigured(f"{name} must be a number above 0, not {text(name)!r}.")


def switch(name: str, default: bool) -> bool:
    value = text(name, str(default)).lower()
    if value not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ImproperlyConfigured(f"{name} must be true or false, not {text(name)!r}.")
    return value in ("1", "true", "yes", "on")
