"""Bring a recording's rows into line with its transcript, from the first round that differs."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from django.db.models import F, Model, Q

from loops import masks, transcripts
from loops.audit.models import Entry
from loops.core import jsontext
from loops.ingest import fingerprints, recordings
from loops.ingest.appender import Rows
from loops.ingest.bulk import Row
from loops.insight.models import Import
from loops.insight.stats import tallies
from loops.models import Attempt, Message, Round, Task
from loops.replay.sendable import main_conversation, spoken
from loops.transcripts import Turn

# The column that says which round a row belongs to. A message belongs to the round that it leads up to.
_NUMBERED: dict[type[Model], tuple[str, int]] = {
    Round: ("number", 0),
    Attempt: ("round_number", 0),
    Message: ("after_round", 1),
}
_OUT_OF_THE_WAY = 10**9  # No task has so many turns.


def rewrite(task: Task, transcript: transcripts.Transcript, findings: list[transcripts.Finding], is_new: bool) -> None:
    """The task is opened."""
    recordings.unseal(task)
    task.requests = task.attempts = task.calls = task.tokens = 0
    request = transcript.request
    appender = recordings.RecordingAppender(task, request)
    tools = jsontext.dumps(request.tools) if request.tools else ""
    facts = {"format": transcript.format, "model": request.model, "notes": appender.notes_of(transcript)}
    facts["checked"] = transcripts.what_was_checked(transcript)
    appender.add(Import, len(tools), source="", tools=tools, envelope="{}", has_times=True, **facts)
    for turn in transcript.turns():
        appender.add_turn(turn)
    if transcript.refusal:
        appender.add_attempt(Turn([transcripts.Message("assistant")]), task.requests + 1, {"error": transcript.refusal})
    entries = transcript.entries
    error = transcripts.explain(transcript, findings)
    if error:
        appender.add_provider_error(error, entries)
    for finding in findings:
        appender.add_finding(finding, entries)
    by_round = _by_round(appender.parts[0].rows)
    outline = [_digest(by_round[number]) for number in range(1, task.requests + 2)]
    pairs = zip(outline, task.recording.outline.split(), strict=False)
    kept = next((at for at, (new, old) in enumerate(pairs) if new != old), None)
    kept = min(len(outline), len(task.recording.outline.split())) if kept is None else kept
    # A case would go with its message, so those messages stay until their successors are stored.
    asked = [] if is_new else list(task.messages.filter(after_round__gte=kept, pk__in=task.cases.values("message")))
    if not is_new:
        _delete_after(task, kept, asked)
    Rows.save([Rows(task, [row for number, rows in by_round.items() if not 0 < number <= kept for row in rows])])
    _hand_on_cases(asked, task)
    task.messages.filter(pk__in=[each.pk for each in asked]).delete()
    task.recording.outline = " ".join(outline)
    task.title = recordings.title_for(each for each in transcript.messages if not each.thread) or "Recorded trace"
    task.sensitive = masks.widened(task.stored_mask, task.agent, transcript.messages, is_whole=True).dump()
    recordings.save(task)


def retire(task_id: str, merged_into: str | None) -> None:
    """A late span has shown its traces to be part of another task. It stays, empty, only if something refers to it."""
    if (task := recordings.opened(task_id)) is None:
        return
    if merged_into:
        asked = task.messages.filter(pk__in=task.cases.values("message"))
        _hand_on_cases(list(asked), Task.objects.get(pk=merged_into))
    if not (Entry.objects.filter(task=task_id).exists() or task.forks.exists() or task.cases.exists()):
        tallies.replace([tallies.Counted(task_id, (task.created_at.date(), task.team, task.agent))])
        task.delete()
        return
    recordings.unseal(task)
    _delete_after(task, 0)
    task.requests = task.attempts = task.calls = task.tokens = 0
    task.title, task.recording.outline, task.recording.merged_into_id = "Merged recording", "", merged_into
    task.sensitive = ""  # A mask holds the values that it hides.
    # Erasure by reference must still find its forks.
    task.reference = Task.objects.filter(pk=merged_into).values_list("reference", flat=True).first() or task.reference
    task.identity, task.recording.session = None, ""
    task.save(update_fields=["identity", "reference"])
    recordings.save(task)


def _by_round(rows: list[Row]) -> dict[int, list[Row]]:
    """Under 0 are those about the whole task."""
    numbers: dict[Row, int] = {}
    by_round = defaultdict(list)
    for row in rows:
        if row.model in _NUMBERED:
            column, ahead = _NUMBERED[row.model]
            numbers[row] = row.values[column] + ahead
        else:
            numbers[row] = next((numbers[value] for value in row.values.values() if isinstance(value, Row)), 0)
        by_round[numbers[row]].append(row)
    return by_round


def _digest(rows: list[Row]) -> str:
    places = {row: at for at, row in enumerate(rows)}
    values = (places[value] if isinstance(value, Row) else value for row in rows for value in row.values.values())
    return fingerprints.digest_of(*values)[:16]


def _hand_on_cases(replaced: list[Message], task: Task) -> None:
    """Move the eval cases of these messages to those of `task` that say the same, and number its cases afresh."""
    if not replaced:
        return
    gone = {each.pk for each in replaced}
    entries = spoken(main_conversation(task))
    turns = [each for each in entries if isinstance(each, Message) and each.role == "user" and each.pk not in gone]
    numbers = {message.pk: number for number, message in enumerate(turns, 1)}
    successors = {}
    for old in replaced:
        if alike := [each for each in turns if each.text == old.text]:
            successors[old.pk] = min(alike, key=partial(_distance, old)).pk
    cases = task.cases.model.objects.filter(Q(task=task) | Q(message__in=gone))
    before = list(cases.order_by("pk").values_list("pk", "suite_id", "message_id"))
    cases.update(turn=F("turn") + _OUT_OF_THE_WAY)  # A suite holds each turn of a task once, even halfway through this.
    taken = set()
    for pk, suite_id, message_id in before:
        message_id = successors.get(message_id, message_id)
        if message_id in numbers and (suite_id is None or (suite_id, message_id) not in taken):
            taken.add((suite_id, message_id))
            cases.filter(pk=pk).update(task=task, message=message_id, turn=numbers[message_id])
        else:
            cases.filter(pk=pk).delete()


def _distance(old: Message, new: Message) -> tuple[bool, int]:
    """The same words may be said twice. A span's own time tells them apart, and failing that their place does."""
    return new.created_at != old.created_at, abs(new.after_round - old.after_round)


def _delete_after(task: Task, kept: int, spared: Sequence[Message] = ()) -> None:
    for model, (column, ahead) in _NUMBERED.items():
        later = model._default_manager.filter(task=task, **{f"{column}__gt": kept - ahead})
        later.exclude(pk__in=[each.pk for each in spared if model is Message]).delete()
    task.findings.filter(round=None, message=None).delete()
    Import.objects.filter(task=task).delete()
