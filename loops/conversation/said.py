"""Work out what a caller's report or a recording adds to what was said in a conversation.

What was said stands in one list: the messages of the live task or of the session. An outside agent's words reach that
list from the reports that come with its calls, and from its recordings. Nothing is stored here: `loops.runner.messages`
does that, and takes back the approvals of the writes that came before.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from loops.conversation.calls import Call, pairs_of
from loops.conversation.members import recordings_of
from loops.core import histories
from loops.core.digests import digest
from loops.core.histories import MOST_TURNS, Aside, Turn
from loops.models import Message, Origin, Task


class Report(NamedTuple):
    """What a caller's report of the conversation means for its session."""

    new: list[Message]  # Unsaved.
    first_unseen: int | None  # The key of the first stored message of the customer's that the report is behind on.


class RecordedTurn(NamedTuple):
    turn: Turn
    after_round: int  # How many of the recording's rounds came before it.
    at: datetime


def read_report(session: Task, history: Sequence[Turn], *, may_be_old: bool) -> Report:
    """Compare the history that came with a call with the session's messages. Nothing is stored here.

    `may_be_old` says that the history may date from any earlier time, as that of a replayed call does.
    """
    if not any(turn.is_customer for turn in history):
        return Report([], None)
    history = [_with_digested_id(turn, session) for turn in history[-MOST_TURNS:]]
    stored = _stored_turns(session)
    comparison = histories.compare([each.turn for each in stored], history, may_be_old=may_be_old)
    brought_by = histories.fingerprint(history)
    new = [_message(session, history[position], brought_by) for position in comparison.new]
    # Known words that come alone count as said again, but they may as well come from a caller that is behind.
    is_alone = sum(turn.is_customer for turn in history) == 1
    is_ahead = not is_alone and any(message.role == "user" for message in new)
    if comparison.last_shared is None or is_ahead:
        return Report(new, None)
    later = stored[comparison.last_shared + 1 :]
    return Report(new, next((each.pk for each in later if each.turn.is_customer and not each.was_seen), None))


def _with_digested_id(turn: Turn, session: Task) -> Turn:
    """A message's id is the caller's own text, so only a digest of it is kept."""
    return replace(turn, id=digest([session.salt, turn.id])) if turn.id else turn


def unheard_in_recordings(session: Task, *, patient: bool = False) -> list[Message]:
    """What the session's recordings hold and the session does not, as unsaved messages of the session.

    A request is recorded before its reply, and only the reply shows whether an open write came of it. If `patient`,
    a recording that waits for such a reply is left for later.
    """
    recordings = recordings_of(session)
    known = [each.turn for each in _stored_turns(session)] if recordings else []
    unheard = []
    for recording in recordings:
        recorded = recorded_turns(recording)
        history = [each.turn for each in recorded]
        new = [recorded[position] for position in histories.compare(known, history, may_be_old=True).new]
        if not new:
            continue
        pairs = pairs_of(recording, session)
        if patient and recording.asking_since and _has_unpaired_write(session, pairs):
            continue
        brought_by = histories.fingerprint(history)
        for each in new:
            message = _message(session, each.turn, brought_by)
            message.created_at = each.at
            message.said_after = _place_among_calls(each, pairs)
            if message.said_after is None and recording.origin == Origin.PROXY:
                message.said_after = _place_by_time(each, pairs, session)
            unheard.append(message)
        known += [each.turn for each in new]
    return unheard


def unrecorded_messages(session: Task, recording: Task) -> list[int]:
    """List the ids of the session's latest messages that the recording does not hold, such as one that just came."""
    stored = _stored_turns(session)
    recorded = [each.turn for each in recorded_turns(recording)] if stored else []
    new = histories.compare(recorded, [each.turn for each in stored], may_be_old=True).new
    return [stored[position].pk for position in new]


def recorded_turns(recording: Task) -> list[RecordedTurn]:
    """List what the customer and the main agent said in a recording, once each, up to the latest `MOST_TURNS`."""
    turns: list[RecordedTurn] = []
    replies: set[str] = set()
    aside = ""  # Why the latest message is not the customer's, which says what the replies to it are.
    for role, why_aside, each in _recorded_rows(recording):
        if role != "assistant":
            aside = why_aside
            if role == "user" and not aside and each.turn.text.strip():
                turns.append(each)
        elif aside == Aside.SIDE_REQUEST:
            aside = ""  # This is the side request's answer, and the next words are the main agent's again.
        elif not (aside == Aside.RESENT and each.turn.text in replies):
            turns.append(each)
            replies.add(each.turn.text)
    return turns[-MOST_TURNS:]


def _recorded_rows(recording: Task) -> Iterator[tuple[str, str, RecordedTurn]]:
    """Yield each row's role, its `aside` and its words, in order. A mark stands where the history was rewritten."""
    messages = recording.messages.filter(role__in=["user", "mark"], sub_agent=None).order_by("-after_round", "-pk")
    rounds = recording.rounds.filter(text__gt="", sub_agent=None).order_by("-number")
    latest = messages.values_list("after_round", "pk", "role", "aside", "text", "created_at")[: 4 * MOST_TURNS]
    # Each row begins with its place in the order: the rounds before it, then messages before the reply, then its key.
    rows = [((after, 0, pk), role, aside, text, at) for after, pk, role, aside, text, at in latest]
    for number, text, at in rounds.values_list("number", "text", "created_at")[: 4 * MOST_TURNS]:
        rows.append(((number - 1, 1, 0), "assistant", "", text or "", at))  # Its words come before its own calls.
    for (after, *_), role, aside, text, at in sorted(rows):
        yield role, aside, RecordedTurn(Turn(role == "user", text), after, at)


def _place_among_calls(said: RecordedTurn, pairs: dict[Call, Call]) -> int | None:
    """Count the session's calls that were proposed before the model had these words. None means all of them."""
    before = [gated.round_number for recorded, gated in pairs.items() if recorded.round_number <= said.after_round]
    after = [gated.round_number for recorded, gated in pairs.items() if recorded.round_number > said.after_round]
    if not after:
        return None
    return max([min(after) - 1, *before])


def _place_by_time(said: RecordedTurn, pairs: dict[Call, Call], session: Task) -> int | None:
    """Do as `_place_among_calls`, by the clock, for calls that the recording does not hold.

    This is only for the proxy, whose times are our own. A call that came after the words counts as having seen them.
    """
    paired = max((gated.round_number for gated in pairs.values()), default=0)
    later = session.rounds.filter(number__gt=paired, created_at__gt=said.at).order_by("number")
    first = later.values_list("number", flat=True).first()
    return None if first is None else first - 1


def _has_unpaired_write(session: Task, pairs: dict[Call, Call]) -> bool:
    """Whether the session has an open write that the recording does not hold yet."""
    open_writes = session.proposals.filter(kind="write", result=None).values_list("pk", flat=True)
    return not {gated.pk for gated in pairs.values()}.issuperset(open_writes)


class _Stored(NamedTuple):
    pk: int
    turn: Turn
    was_seen: bool  # It came late from a recording, which shows that the model had it.


def _stored_turns(session: Task) -> list[_Stored]:
    columns = "pk", "role", "text", "identity", "request_digest", "said_after"
    latest = session.messages.order_by("-pk").values_list(*columns)[:MOST_TURNS]
    return [
        _Stored(pk, Turn(role == "user", text, identity, brought_by), said_after is not None)
        for pk, role, text, identity, brought_by, said_after in reversed(list(latest))
    ]


def _message(session: Task, turn: Turn, brought_by: str) -> Message:
    return Message(
        task=session,
        after_round=session.requests,
        role="user" if turn.is_customer else "assistant",
        text=turn.text,
        identity=turn.id,
        request_digest=brought_by,
    )
