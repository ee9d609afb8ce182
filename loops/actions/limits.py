"""How many tasks may start, and how much a team may store. Ask in the transaction that stores the new thing."""

import math
from collections import Counter
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db.models import BigIntegerField, F, Func, QuerySet, Sum
from django.utils import timezone

from loops.actions.errors import TooLarge, TooMany
from loops.evals.models import Case, Trial
from loops.ingest.models import Spans
from loops.models import (
    Account,
    Message,
    Operation,
    Picture,
    Proposal,
    ResultPicture,
    Round,
    Task,
    TeamUsage,
    ToolResult,
)
from loops.models.db import advisory_lock, writing
from loops.models.tasks import EVALS, RAN_ELSEWHERE

_MINUTE = timedelta(minutes=1)
MEASURE_EVERY = timedelta(minutes=5)
# Each table's way to its team, and its columns of content.
_CONTENT: list[tuple[Any, str, list[str]]] = [
    (Task, "team", ["context"]),
    (Message, "task__team", ["text"]),
    (Picture, "task__team", ["data"]),
    (Round, "task__team", ["text", "reasoning", "message"]),
    (Proposal, "task__team", ["arguments"]),
    (ToolResult, "proposal__task__team", ["text"]),
    (ResultPicture, "proposal__task__team", ["data"]),
    (Spans, "team", ["data"]),
    (Case, "task__team", ["correction"]),
    (Trial, "case__task__team", ["differences"]),
    (Operation, "team", ["arguments", "runs_with", "summary", "changes", "settlement"]),
]


def admit_task(account: Account, team: str) -> None:
    started = Task.objects.exclude(origin__in=[*RAN_ELSEWHERE, *EVALS])  # They must not use up live tasks' share.
    # The sum keeps the database on the index by time, and off the one of all the account's tasks.
    own = started.alias(account=F("requester_id") + 0).filter(account=account.pk)
    _require_rate(own, settings.ACCOUNT_TASKS_PER_MINUTE, f"the account {account}")
    _require_rate(started.filter(team=team), settings.TEAM_TASKS_PER_MINUTE, _named(team))


def admit_bytes(team: str, size: int) -> None:
    """Add these bytes to the team's total, or refuse if they would pass its limit.

    What people send counts at once. What models and tools add counts from the next measurement.
    """
    if not (limit := settings.TEAM_STORED_BYTES):
        return
    usage, _ = TeamUsage.objects.get_or_create(team=team)
    fits = TeamUsage.objects.filter(team=team, stored_bytes__lte=limit - size)
    if not fits.update(stored_bytes=F("stored_bytes") + size):
        raise TooLarge(
            f"This would pass the limit of {limit:,} stored bytes for {_named(team)}: {usage.stored_bytes:,} are used. "
            "An admin can erase old tasks or raise the limit."
        )


def measure_storage() -> None:
    """Measure what each team stores. That reads every table, so only one worker does it, every few minutes."""
    if not settings.TEAM_STORED_BYTES:
        return
    with writing():
        TeamUsage.objects.get_or_create(team="")
        stale = TeamUsage.objects.filter(team="").exclude(measured_at__gt=timezone.now() - MEASURE_EVERY)
        if not stale.update(measured_at=timezone.now()):
            return
    sizes: Counter[str] = Counter()
    for model, team, columns in _CONTENT:
        for name, *sums in model.objects.values_list(team).annotate(**_sums(columns)).order_by():
            sizes[name] += sum(filter(None, sums))
    with writing():
        for name in sorted({*sizes, *TeamUsage.objects.values_list("team", flat=True)}):
            TeamUsage(name, sizes[name], timezone.now()).save()


def _require_rate(tasks: QuerySet[Task], limit: int, whom: str) -> None:
    advisory_lock(whom)
    now = timezone.now()
    newest_first = tasks.filter(created_at__gt=now - _MINUTE).order_by("-created_at")
    oldest = newest_first.values_list("created_at", flat=True)[limit - 1 : limit].first()
    if oldest is not None:  # The last minute has `limit` tasks already. There is room once this one leaves it.
        seconds = max(math.ceil((oldest + _MINUTE - now).total_seconds()), 1)
        raise TooMany(f"The limit for {whom} is {limit:,} new tasks a minute. Try again in {seconds} s.", seconds)


def _named(team: str) -> str:
    return f"the team {team}" if team else "agents without a team"


def _sums(columns: list[str]) -> dict[str, Sum]:
    return {f"{column}_bytes": Sum(_Bytes(column)) for column in columns}


class _Bytes(Func):
    function = "OCTET_LENGTH"
    output_field = BigIntegerField()

    def as_sqlite(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        return self.as_sql(compiler, connection, template="LENGTH(CAST(%(expressions)s AS BLOB))")
