"""Which recording a request continues, and where in the request the new turns begin.

A request repeats its conversation so far. `Request.prefixes` has a digest for each of its beginnings, and a recording
stores its *head*: the digest of all that it holds. So a request continues the recording whose head is among its
prefixes, and the turns after that prefix are new.

A request with no session's name goes to `by_history`, which tries these in order:

1. a recording whose head is one of its prefixes;
2. one that holds the reply or the conversation that it names by the provider's id;
3. one whose head would match if the times in the opening were left out.

Failing those it starts a task, which notes the recording that it has most in common with. A request with a name goes to
`in_session`, and always joins that name's task. If the client has trimmed or rewritten the history, the two histories
are compared turn by turn, by their *outlines*.

A client may send its next request before another process has stored the reply to its last. A `patient` caller then gets
`ReplyPending`, and asks again. One whose patience has run out gets the best match that there is.
"""

from dataclasses import dataclass
from typing import Any

from django.db import connection

from loops.ingest import fingerprints, recordings
from loops.ingest.models import Landmark
from loops.ingest.proxy.bodies import Request
from loops.models import Task
from loops.transcripts.readers.parts import mapping, string

# A request's prefixes are looked up from its end: first a few, which is nearly always enough, and then many.
_NEAR, _FAR = 12, 1000
_OF_THE_MODEL = "+"  # Marks a reply in `Recording.outline`.


class ReplyPending(Exception):
    """The request goes on from a reply that is not stored yet. Ask again in a moment."""


@dataclass
class Match:
    task: Task | None = None  # Locked, by `recordings.opened`. None if the request starts a task.
    start: int = 0  # How many of the request's turns the task holds.
    diverged_from: str | None = None  # For a new task: the one that began as this request does.
    is_rewritten: bool = False  # The client has trimmed or changed the history.
    inserted: tuple[int, ...] = ()  # Turns before `start` that a rewritten history brings, such as a summary.
    rounds_since: int = 0  # The task's rounds that came after the last one in the request.


def by_history(request: Request, *, patient: bool) -> Match:
    """Find the recording of a request that names no session."""
    if match := _by_prefixes(request, request.prefixes, "head", patient):
        return match
    if match := _by_provider_id(request, patient):
        return match
    if not any(turn.round for turn in request.turns):  # With no reply in it, it may merely open as another did.
        return Match()
    if match := _but_for_the_time(request, patient):
        return match
    return Match(diverged_from=_sharing_most(request.prefixes[-_FAR:]))


def _by_prefixes(request: Request, prefixes: list[str], column: str, patient: bool) -> Match | None:
    heads = _possible_heads(request, prefixes)
    newest = list(heads)[::-1]
    for digests in (newest[:_NEAR], newest[_NEAR:_FAR]):
        if match := _by_head(request, {each: heads[each] for each in digests}, column, patient):
            return match
    return None


def _but_for_the_time(request: Request, patient: bool) -> Match | None:
    """Match a request whose opening differs from a recording's only in the time that it gives.

    Many agents put the time in their opening, and each of their requests would otherwise start a task. This is tried
    last, so that two customers who differ only in a time that they gave are still told apart.
    """
    prefixes = request.timeless_prefixes
    match = _by_prefixes(request, prefixes, "timeless_head", patient) if prefixes else None
    if match and match.task:
        before = match.task.recording.outline.split()
        match.inserted = tuple(at for at, mark in enumerate(opening_outline(request)) if mark not in before)
        match.is_rewritten = any(request.turns[at].role != "system" for at in match.inserted)
    return match


def in_session(request: Request, task: Task, *, patient: bool) -> Match:
    """Find what is new in a request of a named session. That is one task, whatever became of its history."""
    start = _possible_heads(request, request.prefixes).get(task.recording.head)
    if patient and task.asking_since and start is not None and _replies_at(request, start):
        raise ReplyPending
    if start is not None:
        return Match(task, start)
    if request.previous_id or request.conversation_id:
        if patient and task.asking_since:
            raise ReplyPending
        return Match(task)
    if reference := _last_reference(request):
        item_id, start = reference
        if _holds_id(request, item_id, task.pk):
            return Match(task, start)
    return _rewritten(request, task)


def outline_of(said: list[str], is_reply: bool) -> str:
    """A turn's word in an outline: a short digest of its fingerprints, or a dash if it has none."""
    short = fingerprints.extended("", said)[:12] or "-"
    return _OF_THE_MODEL + short if is_reply else short


def outline(request: Request) -> list[str]:
    return [outline_of(said, bool(turn.round)) for turn, said in zip(request.turns, request.said, strict=True)]


def opening_outline(request: Request) -> list[str]:
    return [outline_of(said, is_reply=False) for said in request.said[: len(request.opening)]]


def _possible_heads(request: Request, prefixes: list[str]) -> dict[str, int]:
    """Each digest that a recording's head could be, in order, with the number of turns that it covers."""
    heads = {}
    last_reply = max((at for at, turn in enumerate(request.turns) if turn.round), default=None)
    for at, digest in enumerate(prefixes[1:]):
        if at == last_reply:  # The client may have made up this reply's call ids: see `fingerprints.of_reply`.
            heads[fingerprints.extended(prefixes[at], fingerprints.of_turn(request.turns[at], with_ids=False))] = at + 1
        heads[digest] = at + 1
    return heads or {prefixes[0]: 0}


def _by_head(request: Request, heads: dict[str, int], column: str, patient: bool) -> Match | None:
    """Match a recording whose `column` is one of `heads`. Several may be, when conversations are alike."""
    if not heads:
        return None
    with connection.cursor() as cursor:
        cursor.execute(
            f"SELECT {column}, asking_since IS NULL, task_id, is_unanswered FROM ingest_recording "
            f"JOIN loops_task ON id = task_id WHERE {column} IN ({', '.join(['%s'] * len(heads))})",
            list(heads),
        )
        found: list[Any] = sorted(((heads[head], *rest) for head, *rest in cursor.fetchall()), reverse=True)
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
    """Whether the request's turn at this position is a reply of the model."""
    return position < len(request.turns) and request.turns[position].round is not None


def _by_provider_id(request: Request, patient: bool) -> Match | None:
    """Match a request that names the reply or the conversation which it follows, since the provider holds those."""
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
    """The last id that a client sent in place of a reply's item, and the position at which new turns begin.

    The rest of that reply may follow in full, and is not new.
    """
    for at in reversed(range(len(request.turns))):
        entry = mapping(request.turns[at].messages[0].raw)
        if entry.get("type") == "item_reference":
            start = at + 2 if _replies_at(request, at + 1) else at + 1
            return string(entry.get("id")), start
    return None


def _holds_id(request: Request, provider_id: str, task_id: str) -> bool:
    return Landmark.objects.filter(digest=request.landmark_of(provider_id), task_id=task_id).exists()


def _sharing_most(prefixes: list[str]) -> str | None:
    """The id of the task that has the longest beginning in common with these prefixes."""
    shared = Landmark.objects.filter(digest__in=prefixes).order_by("-round_number", "-pk")
    return shared.values_list("task_id", flat=True).first()


def _rewritten(request: Request, task: Task) -> Match:
    """Match a history that the client has changed.

    The new turns begin after the last reply that both histories hold, and after whatever they agree on from there.
    """
    before, now = task.recording.outline.split(), outline(request)
    position_before = {mark: at for at, mark in enumerate(before)}
    start = start_before = 0
    for at in reversed(range(len(now))):
        if now[at] in position_before and now[at].startswith(_OF_THE_MODEL):
            start, start_before = at + 1, position_before[now[at]] + 1
            break
    rounds_since = sum(mark.startswith(_OF_THE_MODEL) for mark in before[start_before:])
    while start < len(now) and start_before < len(before) and now[start] == before[start_before]:
        start += 1
        start_before += 1
    spoken = (at for at in range(start) if request.turns[at].role in ("user", "system"))
    inserted = tuple(
        at for at in spoken if now[at] not in position_before and not request.turns[at].messages[0].results
    )
    return Match(task, start, is_rewritten=True, inserted=inserted, rounds_since=rounds_since)
