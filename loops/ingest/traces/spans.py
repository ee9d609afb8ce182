"""The table in which spans wait. They are stored before they are acknowledged, and `assembling` takes them up."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.db.models import QuerySet, Sum
from django.utils import timezone

from loops.core.digests import digest
from loops.ingest.models import Spans
from loops.ingest.recordings import LONGEST_NAME
from loops.ingest.traces.otlp import Received
from loops.models import Account, Origin
from loops.models.db import writing
from loops.models.tasks import session_identity

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# Each request to a model repeats the conversation so far. With a window that reaches back to the request before, a
# message takes its room only once. That is why this is zstd: zlib's window reaches only 32 kB.
_COMPRESSION: dict[int, int] = {
    zstd.CompressionParameter.window_log: 25,
    zstd.CompressionParameter.enable_long_distance_matching: 1,
}
_STRAYS_LAST = timedelta(hours=6)
_STRAYS_AT_ONCE = 500


class Sender(NamedTuple):
    """Whose a trace is. Two senders' traces never meet, whatever their ids."""

    account_id: int
    agent: str
    team: str

    def key(self, kind: str, name: str) -> str:
        """The digest by which this sender's "trace" or "conversation" is known. It is empty for an empty name."""
        return digest([Origin.TRACES.value, *self, kind, name]) if name else ""

    def session(self, name: str) -> str:
        """The `identity` that a gate session of this name has, or would have."""
        return session_identity(Origin.GATE, Account(pk=self.account_id), self.agent, name) if name else ""

    def keys_of(self, name: str) -> tuple[str, str, str]:
        """The three digests under which a conversation of this name can be erased.

        They are those of its traced task, of its gate session, and of its name as a reference.
        """
        return self.key("conversation", name), self.session(name), reference_key(name)

    def row(self, trace: str, conversation: str, name: str) -> Spans:
        """An unsaved row with no data. `trace` and `conversation` are keys, and `name` is as a span gave it."""
        return Spans(
            account_id=self.account_id,
            agent=self.agent,
            team=self.team,
            trace=trace,
            conversation=conversation,
            session=self.session(name),
            reference=reference_key(name),
            data=b"",
            count=0,
            size=0,
            has_steps=False,
            is_waiting=False,
            received_at=timezone.now(),
        )


def reference_key(name: str) -> str:
    """The digest of a name as a reference. It is the same for every sender, since such an erasure covers them all."""
    reference = name[:LONGEST_NAME].strip()
    return digest(["reference", reference]) if reference else ""


def rows_for(sender: Sender, received: Iterable[Received]) -> list[Spans]:
    """Unsaved rows for a batch: one for each trace, and an empty one for each further conversation that it names."""
    by_trace: dict[str, list[Received]] = defaultdict(list)
    for each in sorted(received, key=_order):
        by_trace[each.trace].append(each)
    rows = []
    for trace, members in by_trace.items():
        # A sub-agent may name a conversation of its own, so a trace's is the first that is named.
        first, *further = dict.fromkeys(each.conversation for each in members if each.conversation) or [""]
        trace_key, conversation_key = sender.key("trace", trace), sender.key("conversation", first)
        row = sender.row(trace_key, conversation_key, first)
        fill(row, json.dumps([each.plain for each in members], separators=(",", ":")), len(members))
        row.has_steps = any(each.is_step for each in members)
        row.is_waiting = True
        rows += [row, *(sender.row(trace_key, conversation_key, name) for name in further)]
    return rows


def _order(span: Received) -> tuple[str, ...]:
    return span.plain["start_time"] or "", span.plain["end_time"] or "", span.plain["spanId"]


def fill(row: Spans, text: str, count: int) -> None:
    """Give the row this JSON, of so many spans."""
    encoded = text.encode()
    row.data = zstd.compress(encoded, options=_COMPRESSION)
    row.size = len(encoded)
    row.count = count


def text_in(row: Spans) -> str:
    return zstd.decompress(row.data).decode() if row.data else "[]"


def backlog(account_id: int | None = None) -> tuple[int, int]:
    """How many spans wait, and their bytes."""
    waiting = Spans.objects.filter(is_waiting=True)
    if account_id:
        waiting = waiting.filter(account_id=account_id)
    sums = waiting.aggregate(Sum("count"), Sum("size"))
    return sums["count__sum"] or 0, sums["size__sum"] or 0


def count_waiting_in(traces: QuerySet[Spans, Any]) -> int:
    return Spans.objects.filter(is_waiting=True, trace__in=traces).aggregate(Sum("count"))["count__sum"] or 0


def dropped_since(moment: datetime) -> list[tuple[str, int]]:
    """How many acknowledged spans could not be made part of a task, by cause."""
    dropped = Spans.objects.filter(task=None, received_at__gte=moment).exclude(fault="")
    return list(dropped.values_list("fault").annotate(Sum("count")))


def drop_strays() -> None:
    """Delete old traces in which no model or tool has turned up. There may be very many, so it takes some at a time."""
    strays = Spans.objects.filter(task=None, is_waiting=False, received_at__lt=timezone.now() - _STRAYS_LAST)
    while ids := list(strays.values_list("pk", flat=True)[:_STRAYS_AT_ONCE]):
        with writing(durable=False):
            strays.filter(pk__in=ids).delete()
