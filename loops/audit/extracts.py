"""Take a period out of the log, as a bundle."""

from collections.abc import Iterator
from datetime import datetime

from loops import masks
from loops.audit import bundles, checkpoints, disclosures
from loops.audit.chain import Link, stamp
from loops.audit.models import Entry

_AT_ONCE = 500


def span(since: datetime | None, until: datetime | None, length: int) -> range:
    """Return the numbers of a period's entries. Clocks differ a little, so the range may include a neighbour or two."""
    by_time = Entry.objects.filter(number__lte=length).order_by("time", "number").values_list("number", flat=True)
    first = 1
    if since:
        first = by_time.filter(time__gte=stamp(since)).first() or length + 1
    last = length
    if until:
        last = by_time.filter(time__lt=stamp(until)).last() or 0
    return range(first, max(first, last + 1))


def bundle(since: datetime | None, until: datetime | None) -> Iterator[str]:
    head = checkpoints.present_head()
    key = checkpoints.signing_key()
    numbers = span(since, until, head.length)
    before = numbers.start - 1
    last = numbers.stop - 1
    digests = {0: head.log_id, **dict(Entry.objects.filter(pk__in=[before, last]).values_list("pk", "digest"))}
    previous = digests.get(before, "")
    header = {"log": head.log_id, "since": since, "until": until, "first": numbers.start, "previous": previous}
    header["sensitive_previews"] = _count_sensitive(numbers)
    return bundles.sealed(header, _lines(numbers, previous), (last, digests.get(last, "")), key)


def _lines(numbers: range, previous: str) -> Iterator[str]:
    # Each batch has its own query, because an open cursor would pin a snapshot for as long as the download takes.
    for start in numbers[::_AT_ONCE]:
        batch = Entry.objects.filter(number__gte=start, number__lt=min(start + _AT_ONCE, numbers.stop))
        entries = list(batch.order_by("number"))
        previews = disclosures.lines_for(entries)
        for entry in entries:
            yield Link(*(getattr(entry, name) for name in Link._fields)).line(previous)
            previous = entry.digest
            if entry.number in previews:
                yield previews[entry.number]


def _count_sensitive(numbers: range) -> int:
    """How many decisions will come without their preview because it holds a sensitive value."""
    decisions = Entry.objects.filter(kind="decision", number__lt=numbers.stop).order_by("number")
    count = 0
    start = numbers.start
    while batch := list(decisions.filter(number__gte=start)[:_AT_ONCE]):
        with masks.showing():
            count += sum(map(disclosures.is_masked, disclosures.decided_on(batch).values()))
        start = batch[-1].number + 1
    return count
