"""A proxied request joins its recording in two commits: what it adds to the conversation, and then how it ended.

`begin` runs while the provider thinks. It finds the recording, adds the request's new turns, and gives earlier calls
the results that it brings. `finish` runs once the reply has ended. It adds the reply and lint's findings, and moves the
recording's head past the reply, which is where the next request will match.

A request numbers its rounds from its own start, and may have been trimmed, so its numbers are not the task's. `rounds`
maps the one to the other throughout this module.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from django.db import connection
from django.db.models import F, Value
from django.db.models.functions import Concat

from loops import masks, transcripts
from loops.core import jsontext
from loops.core.digests import digest
from loops.ingest import fingerprints, recordings
from loops.ingest.appender import Appender, Place
from loops.ingest.bulk import Row, insert
from loops.ingest.models import Landmark
from loops.ingest.proxy import asides, matching
from loops.ingest.proxy.bodies import Ending, Reply, Request
from loops.ingest.proxy.matching import Match
from loops.insight.models import PROVIDER_ERROR, Import
from loops.models import Account, Attempt, Origin, Proposal, Round, Task
from loops.models.db import advisory_lock
from loops.models.fields import ContentField
from loops.models.rounds import CUT
from loops.tools.agent import ExternalAgent
from loops.transcripts import Call, Finding, Result, Transcript, Turn

REWRITTEN = "The client trimmed or rewrote the history here. From now on the model was not sent all that stands above."
_ABOUT_THE_REQUEST = (400, 422)  # With these statuses, the fault is in what was sent.
_OPEN_CALLS = """
    SELECT p.id, r.number, p.position, p.call_id FROM loops_round r JOIN loops_proposal p ON p.round_id = r.id
    WHERE r.task_id = %s AND r.number >= %s AND NOT EXISTS (SELECT 1 FROM loops_toolresult WHERE proposal_id = p.id)
"""


@dataclass
class Begun:
    """A request that is stored, and waits for its reply."""

    task_id: str
    request: Request
    size: int  # About how many bytes it added.
    since: int  # The index of its first new message.
    rounds: dict[int, int]  # The task's number for each earlier round of the request.
    places: dict[object, Place] = field(repr=False)  # The rows that it added, for findings to stand at.


def begin(request: Request, account: Account, agent: ExternalAgent, session: str, at: datetime, patient: bool) -> Begun:
    """Add a request's new turns to its recording, in the caller's transaction. May raise `ReplyPending` if patient."""
    advisory_lock(request.scope)  # Otherwise two requests that are alike could both take one task.
    identity = digest([Origin.PROXY.value, request.scope, session]) if session else None
    match = _match(request, identity, patient)
    task = match.task
    if task is None:
        title = recordings.title_for(request.transcript.messages) or "Recorded conversation"
        team = agent.team or ""
        task = recordings.create(
            Origin.PROXY, account.pk, agent.name, team, session, identity=identity, title=title, created_at=at
        )
        task.recording.diverged_from_id = match.diverged_from
    recordings.unseal(task)
    if task.recording.is_unanswered:
        _drop_cut_round(task)
    # The request's earlier rounds are the task's last ones, so they are paired from the end.
    earlier = [turn.round for turn in request.turns[: match.start] if turn.round]
    rounds = dict(zip(reversed(earlier), range(task.requests - match.rounds_since, 0, -1), strict=False))
    appender = recordings.RecordingAppender(task, request.transcript.request)
    _add_settings(appender, request.transcript, at, is_new=match.task is None)
    if session:
        asides.mark(request, match, task, agent)
    since = _add_turns(appender, request, match, rounds, at)
    appender.save()
    task.asking_since = at
    task.recording.head = request.prefixes[-1]
    task.recording.is_unanswered = True
    if task.identity:
        task.recording.outline = " ".join(matching.outline(request))
    else:
        task.recording.outline = " ".join(matching.opening_outline(request))
        task.recording.timeless_head = request.timeless_prefixes[-1] if request.timeless_prefixes else ""
    first_unseen = 0 if match.is_rewritten or match.inserted else since
    _widen_mask(task, request.transcript.messages[first_unseen:], is_whole=match.task is None)
    recordings.save(task, index=False)
    return Begun(task.pk, request, appender.size, since, rounds, appender.places)


def finish(begun: Begun, reply: Reply, ending: Ending) -> None:
    """Add a request's reply, or its failure, to its recording, in the caller's transaction."""
    request, transcript = begun.request, begun.request.transcript
    advisory_lock(request.scope)
    task = recordings.opened(begun.task_id)
    if task is None:  # It was erased while the provider thought.
        return
    recordings.unseal(task)
    appender = recordings.RecordingAppender(task, request.transcript.request)
    appender.places = begun.places
    facts = {"status": ending.status, "error": reply.error, "request_id": ending.request_id}
    if reply.messages:
        appender.add_round(reply.turn, CUT if reply.error else reply.finish_reason, facts)
    else:
        failed = transcripts.Message("assistant", started_at=ending.started_at, at=ending.at)
        appender.add_attempt(Turn([failed]), task.requests + 1, facts)
    whole = Transcript(transcript.format, [*transcript.messages, *reply.messages], transcript.request)
    if ending.status in _ABOUT_THE_REQUEST and not reply.messages:
        whole.refusal = reply.error
    _add_findings(appender, begun, whole, is_refused=bool(reply.error) and not reply.messages)
    appender.save()
    if not reply.error:
        _move_head_past(task, request, reply)
    task.asking_since = None
    _widen_mask(task, reply.messages, is_whole=False)
    recordings.save(task)


def _match(request: Request, identity: str | None, patient: bool) -> Match:
    """`identity` is that of the session which the request names, if it names one."""
    if identity is None:
        return matching.by_history(request, patient=patient)
    task_id = Task.objects.filter(identity=identity).values_list("pk", flat=True).first()
    task = recordings.opened(task_id) if task_id else None
    if task is None:
        return Match()
    return matching.in_session(request, task, patient=patient)


def _move_head_past(task: Task, request: Request, reply: Reply) -> None:
    """Store each digest by which the request that follows this whole reply could be matched."""
    recording, said = task.recording, fingerprints.of_reply(reply.turn)
    recording.head = fingerprints.extended(request.prefixes[-1], said)
    recording.is_unanswered = False
    if recording.timeless_head and request.timeless_prefixes:
        recording.timeless_head = fingerprints.extended(request.timeless_prefixes[-1], said)
    if task.identity:
        recording.outline = " ".join([*matching.outline(request), matching.outline_of(said, is_reply=True)])
    named = [request.landmark_of(each) for each in (*reply.ids, request.conversation_id) if each]
    _add_landmarks(task, [(each, task.requests) for each in (recording.head, *named)])


def _drop_cut_round(task: Task) -> None:
    """Delete a last round that was cut, since it is being asked for again. What had arrived stays with its attempt."""
    cut = Round.objects.filter(task=task, number=task.requests, finish_reason=CUT).first()
    if cut is None:
        return
    calls = [f"{proposal.tool} {proposal.arguments}" for proposal in cut.proposals.order_by("position")]
    if arrived := " ".join(filter(None, [cut.text, *calls])):
        last = Attempt.objects.filter(task=task, round_number=cut.number).order_by("-pk")[:1]
        more = Value(f" What had arrived: {arrived}", ContentField())
        Attempt.objects.filter(pk__in=last).update(error=Concat(F("error"), more, output_field=ContentField()))
    cut.delete()
    task.requests -= 1
    task.calls -= len(calls)


def _add_settings(appender: Appender, transcript: Transcript, at: datetime, is_new: bool) -> None:
    """Store the tools, and the instructions that stand beside the messages, whenever they change."""
    task, request = appender.task, transcript.request
    tools, instructions = fingerprints.digest_of(*request.tools or ()), fingerprints.digest_of(request.instructions)
    if is_new:
        declared = jsontext.dumps(request.tools) if request.tools else ""
        appender.add(
            Import,
            len(declared),
            source="",
            tools=declared,
            envelope="{}",
            format=transcript.format,
            model=request.model,
            has_times=True,
            checked=transcripts.what_was_checked(transcript),
        )
    elif request.tools and tools != task.recording.tools:
        Import.objects.filter(task=task).update(tools=jsontext.dumps(request.tools))
    if request.instructions and instructions != task.recording.instructions:
        appender.add_message("system", request.instructions, Turn([transcripts.Message("system", at=at)]))
    task.recording.tools, task.recording.instructions = tools, instructions


def _add_turns(appender: Appender, request: Request, match: Match, rounds: dict[int, int], at: datetime) -> int:
    """Add the turns that the task does not hold yet. Returns the index of the first new message."""
    task, new = appender.task, request.turns[match.start :]
    if match.is_rewritten:
        appender.add_message("mark", REWRITTEN, Turn([transcripts.Message("other", at=at)]))
    positions = [*match.inserted, *range(match.start, len(request.turns))]
    for position in positions:
        for message in request.turns[position].messages:
            message.at = at
            for result in message.results:
                result.at = at
    since = new[0].messages[0].index if new else len(request.transcript.messages)
    if match.task:
        results = [result for turn in new for message in turn.messages for result in message.results]
        _answer_earlier_calls(appender, request, results, since, rounds)
    landmarks = []
    for position in positions:
        appender.add_turn(request.turns[position])
        if request.turns[position].role in ("user", "assistant"):
            landmarks.append((request.prefixes[position + 1], task.requests))
    _add_landmarks(task, landmarks)
    return since


def _answer_earlier_calls(
    appender: Appender, request: Request, results: list[Result], since: int, rounds: dict[int, int]
) -> None:
    """Give the calls that earlier requests stored the results that this one brings.

    A call that the request repeats is found by its round and position. One that only the provider holds is found by its
    id.
    """
    late = [
        result for result in results if not result.repeats and (not result.call or result.call.message_index < since)
    ]
    if not late:
        return
    task, places = appender.task, _places_of_calls(request.turns, rounds)
    oldest = min(places[result.call][0] if result.call in places else task.requests for result in late)
    with connection.cursor() as cursor:
        cursor.execute(_OPEN_CALLS, [task.pk, oldest])
        waiting = cursor.fetchall()
    by_place = {(number, position): pk for pk, number, position, _ in waiting}
    by_id = {call_id: (number, position) for _, number, position, call_id in waiting}
    for result in late:
        place = places.get(result.call) if result.call else None
        if place is None:
            place = by_id.get(result.call_id)
        proposal_id = by_place.pop(place, None) if place else None
        if proposal_id:
            result.call = result.call or Call(result.call_id, result.tool or "", "")
            appender.add_result(proposal_id, result)
        elif result.call:  # It was answered before, in a history that has since been rewritten.
            appender.add_message("tool", result.text, Turn([transcripts.Message("tool", at=result.at)]))


def _places_of_calls(turns: Iterable[Turn], rounds: dict[int, int]) -> dict[Call | None, tuple[int, int]]:
    """Each stored call's round and position."""
    stored = ((rounds[turn.round], turn) for turn in turns if turn.round and turn.round in rounds)
    return {call: (number, position) for number, turn in stored for position, call in enumerate(turn.calls)}


def _add_findings(appender: Appender, begun: Begun, whole: Transcript, is_refused: bool) -> None:
    """Lint the exchange, and store the findings that the task does not have yet.

    The fault behind a refusal may be anywhere. Otherwise only the new turns, and the round before them, can have a new
    one.
    """
    turns, task = begun.request.turns, appender.task
    last_round = next((turn for turn in reversed(turns) if turn.round in begun.rounds), None)
    if is_refused:
        first = 0
    elif last_round:
        first = last_round.messages[0].index
    else:
        first = begun.since
    found = [
        each
        for each in transcripts.lint(whole, 0 if is_refused else begun.since)
        if (each.message_index is None or each.message_index >= first) and (each.rule != "open_call" or is_refused)
    ]
    error = transcripts.explain(whole, found)
    if not (found or error):
        return
    entries = whole.entries
    indexes = [each.message_index for each in found] + [error.message_index if error else None]
    _place_earlier(appender, begun, [index for index in indexes if index is not None], entries)
    if error:
        task.findings.filter(rule=PROVIDER_ERROR, provider_said=error.words).delete()  # The client has tried again.
        appender.add_provider_error(error, entries)
    stored: set[tuple[str, str, int | None]] = set(task.findings.values_list("rule", "cause", "round_id"))
    for each in found:
        if not _is_stored(each, appender.place_of(each, entries).get("round_id"), stored):
            appender.add_finding(each, entries)


def _is_stored(found: Finding, round_: Row | int | None, stored: set[tuple[str, str, int | None]]) -> bool:
    """Whether the task has this finding already. It cannot if its round is a `Row`, which is not saved yet."""
    return not isinstance(round_, Row) and (found.rule, found.cause, round_) in stored


def _place_earlier(appender: Appender, begun: Begun, indexes: list[int], entries: list[transcripts.Message]) -> None:
    """Let findings stand at the rounds and calls that earlier requests stored."""
    calls = _places_of_calls(begun.request.turns, begun.rounds)
    numbers = {begun.rounds.get(entries[index].round or 0) for index in indexes}
    numbers |= {calls[each.call][0] for index in indexes for each in entries[index].results if each.call in calls}
    wanted = {number for number in numbers if number is not None}
    if not wanted:
        return
    round_ids = dict(Round.objects.filter(task=appender.task, number__in=wanted).values_list("number", "pk"))
    proposals = Proposal.objects.filter(round_id__in=round_ids.values()).values_list("round_id", "position", "pk")
    proposal_ids = {(round_id, position): pk for round_id, position, pk in proposals}
    for index in indexes:
        number = begun.rounds.get(entries[index].round or 0, 0)
        if number in round_ids:
            appender.places[index] = {"round_id": round_ids[number]}
    for call, (number, position) in calls.items():
        if number in round_ids and (round_ids[number], position) in proposal_ids:
            round_id = round_ids[number]
            appender.places[call] = {"round_id": round_id, "proposal_id": proposal_ids[round_id, position]}


def _add_landmarks(task: Task, places: list[tuple[str, int]]) -> None:
    insert([Row(Landmark, {"task_id": task.pk, "digest": mark, "round_number": number}) for mark, number in places])


def _widen_mask(task: Task, messages: list[transcripts.Message], *, is_whole: bool) -> None:
    """Add the sensitive values in these messages to the task's mask."""
    mask = masks.widened(task.stored_mask, task.agent, messages, is_whole=is_whole)
    if mask != task.stored_mask:
        task.sensitive = mask.dump()
