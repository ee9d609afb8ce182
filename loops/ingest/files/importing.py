"""Store another program's transcript as a read-only task, in the ordinary tables.

- `Task`: origin `import`, status `imported`, agent "import", no setup. `requests` and `calls` count its
  rounds and proposals. `identity` comes from the team and the transcript's digest, so importing twice adds nothing.
  A log that has grown extends its task: see `growing`.
  `detail` is empty unless the import was cut off. `task.imported` (an `Import`) has the format, source and model; it
  is absent once the task is erased.
- `Round`, one for each reply of the model: `finish_reason` and `stop_reason` are empty, as we judged nothing. A round
  without proposals is an answer. `message` is the file's own entry, or a list of them.
- `Proposal`: `kind` is empty, and `call_id` may be null or repeated. An unanswered call has no result.
- `ToolResult`: source `recorded`, and the file's text, which need not be JSON. The outcome is `failed` where the file
  marks an error, and otherwise `succeeded`.
- `Message`, with no author, in the order of `load_transcript`. Its role is `user`; `system`; `tool` for the text of a
  result that answers no call; or `other`, whose text is JSON: an entry or part that no reader understood, or a call
  that the model did not make. What we do not understand may be reasoning, so `other` is for developers only.
- `Finding` (`task.findings`, in the file's order): `proposal` and its `round`, or `round` alone, or `message`, or none
  of them for the request as a whole. Its cause quotes the transcript, so mask it. A page gives it the anchor
  `finding-<pk>`, where a pasted request is sent. The provider's own error is one too, with the rule `provider_error`.
- `RawEntries` and `Import.envelope` keep the whole file. They hold reasoning, so they are for developers only.
- `Attempt`, one for each round whose model, usage or duration the file gives. It has no status.
- `SubAgentMark`: on each round and message of a sub-agent. They follow the round whose call started the run.

A row's `created_at` is its real time where the file gives one, and otherwise exactly the task's own.
"""

import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, islice

from django.db import IntegrityError, connection

from loops.core.digests import digest
from loops.ingest.bulk import Row, insert
from loops.ingest.files import growing
from loops.ingest.files.import_rows import Rows, lay_out
from loops.insight.models import Change, RawEntries
from loops.models import Task
from loops.models.db import writing
from loops.models.screen import as_stored
from loops.transcripts import Transcript

UNFINISHED = "This import is not finished. If it stays so, import the file again."
BATCH_WEIGHT = 400_000  # In bytes of entries. It is small, since an approved write may have to wait for a batch.
_TASKS_AT_ONCE = 100
# A long import pauses now and then, for longer than the 100 ms at which another process tries SQLite's write lock.
_PAUSE_SECONDS = 0.11
_PARTS_BETWEEN_PAUSES = 5


@dataclass(frozen=True)
class Stored:
    task_id: str
    is_new: bool  # Something was added.
    is_extended: bool = False  # It was added to the task of an earlier state of the same log.


def store(transcripts: Iterable[tuple[Task, Transcript, str]]) -> Iterator[Stored]:
    """Store each unsaved task with its transcript and its source's name, a few to a transaction, in order."""
    rest = iter(transcripts)
    first = list(islice(rest, 1))
    if first:  # A log that may have grown is a file's only transcript.
        stored = _store_as_growth(*first[0])
        if stored:
            yield stored
            first = []
    batches = _batches(chain(first, rest))
    # The database does its work outside Python's lock, so the next batch is laid out meanwhile.
    with ThreadPoolExecutor(1, "import") as ahead:
        coming = ahead.submit(next, batches, None)
        while batch := coming.result():
            coming = ahead.submit(next, batches, None)
            if len(batch) > 1 and batch[0].task is batch[-1].task:
                yield _store_in_parts(batch)
            else:
                yield from _store_whole(batch)


def _store_as_growth(task: Task, transcript: Transcript, source: str) -> Stored | None:
    """Store a log that was imported before at another length. None if it is no such log."""
    if not growing.may_grow(transcript):
        return None
    holder = growing.holder_of(task)
    if holder:
        return Stored(holder, False)
    extended = growing.extend(task, transcript, source)
    return Stored(extended, True, is_extended=True) if extended else None


def _batches(transcripts: Iterable[tuple[Task, Transcript, str]]) -> Iterator[list[Rows]]:
    """Lay the transcripts out in batches, each of several whole tasks or of the parts of one.

    This runs in a thread that must not use the database.
    """
    batch: list[Rows] = []
    weight = 0
    for task, transcript, source in transcripts:
        first, *rest = lay_out(task, transcript, source, BATCH_WEIGHT)
        if batch and (rest or weight + first.weight > BATCH_WEIGHT or len(batch) == _TASKS_AT_ONCE):
            yield batch
            batch, weight = [], 0
        if rest:
            yield [first, *rest]
        else:
            batch.append(first)
            weight += first.weight
    if batch:
        yield batch


@as_stored()  # A run of entries is no JSON as a whole, so whoever shows them masks each.
def raw_entries(task: Task, start: int, stop: int) -> list[str]:
    """The file's entries with an index from `start` up to `stop`, as JSON text."""
    runs = RawEntries.objects.filter(task=task).order_by("first_index")
    first = runs.filter(first_index__lte=start).values_list("first_index", flat=True).last() or 0
    wanted = runs.filter(first_index__gte=first, first_index__lt=stop)
    return [line for run in wanted for line in run.lines.split("\n")][start - first : stop - first]


def _store_whole(batch: list[Rows]) -> list[Stored]:
    """Store several small tasks in one transaction, leaving out those that were imported before."""
    _heed_references([rows.task for rows in batch])
    known = _known(batch)
    new: dict[str | None, Rows] = {}
    for rows in batch:
        if rows.task.identity not in known:
            new.setdefault(rows.task.identity, rows)
    tasks = sorted((rows.task for rows in new.values()), key=lambda task: task.identity or "")
    if new:
        with writing():
            # Whoever imports the same file at this moment may get there first.
            all_ours = insert([Row(Task, vars(task)) for task in tasks], skip_conflicts=True) == len(tasks)
            if all_ours:
                known |= {task.identity: task.pk for task in tasks}
            else:
                known = _known(batch)
            ours = [rows for identity, rows in new.items() if known[identity] == rows.task.pk]
            Rows.save(ours)
            insert([Row(Change, {"task_id": rows.task.id}) for rows in ours])
    return [Stored(known[rows.task.identity], known[rows.task.identity] == rows.task.pk) for rows in batch]


def _store_in_parts(parts: list[Rows]) -> Stored:
    """Store a long transcript in many transactions. It gets its identity in the last, so a cut import can be redone."""
    _heed_references([parts[0].task])
    task, identity = parts[0].task, parts[0].task.identity
    if known := _known(parts[:1]):
        return Stored(known[identity], False)
    task.identity, task.detail = None, UNFINISHED
    with writing():
        task.save(force_insert=True)
    unerased = Task.objects.filter(pk=task.pk, erased_at=None)
    try:
        for number, rows in enumerate(parts, 1):
            with writing():
                if unerased.update(detail=UNFINISHED):
                    Rows.save([rows])
            if connection.vendor == "sqlite" and number % _PARTS_BETWEEN_PAUSES == 0:
                time.sleep(_PAUSE_SECONDS)
        with writing():
            unerased.update(identity=identity, detail="")
            Change.objects.create(task=task)
    except BaseException as error:
        with writing():
            unerased.delete()
        if isinstance(error, IntegrityError) and (winner := Task.objects.filter(identity=identity).first()):
            return Stored(winner.pk, False)
        raise
    return Stored(task.pk, True)


def _heed_references(tasks: list[Task]) -> None:
    """Export and erasure find tasks by their reference, so none that is given may be lost.

    A transcript that is stored without one takes it. Under another reference, it is another task.
    """
    given = {task.identity: task.reference for task in tasks if task.reference}
    if not given:
        return
    with writing():
        stored = Task.objects.filter(identity__in=given).order_by("pk").select_for_update(no_key=True)
        taken = {}
        for pk, identity, reference in stored.values_list("pk", "identity", "reference"):
            if not reference:
                Task.objects.filter(pk=pk).update(reference=given[identity])
                Change.objects.create(task_id=pk)
            taken[identity] = reference or given[identity]
    for task in tasks:
        if task.reference and taken.get(task.identity, task.reference) != task.reference:
            task.identity = digest([task.identity, task.reference])


def _known(batch: list[Rows]) -> dict[str | None, str]:
    """The ids of the stored tasks that have these identities, by identity."""
    identities = [rows.task.identity for rows in batch]
    return dict(Task.objects.filter(identity__in=identities).values_list("identity", "pk"))
