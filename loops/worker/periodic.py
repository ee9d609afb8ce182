"""What every worker does from time to time, beside its tasks."""

from collections.abc import Callable

from django.conf import settings

from loops.actions import limits, privacy
from loops.audit import periodic as audit
from loops.erasure import files
from loops.ingest import recordings
from loops.ingest.traces import assembling, spans
from loops.insight import indexer
from loops.models import erased_writes
from loops.outbox import periodic as outbox
from loops.runner.writes import escalation, overruns, settlement


def apply_retention() -> None:
    if settings.RETENTION_DAYS:
        audit.record_settings()  # The log gives the setting before what is done under it.
        privacy.erase_old()
        files.clear()


# Each job, and the seconds between its runs.
JOBS: dict[Callable[[], object], float] = {
    indexer.catch_up: 1,
    indexer.Remasking().take_some: 1,
    assembling.weave_waiting: 0.2,
    recordings.seal_quiet: 10,
    spans.drop_strays: 600,
    escalation.escalate_due: 0.5,
    settlement.start_due_checks: 0.25,
    overruns.renew: overruns.RENEW_SECONDS,
    limits.measure_storage: 60,
    apply_retention: 600,
    files.clear: 60,
    erased_writes.forget_old: 600,
    **audit.JOBS,
    **outbox.JOBS,
}
