"""Spans wait in a table from before they are acknowledged. `loops.ingest.weaving` turns them into tasks."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.db.models import Sum
from django.utils import timezone

from loops.core.digests import digest
from loops.ingest.models import Spans
from loops.ingest.otlp import Received
from loops.models import Origin
from loops.models.db import writing

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# Each request to a model repeats the conversation so far. With a window that reaches back to the request before, a
# message takes its room only once. zlib's reaches 32 kB.
_COMPRESSION: dict[int, int] = {
    zstd.CompressionParameter.window_log: 25,
    zstd.CompressionParameter.enable_long_distance_matching: 1,
}
_STRAYS_LAST = timedelta(hours=6)


class Sender(NamedTuple):
    """Whose a trace is. Two senders' traces never meet, whatever their ids."""

    account_id: int
    agent: str
    team: str

    def key(self, kind: str, name: str) -> str:
        return digest([Origin.TRACES.value, *self, kind, name]) if name else ""


def rows_for(sender: Sender, received: Iterable[Received]) -> list[Spans]:
    """Unsaved, one for each trace."""
    by_trace: dict[str, list[Received]] = defaultdict(list)
    for each in sorted(received, key=lambda each: order(each.plain)):
        by_trace[each.trace].append(each)
    return [
        row_of(
            sender,
            sender.key("trace", trace),
            [each.plain for each in members],
            conversation=sender.key("conversation", next((m.conversation for m in members if m.conversation), "")),
            has_steps=any(each.is_step for each in members),
        )
        for trace, members in by_trace.items()
    ]


def order(plain: dict[str, Any]) -> tuple[str, ...]:
    """A sub-agent may name a conversation of its own, so a trace's is the first that is named in this order."""
    return plain["start_time"] or "", plain["end_time"] or "", plain["spanId"]


def row_of(sender: Sender, trace: str, plain: list[dict[str, Any]], **more: Any) -> Spans:
    text = json.dumps(plain, separators=(",", ":")).encode()
    packed = {"data": zstd.compress(text, options=_COMPRESSION), "size": len(text), "count": len(plain)}
    return Spans(**sender._asdict(), trace=trace, received_at=timezone.now(), **packed, **more)


def plain_in(row: Spans) -> list[dict[str, Any]]:
    return json.loads(zstd.decompress(row.data)) if row.data else []


def backlog(account_id: int | None = None) -> tuple[int, int]:
    """How many spans wait, and their bytes."""
    waiting = Spans.objects.filter(is_waiting=True)
    sums = (waiting.filter(account_id=account_id) if account_id else waiting).aggregate(Sum("count"), Sum("size"))
    return sums["count__sum"] or 0, sums["size__sum"] or 0


def dropped_since(moment: datetime) -> list[tuple[str, int]]:
    """How many acknowledged spans could not be made part of a task, by cause."""
    dropped = Spans.objects.filter(task=None, received_at__gte=moment).exclude(fault="")
    return list(dropped.values_list("fault").annotate(Sum("count")))


def drop_strays() -> None:
    """Traces in which no model or tool has turned up."""
    strays = Spans.objects.filter(task=None, is_waiting=False, received_at__lt=timezone.now() - _STRAYS_LAST)
    if strays.exists():
        with writing():
            strays.delete()
