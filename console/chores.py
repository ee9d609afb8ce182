"""Retention, and what an erasure may leave to be done."""

from collections.abc import Callable

from django.conf import settings

from loops.actions import privacy
from loops.audit.chores import record_settings
from loops.audit.compaction import compact


def apply_retention() -> None:
    if settings.RETENTION_DAYS:
        record_settings()  # The log gives the setting before what is done under it.
        privacy.erase_old()
    compact()


CHORES: dict[Callable[[], None], float] = {apply_retention: 600}
