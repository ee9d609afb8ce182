"""Checkpoints and retention."""

from pathlib import Path

from django.core.exceptions import ImproperlyConfigured

from console import environment as env


def _path(name: str) -> Path | None:
    return Path(env.text(name)).expanduser().absolute() if env.text(name) else None


SIGNING_KEY_FILE = _path("COUNTERSIGN_SIGNING_KEY_FILE")  # None: one is made in the data folder.
CHECKPOINT_FOLDER = _path("COUNTERSIGN_CHECKPOINT_FOLDER")  # None: none are made on a schedule.
CHECKPOINT_SECONDS = env.number("COUNTERSIGN_CHECKPOINT_SECONDS", 3600)
RETENTION_DAYS = env.number("COUNTERSIGN_RETENTION_DAYS", 0)  # 0: content is kept for good.
if RETENTION_DAYS > 36_500:
    raise ImproperlyConfigured("COUNTERSIGN_RETENTION_DAYS must be at most 36500. Unset it to keep content for good.")
