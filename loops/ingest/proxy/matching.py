"""Which recording a request continues, and where in the request its news begins."""

from dataclasses import dataclass
from typing import Any

from django.db import connection

from loops.ingest import fingerprints, recordings
from loops.ingest.models import Landmark
from loops.ingest.proxy.bodies import Request
from loops.models import Task
from loops.transcripts.readers.parts import mapping, string

_NEAR, _FAR = 12, 1000  # How many turns from its end a request is searched: first a few, which nearly always does.
_OF_THE_MODEL = "+"  # Marks a reply in `Recording.outline`.


class ReplyPending(Exception):
    """The request goes on from a reply that is not stored yet. Ask again in a moment."""


@dataclass
class Match:
    task: Task | None = None  # Opened. None if the request starts a task.
    start: int = 0  # How many of the request's turns the task holds.
    diverged_from: str | None = None
    is_rewritten: bool = False
    inserted: tuple[int, ...] = ()  # Turns before `start` that a rewritten history brings, such as a summary.
    rounds_since: int = 0  # The task's rounds that came after the last one in the request.


def by_history(request: Request, *, patient: bool) -> Match:
    if match := _by_prefixes(request, request.prefixes, "head", patient) or _by_provider_id(request, patient):
        return match
    if not any(turn.round for turn in request.turns):  # It may only open as another did.
        return Match()
    return _but_for_the_time(request, patient) or Match(diverged_from=_sharing_most(request.prefixes[-_FAR:]))


def _by_prefixes(request: Request, prefixes: list[str], column: str, patient: bool) -> Match | None:
    ends = _ends(request, prefixes)
    newest = list(ends)[::-1]
    for digests in (newest[:_NEAR], newest[_NEAR:_FAR]):
        if match := _by_head(request, {each: ends[each] for each in digests}, column, patient):
            return match
    return None


def _but_for_the_time(request: Request, patient: bool) -> Match | None:
    """Many agents put the time in their opening. Each request would then start a task, with all the history again.

    This is tried last, so that two customers who differ only in a time that they gave are still told apart.
    """
    prefixes = request.timeless_prefixes
    match = _by_prefixes(request, prefixes, "timeless_head", patient) if prefixes else None
    if match and match.task:
        before = match.task.recording.outline.split()
        match.inserted = tuple(at for at, mark in enumerate(opening_outline(request)) if mark not in before)
        match.is_rewritten = any(request.turns[at].role != "system" for at in match.inserted)
    return match


def in_session(request: Request, task: Task, *, patient: bool) -> Match:
    """A named session is one task, whatever became of its history."""
    start = _ends(request, request.prefixes).get(task.recording.head)
    if patient and task.asking_since and start is not None and _replies_at(request, start):
        raise ReplyPending
    if start is not None:
        return Match(task, start)
    if request.previous_id or request.conversation_id:
        if patient and task.asking_since:
            raise ReplyPending
        return Match(task)
    if (reference := _last_reference(request)) and _round_named(request, reference[0], task.pk):
        return Match(task, reference[1])
    return _rewritten(request, task)


def outline_of(said: list[str], is_reply: bool) -> str:
    return _OF_THE_MODEL * is_reply + fingerprints.extended("", said)[:12].ljust(1, "-")


def outline(request: Request) -> list[str]:
    return [outline_of(said, bool(turn.round)) for turn, said in zip(request.turns, request.said, strict=True)]


def opening_outline(request: Request) -> list[str]:
    return [outline_of(said, is_reply=False) for said in request.said[: len(request.opening)]]


def _ends(request: Request, prefixes: list[str]) -> dict[str, int]:
    """Each digest that a recording's head could be, in order, with the number of turns that it covers."""
    ends = {}
    last_reply = max((at for at, turn in enumerate(request.turns) if turn.round), default=None)
    for at, digest in enumerate(prefixes[1:]):
        if at == last_reply:
            ends[fingerprints.extended(prefixes[at], fingerprints.of_turn(request.turns[at], with_ids=False))] = at + 1
        ends[digest] = at + 1
    return ends or {prefixes[0]: 0}


def _by_head(request: Request, ends: dict[str, int], column: str, patient: bool) -> Match | None:
    if not ends:
        return None
    with connection.cursor() as cursor:
        cursor.execute(
            f"SELECT {column}, asking_since IS NULL, task_id, is_unanswered FROM ingest_recording "
            f"JOIN loops_task ON id = task_id WHERE {column} IN ({', '.join(['%s'] * len(ends))})",
            list(ends),
        )
        found: list[Any] = sorted(((ends[head], *rest) for head, *rest in cursor.fetchall()), reverse=True)
    for start, is_idle, task_id, is_unanswered in found:  # The longest first, and among equals the newest idle one.
        if not is_idle and not _replies_at(request, start):
            continue  # The same request is under way: these are two conversations.
        if is_idle and not is_unanswered and not any(turn.round for turn in request.turns[:start]):
            continue  # It was answered with nothing, and this one only opens alike.
        if not is_idle and patient:
            raise ReplyPending
        if task := recordings.opened(task_id):
            return Match(task, start)
    return None


def _replies_at(request: Request, position: int) -> bool:
    return position < len(request.turns) and request.turns[position].round is not None


def _by_provider_id(request: Request, patient: bool) -> Match | None:
    """The provider holds the history, and the request names the reply, or the conversation, that it follows."""
    named, start = _last_reference(request) or (request.previous_id or request.conversation_id, 0)
    if not named:
        return None
    landmarks = Landmark.objects.filter(digest=request.landmark_of(named)).order_by("-pk")
    places = list(landmarks.values_list("task_id", "round_number", "task__requests", "task__asking_since")[:_NEAR])
    if not places and patient and not request.conversation_id:
        raise ReplyPending
    for task_id, number, rounds, asking_since in places:
        goes_on = request.conversation_id or (number == rounds and not asking_since)
        if goes_on and (task := recordings.opened(task_id)):
            return Match(task, start)
    return Match(diverged_from=places[0][0]) if places else None


def _last_reference(request: Request) -> tuple[str, int] | None:
    """A client may send the id of a reply's item in its place. The rest of that reply may follow in full."""
    for at in reversed(range(len(request.turns))):
        entry = mapping(request.turns[at].messages[0].raw)
        if entry.get("type") == "item_reference":
            return string(entry.get("id")), at + 1 + _replies_at(request, at + 1)
    return None


def _round_named(request: Request, provider_id: str, task_id: str) -> bool:
    return Landmark.objects.filter(digest=request.landmark_of(provider_id), task_id=task_id).exists()


def _sharing_most(prefixes: list[str]) -> str | None:
    shared = Landmark.objects.filter(digest__in=prefixes).order_by("-round_number", "-pk")
    return shared.values_list("task_id", flat=True).first()


def _rewritten(request: Request, task: Task) -> Match:
    """The news begins after the last reply that both histories hold, and whatever they agree on from there."""
    before, now = task.recording.outline.split(), outline(request)
    places = {mark: at for at, mark in enumerate(before)}
    shared = (at for at in reversed(range(len(now))) if now[at] in places and now[at].startswith(_OF_THE_MODEL))
    anchor = next(shared, -1)
    start, theirs = anchor + 1, places[now[anchor]] + 1 if anchor >= 0 else 0
    rounds_since = sum(mark.startswith(_OF_THE_MODEL) for mark in before[theirs:])
    while start < len(now) and theirs < len(before) and now[start] == before[theirs]:
        start, theirs = start + 1, theirs + 1
    spoken = (at for at in range(start) if request.turns[at].role in ("user", "system"))
    inserted = tuple(at for at in spoken if now[at] not in places and not request.turns[at].messages[0].results)
    return Match(task, start, is_rewritten=True, inserted=inserted, rounds_since=rounds_since)
