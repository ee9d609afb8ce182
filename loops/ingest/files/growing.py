"""A log that has grown since it was imported extends its task, and does not make a second one.

An import is known by the digest of its entries. So the log's earlier state is found by the digests of its beginnings.
"""

import sys
from collections import defaultdict
from copy import copy

from django.db.models import Count, Model, Q
from django.utils import timezone

from loops.core.digests import digest
from loops.ingest.appender import Rows
from loops.ingest.bulk import Row
from loops.ingest.files.import_rows import lay_out
from loops.ingest.models import Landmark
from loops.insight.models import Change, Finding, Import, RawEntries, SubAgentMark
from loops.models import Attempt, Message, Origin, Proposal, Round, Task, ToolResult
from loops.models.db import writing
from loops.transcripts import Transcript

_AT_ONCE = 500  # Within SQLite's limit on a statement's parameters.
_LANDMARK_LENGTH = 32
_REPLACED = ("identity", "title", "sensitive", "requests", "attempts", "calls", "tokens")


def identity_of(team: str, content_digest: str) -> str:
    return digest([Origin.IMPORT.value, team, content_digest])


def may_grow(transcript: Transcript) -> bool:
    """Whether the file is one bare list of entries. A data set's records may share their beginnings by chance."""
    return not (transcript.place or transcript.envelope)


def holder_of(new: Task) -> str | None:
    """The id of the task that held this very transcript before its log grew."""
    wanted = [each[:_LANDMARK_LENGTH] for each in _identities(new, [new.identity or ""])]
    earlier = Landmark.objects.filter(_fits(new, "task__"), digest__in=wanted)
    return earlier.values_list("task_id", flat=True).first()


def extend(new: Task, transcript: Transcript, source: str) -> str | None:
    """Store the transcript in the task that holds its beginning, and give that task's id. None if there is none."""
    if Task.objects.filter(_fits(new), identity__in=_identities(new, [new.identity or ""])).exists():
        return None
    beginnings = [identity_of(new.team, each) for each in transcript.earlier_digests()]
    old = _earlier_task(new, beginnings)
    if old is None:
        return None
    grown = copy(new)
    grown.id, grown.created_at = old.id, old.created_at
    if old.identity not in beginnings:
        grown.identity = digest([new.identity, new.reference])
    [rows] = lay_out(grown, transcript, source, heaviest=sys.maxsize)
    with writing():
        unchanged = Task.objects.filter(pk=old.pk, identity=old.identity, erased_at=None)
        locked = unchanged.select_for_update(no_key=True).first()
        if locked is None or Task.objects.filter(identity=grown.identity).exists() or not _replace_the_end(old, rows):
            return None
        Landmark.objects.create(task=old, digest=(old.identity or "")[:_LANDMARK_LENGTH], round_number=old.requests)
        fields = {name: getattr(grown, name) for name in _REPLACED}
        unchanged.update(**fields, reference=locked.reference or new.reference, updated_at=timezone.now())
        Change.objects.create(task=old)
    return old.pk


def _identities(new: Task, plain: list[str]) -> list[str]:
    """These identities, and those that they would have under the new task's reference.

    Under a second reference, the same transcript is a task of its own, with an identity made from both.
    """
    return [*plain, *(digest([each, new.reference]) for each in plain if new.reference)]


def _fits(new: Task, way: str = "") -> Q:
    """The tasks whose reference does not contradict the new one's. `way` leads from the queried model to its task."""
    return Q(**{f"{way}reference__in": ["", new.reference]}) if new.reference else Q()


def _earlier_task(new: Task, beginnings: list[str]) -> Task | None:
    """The import that holds the longest of these beginnings.

    One with no reply does not count: it is only a prompt, with which many logs may begin.
    """
    imports = Task.objects.filter(_fits(new), erased_at=None, requests__gt=0)
    latest_first = beginnings[::-1]
    for start in range(0, len(latest_first), _AT_ONCE // 2):
        wanted = _identities(new, latest_first[start : start + _AT_ONCE // 2])
        found = imports.filter(identity__in=wanted).order_by("-requests", "-calls").first()
        if found:
            return found
    return None


def _replace_the_end(old: Task, rows: Rows) -> bool:
    """Store the rows that differ, and keep the rest. Returns False, and changes nothing, if an eval's case would go."""
    by_model: dict[type[Model], list[Row]] = defaultdict(list)
    for row in rows.rows:
        by_model[row.model].append(row)
    kept_messages = _keep_messages(old, by_model[Message])
    later_messages = old.messages.filter(pk__gt=kept_messages)
    if old.cases.filter(message__in=later_messages).exists():
        return False
    kept_rounds = _keep_rounds(old, by_model)
    last_run = RawEntries.objects.filter(task=old).order_by("first_index").values_list("first_index", flat=True).last()
    for model in (Finding, SubAgentMark, Import):
        model.objects.filter(task=old).delete()
    RawEntries.objects.filter(task=old, first_index=last_run or 0).delete()
    later_messages.delete()
    old.rounds.filter(number__gt=kept_rounds).delete()
    Attempt.objects.filter(task=old, round_number__gt=kept_rounds).delete()

    def is_stored(row: Row) -> bool:
        if row.model is RawEntries:
            return bool(row.values["first_index"] < (last_run or 0))
        if row.model is Attempt:
            return bool(row.values["round_number"] <= kept_rounds)
        if row.model is ToolResult:
            return row.values["proposal_id"].pk is not None
        return row.pk is not None

    Rows.save([Rows(old, [row for row in rows.rows if not is_stored(row)])])
    return True


def _keep_messages(old: Task, messages: list[Row]) -> int:
    """Give each unchanged message its stored key, up to the first that differs. Returns the last such key."""
    last = 0
    stored = old.messages.order_by("pk").values_list("pk", "after_round", "role", "text")
    for row, (pk, *said) in zip(messages, stored, strict=False):
        if said != [row.values[name] for name in ("after_round", "role", "text")]:
            break
        row.pk = last = pk
    return last


def _keep_rounds(old: Task, by_model: dict[type[Model], list[Row]]) -> int:
    """Give each unchanged round, and its calls, their stored keys. Returns the number of the last such round.

    A round differs if it has gained a line or a result. The last stored round is never kept: a log may give its usage,
    or the end of a running tool, on a later line.
    """
    calls: dict[Row, list[Row]] = defaultdict(list)
    for call in by_model[Proposal]:
        calls[call.values["round_id"]].append(call)
    answered = {result.values["proposal_id"] for result in by_model[ToolResult]}
    call_ids = {(at, position): pk for pk, at, position in old.proposals.values_list("pk", "round_id", "position")}
    stored = old.rounds.filter(number__lt=old.requests).annotate(results=Count("proposals__result")).order_by("number")
    kept = 0
    for row, (pk, message, results) in zip(
        by_model[Round], stored.values_list("pk", "message", "results"), strict=False
    ):
        if message != row.values["message"] or results != sum(call in answered for call in calls[row]):
            break
        row.pk = pk
        kept = row.values["number"]
        for call in calls[row]:
            call.pk = call_ids[pk, call.values["position"]]
    return kept
