"""What every worker does for the log."""

import logging
from functools import cache

from django.conf import settings

from loops.audit import checkpoints, log, signing
from loops.audit.models import Entry, Head
from loops.models import SYSTEM
from loops.models.db import writing

logger = logging.getLogger(__name__)


@cache  # Once for a process: two workers that disagree would otherwise fill the log.
def record_settings() -> None:
    try:
        key = signing.key_id(checkpoints.signing_key().public_key())
    except signing.Unverified as error:
        logger.error("nothing can be signed: %s", error)
        key = None
    present = {
        "signing_key": key,
        "retention_days": settings.RETENTION_DAYS or None,
        "checkpoint_seconds": settings.CHECKPOINT_SECONDS if settings.CHECKPOINT_FOLDER else None,
    }
    with writing():
        Head.locked()
        last = Entry.objects.filter(kind="settings.change").last()
        if last is None or last.said != present:
            log.record("settings.change", SYSTEM, **present)


def make_checkpoint() -> None:
    try:
        if settings.CHECKPOINT_FOLDER:
            checkpoints.write_checkpoint(settings.CHECKPOINT_FOLDER)
    except (OSError, signing.Unverified) as error:
        logger.error("no checkpoint was written: %s", error)
