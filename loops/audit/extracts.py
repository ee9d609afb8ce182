"""Take a period out of the log, as a bundle."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from django.db.models import Exists, OuterRef

from loops.audit import bundles, checkpoints, facts
from loops.audit.chain import Link, canonical, stamp
from loops.audit.models import Entry
from loops.models import Revision, Task

_AT_ONCE = 500


def span(since: datetime | None, until: datetime | None, length: int) -> range:
    """The numbers of a period's entries. Clocks differ a little, so it can take in a neighbour or two."""
    by_time = Entry.objects.filter(number__lte=length).order_by("time", "number").values_list("number", flat=True)
    first = (by_time.filter(time__gte=stamp(since)).first() or length + 1) if since else 1
    last = (by_time.filter(time__lt=stamp(until)).last() or 0) if until else length
    return range(first, max(first, last + 1))


def bundle(since: datetime | None, until: datetime | None) -> Iterator[str]:
    head, key = checkpoints.present_head(), checkpoints.signing_key()
    numbers = span(since, until, head.length)
    before, last = numbers.start - 1, numbers.stop - 1
    digests = {0: head.log_id, **dict(Entry.objects.filter(pk__in=[before, last]).values_list("pk", "digest"))}
    previous = digests.get(before, "")
    header = {"log": head.log_id, "since": since, "until": until, "first": numbers.start, "previous": previous}
    header["sensitive_previews"] = _count_sensitive(numbers)
    return bundles.sealed(header, _lines(numbers, previous), (last, digests.get(last, "")), key)


def _lines(numbers: range, previous: str) -> Iterator[str]:
    # A query for each batch: an open cursor would pin a snapshot for as long as the download takes.
    for start in numbers[::_AT_ONCE]:
        batch = Entry.objects.filter(number__gte=start, number__lt=min(start + _AT_ONCE, numbers.stop))
        entries = list(batch.order_by("number"))
        previews = _previews([entry for entry in entries if entry.kind == "decision"])
        for entry in entries:
            yield Link(*(getattr(entry, name) for name in Link._fields)).line(previous)
            previous = entry.digest
            if entry.number in previews:
                yield previews[entry.number]


def _count_sensitive(numbers: range) -> int:
    """How many decisions will come without their preview because it holds a sensitive value."""
    has_mask = Exists(Task.objects.filter(pk=OuterRef("task")).exclude(sensitive=""))
    decisions = Entry.objects.filter(has_mask, kind="decision", number__lt=numbers.stop).order_by("number")
    count, start = 0, numbers.start
    while batch := list(decisions.filter(number__gte=start)[:_AT_ONCE]):
        count += sum(map(_is_masked, _decided_on(batch).values()))
        start = batch[-1].number + 1
    return count


def _decided_on(decisions: Sequence[Entry]) -> dict[int, Revision]:
    """By the entry's number, unless it was erased."""
    kept = Revision.objects.filter(operation__in={e.operation for e in decisions}, operation__task__erased_at=None)
    revisions = {(r.operation_id, str(r.revision)): r for r in kept.select_related("operation__task")}
    keys = {entry.number: (entry.operation, str(entry.said.get("revision"))) for entry in decisions}
    return {number: revisions[key] for number, key in keys.items() if key in revisions}


def _previews(decisions: Sequence[Entry]) -> dict[int, str]:
    """What each decision was shown, unless it was erased or holds a sensitive value."""
    lines = {}
    for number, revision in _decided_on(decisions).items():
        if not _is_masked(revision):
            key, text = facts.shown(revision.operation, revision)
            if len(line := canonical({"key": key, "shown": text})) < bundles.LONGEST_LINE:
                lines[number] = line
    return lines


def _is_masked(revision: Revision) -> bool:
    task = revision.operation.task
    mask, texts = task.mask, (revision.arguments, revision.changes, task.context)
    return mask.text(revision.summary) != revision.summary or any(mask.json(text) != text for text in texts)
