"""Waiting spans are assembled into tasks.

Spans come late, twice and in any order. So a task is a function of the *set* of its spans: whenever one arrives, its
whole conversation is assembled again from its stored `steps`, and only the rounds that then differ are written.

A trace belongs to the first conversation that it names, and one that names none is a conversation by itself. Traces and
conversations are known by digests, which are called *keys* here. A late span can name a conversation, and so join two
tasks into one. The unit of work is therefore everything that the keys connect.

The work has two halves. `_read` is slow, and holds no lock. `_store` takes the locks, checks that nothing which was
read has changed, and writes. If something has, the spans go on waiting, and are read again.
"""

import json
import logging
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from django.db import Error as DatabaseError
from django.db.models import Exists, OuterRef, Q, QuerySet

from loops import transcripts
from loops.ingest import recordings, sizes
from loops.ingest.models import Spans
from loops.ingest.traces import erased, rewriting, spans, steps
from loops.ingest.traces.spans import Sender
from loops.ingest.traces.steps import StoredStep
from loops.models import Origin, Task
from loops.models.db import advisory_lock, writing
from loops.transcripts import traces

log = logging.getLogger(__name__)
LARGEST_CONVERSATION = 300_000_000  # Bytes of its stored steps, and of its spans that wait.
MOST_PARTS = 100_000  # Its messages, calls and results, which may all have to be written in one transaction.
_SECONDS_AT_ONCE = 2
_TRACES_AT_ONCE = 50
_REST = 4  # A conversation that took a second to read is left for this many, so that it cannot take the whole worker.
_SLOW_SECONDS = 0.25  # A conversation that is read more quickly than this needs no rest.
_resting: dict[str, float] = {}  # Until when each resting conversation or trace is left alone, by its key.
_END_OF_TIME = datetime.max.replace(tzinfo=UTC)


@dataclass
class Conversation:
    """The traces that make one task."""

    identity: str
    name: str
    steps: list[StoredStep] = field(default_factory=list)
    rows: list[Spans] = field(default_factory=list)  # Unsaved: one with its steps, and those by which it is found.
    earlier_tasks: list[str] = field(default_factory=list)  # Those that its traces were in until now.
    transcript: transcripts.Transcript | None = None
    findings: list[transcripts.Finding] = field(default_factory=list)


@dataclass
class Reading:
    """Some connected traces: what was stored of them, and the conversations that they make."""

    sender: Sender
    rows: list[Spans]
    conversations: list[Conversation] = field(default_factory=list)
    digests: list[str] = field(default_factory=list)  # Under which an erasure could concern them.
    erasures: dict[str, datetime] = field(default_factory=dict)  # Those of the digests that were erased, and when.
    cut_traces: dict[str, datetime] = field(default_factory=dict)  # What `erased` must remember of dropped spans.


class _TooLarge(Exception):
    pass


def assemble_waiting() -> None:
    """Assemble waiting spans for a while. With none it costs one read. Any number of workers may run it at once."""
    until = time.monotonic() + _SECONDS_AT_ONCE
    while take_batch() and time.monotonic() < until:
        pass


def take_batch() -> int:
    """Assemble the conversations whose spans have waited longest. Returns how many it brought up to date."""
    waiting = Spans.objects.filter(is_waiting=True)
    if not waiting.exists():
        return 0
    # A trace with no model, tool or agent in it stops waiting. If such a span comes later, it brings these rows in.
    with writing():
        has_steps = Exists(Spans.objects.filter(trace=OuterRef("trace"), has_steps=True))
        waiting.filter(~has_steps, has_steps=False).update(is_waiting=False)
    for key in [key for key, until in _resting.items() if until < time.monotonic()]:
        del _resting[key]
    due = waiting.exclude(trace__in=_resting).exclude(conversation__in=_resting).order_by("pk")
    done: set[str] = set()
    count = 0
    for trace, conversation in due.values_list("trace", "conversation")[:_TRACES_AT_ONCE]:
        if trace not in done:
            began = time.thread_time()
            keys = _assemble({trace, conversation} - {""})
            seconds = time.thread_time() - began
            if seconds > _SLOW_SECONDS:
                _resting.update(dict.fromkeys(keys, time.monotonic() + _REST * seconds))
            done |= keys
            count += 1
    return count


def lock() -> None:
    """Make assembling and erasure take turns, or spans could be stored just after their erasure.

    Take this lock before that of any task.
    """
    advisory_lock("traces")


def rows_naming(digests: Collection[str]) -> QuerySet[Spans]:
    """The rows of the traces that have, or that name a conversation with, one of these digests."""
    return Spans.objects.filter(Q(trace__in=digests) | Q(session__in=digests) | Q(reference__in=digests))


def forget(digests: set[str], now: datetime) -> None:
    """Remove the spans of these conversations and traces, and assemble again what shared a trace with them.

    Call it in the transaction that erases their tasks, after those have been emptied.
    """
    concerned = set(rows_naming(digests).values_list("trace", flat=True))
    done: set[str] = set()
    for trace in sorted(concerned):
        if trace in done:
            continue
        keys = {trace}
        rows = _connected(keys).values_list("session", "reference")
        if all(not session or session in digests or reference in digests for session, reference in rows):
            _connected(keys).delete()
        else:
            _store(keys, _read(keys, being_erased=digests))
        done |= keys
    erased.remember(dict.fromkeys([*digests, *map(erased.part_of, concerned)], now))


def _assemble(keys: set[str]) -> set[str]:
    """Bring up to date all that these keys connect. Returns the keys of every trace and conversation in that."""
    rows = list(_connected(keys).values_list("pk", "is_waiting", "size"))
    waiting = [pk for pk, is_waiting, _ in rows if is_waiting]
    if not waiting:
        return keys
    try:
        if sum(size for _, _, size in rows) > LARGEST_CONVERSATION:
            raise _TooLarge
        reading = _read(keys)
        if reading and any(map(_is_too_large, reading.conversations)):
            raise _TooLarge
        with writing():
            lock()
            _store(keys, reading)
    except DatabaseError:
        raise
    except _TooLarge:
        _give_up(waiting, "too_large")
    except Exception as error:  # One conversation that cannot be read must not hold up the others.
        log.error("spans could not be read", exc_info=error)
        _give_up(waiting, "error")
    return keys


def _rows_of(keys: set[str]) -> QuerySet[Spans]:
    return Spans.objects.filter(Q(trace__in=keys) | Q(conversation__in=keys))


def _connected(keys: set[str]) -> QuerySet[Spans]:
    """The rows of these traces and conversations, and of all that those lead to. It adds what it finds to `keys`."""
    while True:
        rows = _rows_of(keys)
        found = {key for pair in rows.values_list("trace", "conversation") for key in pair if key}
        if found <= keys:
            return rows
        keys |= found


def _is_too_large(conversation: Conversation) -> bool:
    return bool(conversation.transcript and sizes.count_parts(conversation.transcript.messages) > MOST_PARTS)


def _give_up(waiting: list[int], cause: str) -> None:
    """Drop the content and the names of spans that cannot be assembled. Their empty rows stay, for the metrics."""
    with writing():
        Spans.objects.filter(pk__in=waiting).update(
            fault=cause, is_waiting=False, data=b"", trace="", conversation="", session="", reference=""
        )


def _read(keys: set[str], being_erased: Collection[str] = ()) -> Reading | None:
    """Read all that these keys connect into conversations, and add what it finds to `keys`.

    Returns None if another worker, or an erasure, has left nothing.
    """
    while True:
        rows = list(_connected(keys).order_by("pk"))
        if not rows:
            return None
        reading = Reading(Sender(rows[0].account_id, rows[0].agent, rows[0].team), rows)
        _sort_into_conversations(reading, being_erased)
        # A trace that has lost its first conversation joins the next one that it names, which must be read too.
        unread = {each.identity for each in reading.conversations} - keys
        if not unread:
            break
        keys |= unread
    received_at: dict[str, datetime] = {}
    for row in rows:
        received_at[row.trace] = max(row.received_at, received_at.get(row.trace, row.received_at))
    for conversation in reading.conversations:
        conversation.steps.sort(key=StoredStep.order)
        conversation.rows = _rows_to_store(reading.sender, conversation, received_at)
        if transcript := traces.as_one(conversation.steps):
            conversation.transcript = transcript
            conversation.findings = [each for each in transcripts.lint(transcript) if each.rule != "open_call"]
    return reading


def _steps_in(row: Spans) -> Iterable[StoredStep]:
    if row.is_packed:
        return steps.unpack(spans.text_in(row))
    return [steps.read(span, has_just_arrived=row.task_id is None) for span in json.loads(spans.text_in(row))]


def _sort_into_conversations(reading: Reading, being_erased: Collection[str]) -> None:
    """Fill `reading.conversations` with the steps of its rows, less those that were erased."""
    sender = reading.sender
    # Those that were read before come first, so that a span that is sent again does not count as new.
    with_data = sorted((row for row in reading.rows if row.data), key=lambda row: row.task_id is None)
    every_step = steps.each_once(step for row in with_data for step in _steps_in(row))
    if not being_erased and any(len(step.inputs) + len(step.outputs) > MOST_PARTS for step in every_step):
        raise _TooLarge
    reading.digests = erased.digests_about(sender, every_step)
    reading.erasures = erased.times_of(reading.digests)
    # What is stored when a conversation is erased goes, whatever the sender's clock said.
    erasures = reading.erasures | dict.fromkeys(being_erased, _END_OF_TIME)
    by_trace: dict[str, list[StoredStep]] = defaultdict(list)
    for step in every_step:
        by_trace[sender.key("trace", step.trace)].append(step)
    task_of_trace = {row.trace: row.task_id for row in reading.rows if row.task_id}
    conversations: dict[str, Conversation] = {}
    for trace, members in by_trace.items():
        kept, cut_at = erased.sift(sender, members, erasures) if erasures else (members, None)
        if cut_at and cut_at != _END_OF_TIME:
            reading.cut_traces[erased.part_of(trace)] = cut_at
        if not kept:
            continue
        name = next((step.conversation for step in kept if step.conversation), "")
        identity = sender.key("conversation", name) or trace
        conversation = conversations.setdefault(identity, Conversation(identity, name))
        conversation.steps += kept
        if trace in task_of_trace:
            conversation.earlier_tasks.append(task_of_trace[trace])
    reading.conversations = list(conversations.values())


def _rows_to_store(sender: Sender, conversation: Conversation, received_at: dict[str, datetime]) -> list[Spans]:
    """The rows that will replace a conversation's spans: one with its steps, and empty ones by which it is found.

    `received_at` says when each trace last had a span, which is what retention counts from.
    """
    key = sender.key("conversation", conversation.name)
    names_by_trace: dict[str, set[str]] = defaultdict(set)
    for step in conversation.steps:
        names_by_trace[step.trace].add(step.conversation)
    rows = []
    for trace, names in names_by_trace.items():
        for name in sorted(names - {""}) or [""]:
            row = sender.row(sender.key("trace", trace), key, name)
            row.has_steps = True
            row.received_at = received_at.get(row.trace, row.received_at)
            rows.append(row)
    packed = sender.row(conversation.identity, key, conversation.name)
    packed.is_packed = packed.has_steps = True
    packed.received_at = max(row.received_at for row in rows)
    spans.fill(packed, steps.pack(conversation.steps), len(conversation.steps))
    return [*rows, packed]


def _store(keys: set[str], reading: Reading | None) -> None:
    """Write each conversation to its task, and retire the tasks that are left over. Call it under `lock`."""
    if reading is None:
        return
    identities = [each.identity for each in reading.conversations]
    concerned = Q(pk__in={row.task_id for row in reading.rows} - {None}) | Q(identity__in=identities)
    tasks = Task.objects.filter(concerned, erased_at=None).order_by("pk").select_for_update(no_key=True)
    locked = list(tasks.values_list("pk", "identity"))
    if not _is_still_true(keys, reading):
        return  # Another worker, or an erasure, came first. Whatever still waits is read again.
    by_identity = {identity: pk for pk, identity in locked}
    unused = [pk for pk, identity in locked if identity not in identities]
    moved_to: dict[str, str | None] = {}
    for each in reading.conversations:
        task_id = by_identity.get(each.identity)
        if each.transcript:
            reusable = [pk for pk in each.earlier_tasks if pk in unused]
            if task_id is None and reusable:  # The conversation has gained a name, and keeps the task that it had.
                task_id = reusable[0]
                unused.remove(task_id)
            task_id = _write(reading.sender, each, each.transcript, task_id).pk
        elif task_id:  # An erasure has left it no model and no tool.
            unused.append(task_id)
            task_id = None
        for row in each.rows:
            row.task_id = task_id
        moved_to |= dict.fromkeys(each.earlier_tasks, task_id)
    _replace_rows(reading.rows, [row for each in reading.conversations for row in each.rows])
    erased.remember(reading.cut_traces)
    for task_id in unused:
        rewriting.retire(task_id, moved_to.get(task_id))


def _is_still_true(keys: set[str], reading: Reading) -> bool:
    """Whether the rows and the erasures are as they were read, but for spans that have arrived since."""
    read = {(row.pk, row.size) for row in reading.rows}
    present = {(pk, size): task_id for pk, size, task_id in _rows_of(keys).values_list("pk", "size", "task_id")}
    if not read <= present.keys() or any(task_id for key, task_id in present.items() if key not in read):
        return False
    return erased.times_of(reading.digests) == reading.erasures


def _replace_rows(old: list[Spans], new: list[Spans]) -> None:
    """Store `new` in place of `old`. A conversation may have hundreds of traces, so unchanged empty rows stay."""

    def fingerprint(row: Spans) -> tuple[object, ...]:
        return row.trace, row.conversation, row.session, row.task_id, row.received_at

    unchanged = {fingerprint(row) for row in old if not row.data} & {fingerprint(row) for row in new if not row.data}
    Spans.objects.filter(pk__in=[row.pk for row in old if row.data or fingerprint(row) not in unchanged]).delete()
    Spans.objects.bulk_create(row for row in new if row.data or fingerprint(row) not in unchanged)


def _write(sender: Sender, conversation: Conversation, transcript: transcripts.Transcript, task_id: str | None) -> Task:
    task = recordings.opened(task_id) if task_id else None
    is_new = task is None
    if task is None:
        task = recordings.create(Origin.TRACES, *sender, conversation.name, identity=conversation.identity)
    if task.identity != conversation.identity:  # A late span has named the conversation.
        recordings.unseal(task)
        task.identity = conversation.identity
        recordings.give_name(task, conversation.name)
        task.save(update_fields=["identity", "reference", "conversation_key"])
    rewriting.rewrite(task, transcript, conversation.findings, is_new=is_new)
    return task
