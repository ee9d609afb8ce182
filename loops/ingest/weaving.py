"""Waiting spans become tasks.

A task is a function of the set of its spans, so their order, repetition and batching cannot matter: whenever one
arrives, the whole conversation is read again. Only the rounds that then differ are written.
"""

import logging
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from django.db import Error as DatabaseError
from django.db.models import Exists, OuterRef, Q

from loops import transcripts
from loops.ingest import recordings, rewriting, spans
from loops.ingest.models import Spans
from loops.ingest.spans import Sender
from loops.models import Origin, Task
from loops.models.db import advisory_lock, writing
from loops.transcripts import traces
from loops.transcripts.traces.spans import read as read_span

log = logging.getLogger(__name__)
LARGEST_CONVERSATION = 300_000_000  # Bytes of spans, as they were sent.
_SECONDS_AT_ONCE = 2
_TRACES_AT_ONCE = 50
_REST = 4  # A conversation that took a second to read is left for this many, so that it cannot take the whole worker.
_resting: dict[str, float] = {}  # Until when, by conversation or trace.


@dataclass
class Conversation:
    """The traces that make one task."""

    identity: str
    name: str
    rows: list[Spans] = field(default_factory=list)  # One for each trace, unsaved.
    plain: list[dict[str, Any]] = field(default_factory=list)
    earlier_tasks: list[str] = field(default_factory=list)  # Those that its traces were in until now.
    transcript: transcripts.Transcript | None = None
    findings: list[transcripts.Finding] = field(default_factory=list)


def weave_waiting() -> None:
    """With nothing to do it costs one read. Any number of workers may run it at once."""
    until = time.monotonic() + _SECONDS_AT_ONCE
    while take_batch() and time.monotonic() < until:
        pass


def take_batch() -> int:
    """Returns how many conversations it brought up to date."""
    waiting = Spans.objects.filter(is_waiting=True)
    if not waiting.exists():
        return 0
    with writing():  # If a step of such a trace comes later, it brings these rows in.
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
            keys = _weave({trace, conversation} - {""})
            if (seconds := time.thread_time() - began) > 0.25:
                _resting.update(dict.fromkeys(keys, time.monotonic() + _REST * seconds))
            done, count = done | keys, count + 1
    return count


def _weave(keys: set[str]) -> set[str]:
    """Returns the keys of all the traces and conversations that it covered."""
    rows = _connected(keys)
    waiting = [row.pk for row in rows if row.is_waiting]
    if not waiting:
        return keys
    sender = Sender(rows[0].account_id, rows[0].agent, rows[0].team)
    if sum(row.size for row in rows) > LARGEST_CONVERSATION:
        _give_up(waiting, "too_large")
        return keys
    try:
        conversations = _read(sender, rows)
        with writing():
            advisory_lock(f"traces of {sender.account_id}")
            _store(sender, keys, rows, conversations)
    except DatabaseError:
        raise
    except Exception as error:  # One conversation that cannot be read must not hold up the others.
        log.error("spans could not be read", exc_info=error)
        _give_up(waiting, "error")
    return keys


def _connected(keys: set[str]) -> list[Spans]:
    """The rows of these traces and conversations, and of all that those lead to. Widens `keys`."""
    while True:
        rows = list(Spans.objects.filter(Q(trace__in=keys) | Q(conversation__in=keys)).order_by("pk"))
        found = {key for row in rows for key in (row.trace, row.conversation) if key}
        if found <= keys:
            return rows
        keys |= found


def _give_up(waiting: list[int], cause: str) -> None:
    with writing():
        Spans.objects.filter(pk__in=waiting).update(fault=cause, is_waiting=False, data=b"", trace="", conversation="")


def _read(sender: Sender, rows: list[Spans]) -> list[Conversation]:
    by_trace: dict[str, list[Spans]] = defaultdict(list)
    for row in rows:
        by_trace[row.trace].append(row)
    conversations: dict[str, Conversation] = {}
    for trace, members in by_trace.items():
        if not all(row.data for row in members):
            continue  # Its task was erased.
        plain = _each_once([span for row in members for span in spans.plain_in(row)])
        name = _conversation_of(plain)
        key = sender.key("conversation", name)
        if len(members) == 1:  # Nothing to merge, so it need not be compressed again.
            merged = Spans(**{f.attname: getattr(members[0], f.attname) for f in Spans._meta.concrete_fields})
        else:
            merged = spans.row_of(sender, trace, plain, has_steps=any(row.has_steps for row in members))
        merged.conversation, merged.is_waiting = key, False
        conversation = conversations.setdefault(key or trace, Conversation(key or trace, name))
        conversation.rows.append(merged)
        conversation.plain += plain
        conversation.earlier_tasks += [row.task_id for row in members if row.task_id]
    for conversation in conversations.values():
        if transcript := traces.as_one(conversation.plain):
            conversation.transcript, conversation.plain = transcript, []
            conversation.findings = [each for each in transcripts.lint(transcript) if each.rule != "open_call"]
    return list(conversations.values())


def _each_once(plain: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """In order of time. Of two that differ under one id, both stay, and the reader takes the fuller."""
    by_id: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for span in plain:
        if span not in by_id[span["spanId"]]:
            by_id[span["spanId"]].append(span)
    return sorted((span for alike in by_id.values() for span in alike), key=spans.order)


def _conversation_of(plain: list[dict[str, Any]]) -> str:
    return next((name for span in plain if (name := traces.outline_of(read_span(span))[1])), "")


def _store(sender: Sender, keys: set[str], rows: list[Spans], conversations: list[Conversation]) -> None:
    identities = [each.identity for each in conversations]
    concerned = Task.objects.filter(Q(pk__in={row.task_id for row in rows} - {None}) | Q(identity__in=identities))
    locked = list(concerned.order_by("pk").select_for_update(no_key=True).values_list("pk", "identity", "erased_at"))
    now = Spans.objects.filter(Q(trace__in=keys) | Q(conversation__in=keys)).values_list("pk", "is_waiting", "size")
    read, present = {(row.pk, row.size) for row in rows}, {(pk, size): is_waiting for pk, is_waiting, size in now}
    if read - present.keys() or not all(is_waiting for key, is_waiting in present.items() if key not in read):
        return  # Another worker, or an erasure, came first. Whatever still waits is read again.
    Spans.objects.filter(pk__in=[row.pk for row in rows if row.data]).delete()
    by_identity = {identity: pk for pk, identity, _ in locked}
    erased = {pk for pk, _, erased_at in locked if erased_at}
    unused = {pk: None for pk, identity, _ in locked if identity not in identities and pk not in erased}
    moved_to: dict[str, str] = {}
    for each in conversations:
        task_id = by_identity.get(each.identity)
        if task_id in erased:
            for row in each.rows:
                row.data, row.size, row.count = b"", 0, 0
        elif each.transcript:
            renamed = None if task_id else next((pk for pk in each.earlier_tasks if pk in unused), None)
            unused.pop(renamed or "", None)
            task_id = _write(sender, each, each.transcript, task_id or renamed).pk
        for row in each.rows:
            row.pk, row.task_id = None, task_id
        moved_to |= dict.fromkeys(each.earlier_tasks, task_id or "")
    Spans.objects.bulk_create(row for each in conversations for row in each.rows)
    for task_id in unused:
        rewriting.retire(task_id, moved_to.get(task_id) or None)


def _write(sender: Sender, conversation: Conversation, transcript: transcripts.Transcript, task_id: str | None) -> Task:
    task = recordings.opened(task_id) if task_id else None
    if is_new := task is None:
        task = recordings.create(Origin.TRACES, *sender, conversation.name, identity=conversation.identity)
    assert task is not None
    if task.identity != conversation.identity:  # A late span has named the conversation.
        recordings.unseal(task)
        task.identity = conversation.identity
        recordings.give_name(task, conversation.name)
        task.save(update_fields=["identity", "reference"])
    rewriting.rewrite(task, transcript, conversation.findings, is_new=is_new)
    return task
