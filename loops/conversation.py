"""Which tasks make up one conversation, and what was said in it.

A conversation is a live task, or else a gate session together with the recordings of the same account, agent and name.
Approval, masking, erasure, evals and the pages all ask here, so that they cannot disagree about where one ends.

What was said stands in one list: the messages of the live task or of the session. An outside agent's words reach that
list from the reports that come with its calls, and from its recordings. The functions here work out what a report or a
recording adds, and `loops.runner.messages` stores it.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from django.db.models import F

from loops.core import histories
from loops.core.digests import digest
from loops.core.histories import MOST_TURNS, Aside, Turn
from loops.core.sameness import rounded_text
from loops.models import Message, Origin, Proposal, Task

# Which tasks.


def tasks_of(task: Task) -> list[Task]:
    """List the conversation's tasks, with `task` itself among them. Its session comes first, if it has one.

    They may belong to different teams, so check who is looking before showing one beside another.
    """
    return _conversations([task], {task.pk: _session_identity(task)})[task.pk]


def conversations_of(tasks: Collection[Task]) -> dict[str, list[Task]]:
    """Give what `tasks_of` gives for each of these tasks, by its id, in two queries at most."""
    identities = {task.pk: task.identity or "" for task in tasks if task.is_session}
    if recorded := [task.pk for task in tasks if task.is_recording]:
        identities.update(Task.objects.filter(pk__in=recorded).values_list("pk", "recording__session"))
    return _conversations(tasks, identities)


def _conversations(tasks: Collection[Task], identities: dict[str, str]) -> dict[str, list[Task]]:
    members: dict[str, list[Task]] = defaultdict(list)
    if wanted := set(filter(None, identities.values())):
        # A union lets each half use its own index, where an OR across the join would read every task.
        sessions = Task.objects.filter(identity__in=wanted).annotate(session=F("identity"))
        recordings = Task.objects.filter(recording__session__in=wanted).annotate(session=F("recording__session"))
        for each in sessions.union(recordings, all=True):
            members[each.session or ""].append(each)
    conversations = {}
    for task in tasks:
        others = [each for each in members[identities.get(task.pk, "")] if each.pk != task.pk]
        conversations[task.pk] = sorted([task, *others], key=lambda each: (not each.is_session, each.origin, each.pk))
    return conversations


def session_of(task: Task) -> Task | None:
    return next((each for each in tasks_of(task) if each.is_session), None)


def recordings_of(task: Task) -> list[Task]:
    """List the conversation's recordings. There is at most one from the proxy and one from traces."""
    return [each for each in tasks_of(task) if each.is_recording]


def _session_identity(task: Task) -> str:
    """The `identity` that the conversation's gate session has, or would have. It is empty for any other task."""
    if task.is_session:
        return task.identity or ""
    if task.is_recording and hasattr(task, "recording"):
        return task.recording.session
    return ""


# Which recorded call is which gated call.


class _Call(NamedTuple):
    pk: int
    round_number: int
    call_id: str | None
    tool: str
    arguments: str


# Servers reuse ids, and clients add to them. So calls are paired by both, then by the id, and then by what was asked.
_PAIRED_BY: tuple[Callable[[_Call], Hashable], ...] = (
    lambda call: (call.call_id, call.tool, call.arguments),
    lambda call: (call.call_id, call.tool),
    lambda call: (call.tool, call.arguments),
)


def gated_calls(recording: Task, session: Task) -> dict[int, int]:
    """Map the id of each recorded proposal that went through the gate to that of the session's proposal."""
    return {recorded.pk: gated.pk for recorded, gated in _pairs(recording, session).items()}


def tool_meant_by(name: str, tools: Collection[str]) -> str | None:
    """Find the tool that a recorded name stands for.

    MCP clients put the server's name before a tool's, so a model may know `refund` as `mcp__desk__refund`.
    """
    fitting = [tool for tool in tools if name == tool or name.endswith((f"_{tool}", f"-{tool}", f".{tool}"))]
    return max(fitting, key=len, default=None)


def _pairs(recording: Task, session: Task) -> dict[_Call, _Call]:
    """Pair recorded calls with gated ones, by the surest evidence first. Each call is paired once, in order."""
    recorded, gated = _calls_of(recording), _calls_of(session)
    tools = {call.tool for call in gated}
    pairs: dict[_Call, _Call] = {}
    for key_of in (*_PAIRED_BY, lambda call: (tool_meant_by(call.tool, tools), call.arguments)):
        free: dict[Hashable, deque[_Call]] = defaultdict(deque)
        taken = set(pairs.values())
        for call in gated:
            if call not in taken:
                free[key_of(call)].append(call)
        for call in recorded:
            if call not in pairs and free[key_of(call)]:
                pairs[call] = free[key_of(call)].popleft()
    return pairs


def _calls_of(task: Task) -> list[_Call]:
    rows = Proposal.objects.filter(task=task).order_by("pk")
    columns = rows.values_list("pk", "round__number", "call_id", "tool", "arguments")
    return [
        _Call(pk, number, call_id, tool, rounded_text(arguments or ""))
        for pk, number, call_id, tool, arguments in columns
    ]


# What was said.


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
    stored = _stored(session)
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
    known = [each.turn for each in _stored(session)] if recordings else []
    unheard = []
    for recording in recordings:
        recorded = recorded_turns(recording)
        history = [each.turn for each in recorded]
        new = [recorded[position] for position in histories.compare(known, history, may_be_old=True).new]
        if not new:
            continue
        pairs = _pairs(recording, session)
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


def _place_among_calls(said: RecordedTurn, pairs: dict[_Call, _Call]) -> int | None:
    """Count the session's calls that were proposed before the model had these words. None means all of them."""
    before = [gated.round_number for recorded, gated in pairs.items() if recorded.round_number <= said.after_round]
    after = [gated.round_number for recorded, gated in pairs.items() if recorded.round_number > said.after_round]
    if not after:
        return None
    return max([min(after) - 1, *before])


def _place_by_time(said: RecordedTurn, pairs: dict[_Call, _Call], session: Task) -> int | None:
    """Do as `_place_among_calls`, by the clock, for calls that the recording does not hold.

    This is only for the proxy, whose times are our own. A call that came after the words counts as having seen them.
    """
    paired = max((gated.round_number for gated in pairs.values()), default=0)
    later = session.rounds.filter(number__gt=paired, created_at__gt=said.at).order_by("number")
    first = later.values_list("number", flat=True).first()
    return None if first is None else first - 1


def _has_unpaired_write(session: Task, pairs: dict[_Call, _Call]) -> bool:
    """Whether the session has an open write that the recording does not hold yet."""
    open_writes = session.proposals.filter(kind="write", result=None).values_list("pk", flat=True)
    return not {gated.pk for gated in pairs.values()}.issuperset(open_writes)


class _Stored(NamedTuple):
    pk: int
    turn: Turn
    was_seen: bool  # It came late from a recording, which shows that the model had it.


def _stored(session: Task) -> list[_Stored]:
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
