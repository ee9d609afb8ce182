"""The one table of what every worker does from time to time, beside its tasks.

Each job runs on a thread of its own, so a slow one delays no other. Every worker process runs every job, so a job must
do no harm when two run at once.
"""

from collections.abc import Callable

from django.conf import settings

from loops.actions import limits, privacy, trials
from loops.audit import periodic as audit
from loops.erasure import files
from loops.ingest import recordings
from loops.ingest.traces import assembling, spans
from loops.insight import indexer
from loops.models import erased_writes
from loops.outbox import events
from loops.outbox import periodic as outbox
from loops.runner.gate import ready
from loops.runner.scheduling import sweeper, versions
from loops.runner.writes import dispatch, reconcile
from loops.worker import clock


def apply_retention() -> None:
    if settings.RETENTION_DAYS:
        audit.record_settings()  # The log gives the setting before what is done under it.
        privacy.erase_old()
        files.clear()


def jobs(own_sweeper: sweeper.Sweeper) -> dict[Callable[[], object], float]:
    """Return each job, with the seconds between its runs."""
    table: dict[Callable[[], object], float] = {
        # Tasks and their workers.
        own_sweeper.sweep: 0.25,
        own_sweeper.send_heartbeat: versions.heartbeat_seconds(),
        sweeper.stop_orphans: 5,
        clock.catch_up: 2,
        trials.tend_all: 0.25,
        # Writes.
        sweeper.wake_queued_writes: 2,
        sweeper.escalate_operations: 0.5,
        reconcile.start_due_checks: 0.25,
        dispatch.renew_overruns: dispatch.RENEW_OVERRUNS_SECONDS,
        ready.relist_claimable: ready.RELIST_SECONDS,
        # Recordings, traces and search.
        assembling.assemble_waiting: 0.2,
        recordings.seal_quiet: 10,
        spans.drop_strays: 600,
        indexer.catch_up: 1,
        indexer.Remasking().take_some: 1,
        # The audit log.
        audit.record_settings: 60,
        audit.make_checkpoint: settings.CHECKPOINT_SECONDS,
        # Storage.
        limits.measure_storage: 60,
        apply_retention: 600,
        files.clear: 60,
        erased_writes.forget_old: 600,
        outbox.tidy_deliveries: 600,
        ready.forget_old: 600,
    }
    if settings.OUTBOX_ADDRESSES:
        table[outbox.deliver] = 0.5
        table[events.announce_overdue] = 2
    return table
