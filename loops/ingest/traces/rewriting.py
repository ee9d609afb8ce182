"""Bring a traced task's rows into line with its transcript, from the first round that differs.

The whole transcript is laid out as unsaved rows, and each round's rows are digested. `Recording.outline` holds the
digests from last time. The rounds on which the two agree are kept, and all that follows is deleted and written anew.
"""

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

# The column that says which round a row belongs to, and what to add to it: a message belongs to the round that follows.
_NUMBERED: dict[type[Model], tuple[str, int]] = {
    Round: ("number", 0),
    Attempt: ("round_number", 0),
    Message: ("after_round", 1),
}
_OUT_OF_THE_WAY = 10**9  # No task has so many turns.


def rewrite(task: Task, transcript: transcripts.Transcript, findings: list[transcripts.Finding], is_new: bool) -> None:
    """Make the task hold this transcript. The task must come from `recordings.opened` or `recordings.create`."""
    recordings.unseal(task)
    task.requests = task.attempts = task.calls = task.tokens = 0
    task.cost_text = ""
    request = transcript.request
    appender = recordings.RecordingAppender(task, request)
    tools = jsontext.dumps(request.tools) if request.tools else ""
    appender.add(
        Import,
        len(tools),
        source="",
        tools=tools,
        envelope="{}",
        has_times=True,
        format=transcript.format,
        model=request.model,
        notes=appender.notes_of(transcript),
        checked=transcripts.what_was_checked(transcript),
    )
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
    kept = _count_alike(outline, task.recording.outline.split())
    asked: list[Message] = []
    if not is_new:
        # An eval's case would be deleted with its message, so such messages stay until their successors are stored.
        asked = list(task.messages.filter(after_round__gte=kept, pk__in=task.cases.values("message")))
        _delete_after(task, kept, asked)
    Rows.save([Rows(task, [row for number, rows in by_round.items() if not 0 < number <= kept for row in rows])])
    _hand_on_cases(asked, task)
    task.messages.filter(pk__in=[each.pk for each in asked]).delete()
    task.recording.outline = " ".join(outline)
    task.title = recordings.title_for(each for each in transcript.messages if not each.thread) or "Recorded trace"
    task.sensitive = masks.widened(task.stored_mask, task.agent, transcript.messages, is_whole=True).dump()
    recordings.save(task)


def retire(task_id: str, merged_into: str | None) -> None:
    """Remove a task whose traces have turned out to be part of another, or were erased.

    If the audit log, a fork or an eval's case refers to it, it stays as an empty task.
    """
    task = recordings.opened(task_id)
    if task is None:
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
    task.cost_text = ""
    task.title = "Merged recording"
    task.recording.outline = ""
    task.recording.merged_into_id = merged_into
    task.sensitive = ""  # A mask holds the values that it hides.
    # Erasure by reference must still find its forks.
    task.reference = Task.objects.filter(pk=merged_into).values_list("reference", flat=True).first() or task.reference
    task.identity = None
    task.conversation_key = None
    task.save(update_fields=["identity", "reference", "conversation_key"])
    recordings.save(task)


def _count_alike(new: list[str], old: list[str]) -> int:
    """How many digests at the start of two outlines are the same."""
    count = 0
    while count < min(len(new), len(old)) and new[count] == old[count]:
        count += 1
    return count


def _by_round(rows: list[Row]) -> dict[int, list[Row]]:
    """Sort rows by the round that they belong to, or that a row they point to does. Under 0 are all the others."""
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
    """A digest of one round's rows. A row that another points to has no key yet, so it counts by its position."""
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
    """How unlikely it is that two messages with the same words are one. Their times tell, or else their rounds."""
    return new.created_at != old.created_at, abs(new.after_round - old.after_round)


def _delete_after(task: Task, kept: int, spared: Sequence[Message] = ()) -> None:
    """Delete all but the first `kept` rounds and the `spared` messages, and what concerns the whole task."""
    for model, (column, ahead) in _NUMBERED.items():
        later = model._default_manager.filter(task=task, **{f"{column}__gt": kept - ahead})
        later.exclude(pk__in=[each.pk for each in spared if model is Message]).delete()
    task.findings.filter(round=None, message=None).delete()
    Import.objects.filter(task=task).delete()
