"""Which tasks make up one conversation, and what was said in it.

A conversation is a live task, or else a gate session together with the recordings of the same account, agent and name.
Approval, masking, erasure, evals, counts and pages all ask here, so that they cannot disagree about where one ends.

What was said stands in one list: the messages of the live task or of the session. An outside agent's words reach that
list from the reports that come with its calls, and from its recordings. The functions here work out what a report or a
recording adds, and `loops.runner.messages` stores it.
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple

from django.db.models import Case, Exists, F, OuterRef, Q, QuerySet, Subquery, When
from django.db.models.lookups import Exact

from loops.core import histories
from loops.core.digests import digest
from loops.core.histories import MOST_TURNS, Aside, Turn
from loops.core.sameness import rounded_text
from loops.core.vocabulary import Status
from loops.models import Message, Origin, Proposal, Round, Task
from loops.models.rounds import CUT
from loops.models.tasks import RECORDINGS

# Which tasks.

# A conversation's tasks are ranked: the session, the proxy's recording, and then the traces'. The origins sort so.
_RANK = ("origin", "pk")


@dataclass(frozen=True)
class Conversation:
    """A conversation as people see it: in one row of a list, on one page, and once in each figure.

    It holds only the tasks of one team, so whoever may read one may read all. An agent that changes team in the middle
    of a conversation leaves one part to each team.
    """

    tasks: list[Task]  # By rank.

    @property
    def lead(self) -> Task:
        """The task that stands for it in lists and in the overview, and that gives it its status."""
        return self.tasks[0]

    @property
    def session(self) -> Task | None:
        return self.lead if self.lead.is_session else None

    @property
    def recording(self) -> Task | None:
        """The recording to go by. If there are two, they tell the same story, and the proxy's has the real requests."""
        return next((task for task in self.tasks if task.is_recording), None)

    @property
    def fullest(self) -> Task:
        """The task that holds the most of what the model was told and what it said."""
        return self.recording or self.lead

    @property
    def told_by(self) -> list[Task]:
        """The lead, and the fullest task if that is another. A second recording adds nothing to them."""
        return list(dict.fromkeys([self.lead, self.fullest]))

    @property
    def metered(self) -> Task:
        """The task whose tokens and cost count. Two recordings of the same requests must not be added up."""
        return max(self.tasks, key=lambda task: task.tokens)


def of(task: Task) -> Conversation:
    return of_each([task])[task.pk]


def of_each(tasks: Collection[Task]) -> dict[str, Conversation]:
    """Give each task's conversation, by the task's id, in one query at most."""
    linked = conversations_of(tasks)
    return {task.pk: Conversation([each for each in linked[task.pk] if each.team == task.team]) for task in tasks}


def tasks_of(task: Task) -> list[Task]:
    """List the conversation's tasks, with `task` itself among them. Its session comes first, if it has one.

    They may belong to different teams. To show one beside another, use `of`.
    """
    return conversations_of([task])[task.pk]


def conversations_of(tasks: Collection[Task]) -> dict[str, list[Task]]:
    """Give what `tasks_of` gives for each of these tasks, by its id, in one query at most."""
    members: dict[str | None, list[Task]] = defaultdict(list)
    if keys := set(filter(None, map(_key_of, tasks))):
        for each in Task.objects.filter(conversation_key__in=keys):
            members[each.conversation_key].append(each)
    conversations = {}
    for task in tasks:
        others = [each for each in members[_key_of(task)] if each.pk != task.pk]
        conversations[task.pk] = sorted([task, *others], key=attrgetter(*_RANK))
    return conversations


def recordings_of(task: Task) -> list[Task]:
    """List the conversation's recordings. There is at most one from the proxy and one from traces."""
    return [each for each in tasks_of(task) if each.is_recording]


def ids_of(tasks: Collection[Task]) -> dict[str, str]:
    """Give each task the opaque id of its conversation.

    It is made from the id of the task that came first, so it stays as others join, and says nothing of the name.
    """
    return {pk: f"cv_{digest(_first_id(members))[:24]}" for pk, members in conversations_of(tasks).items()}


def forget_names(tasks: Collection[Task]) -> None:
    """Keep these tasks' conversations together through their erasure, with no digest of a name to test a guess against.

    Whatever begins later under the same name is then another conversation.
    """
    named: dict[str, list[Task]] = defaultdict(list)
    for task in tasks:
        if task.conversation_key:
            named[task.conversation_key].append(task)
    for members in named.values():
        Task.objects.filter(pk__in=[task.pk for task in members]).update(conversation_key=_first_id(members))


def _first_id(members: list[Task]) -> str:
    return min(task.pk for task in members)


def _key_of(task: Task) -> str | None:
    return task.conversation_key


# The same, for the database to work out over many tasks.


def is_lead() -> Q:
    """The condition that a task stands for its conversation."""
    # As a CASE, PostgreSQL does not take it for a rare condition, and still reads a page in the order of an index.
    return Q(Case(When(Exact(_lead_id(), F("id")), then=True), default=False))


def has_task(condition: Q) -> Q:
    """The condition that some task of a task's conversation meets `condition`. It is tried for one task at a time."""
    return condition | Q(Exists(_members().filter(condition)), conversation_key__isnull=False)


def leads_of(tasks: QuerySet[Task]) -> QuerySet[Task, Any]:
    """Select the ids of the tasks that stand for these tasks' conversations."""
    return tasks.values(lead_id=_lead_id())


def is_answered() -> Q:
    """The condition that a session has nothing left to do, because its agent has had the last word.

    The session stays open for the customer's next message all the same. The answer is the last round of a recording,
    or a message that the caller reported after its last call.
    """
    customer = Message.objects.filter(task=OuterRef("task"), role="user", aside="")
    recorded = Round.objects.filter(
        ~Exists(Proposal.objects.filter(round=OuterRef("pk"))),
        ~Exists(customer.filter(after_round__gte=OuterRef("number"))),
        ~Q(finish_reason=CUT),
        task__conversation_key=OuterRef("conversation_key"),
        task__team=OuterRef("team"),
        task__origin__in=RECORDINGS,
        number=F("task__requests"),
    )
    reported = Message.objects.filter(
        ~Exists(customer.filter(pk__gt=OuterRef("pk"))),
        task=OuterRef("pk"),
        role="assistant",
        after_round=OuterRef("requests"),
        said_after=None,
    )
    open_calls = Proposal.objects.filter(task=OuterRef("pk"), result=None)
    return Q(~Exists(open_calls), Exists(recorded) | Exists(reported), status=Status.AWAITING_CALLER)


def answered_among(tasks: Collection[Task]) -> set[str]:
    """Give the ids of those of these tasks that meet `is_answered`, in one query at most."""
    idle = [task.pk for task in tasks if task.status == Status.AWAITING_CALLER]
    return set(Task.objects.filter(is_answered(), pk__in=idle).values_list("pk", flat=True)) if idle else set()


def _lead_id() -> Case:
    first = _members().order_by(*_RANK).values("pk")[:1]
    return Case(When(conversation_key=None, then=F("id")), default=Subquery(first))


def _members() -> QuerySet[Task]:
    return Task.objects.filter(conversation_key=OuterRef("conversation_key"), team=OuterRef("team"))


# Which recorded call is which gated call.


class _Call(NamedTuple):
    pk: int
    round_number: int
    call_id: str | None
    tool: str
    arguments: str


_ADAPTERS_PREFIX = re.compile(r"^[0-9a-f]{24}\.[0-9]+-")  # What our clients' `call_id` puts before the model's id.
# Servers reuse ids, and clients add to them. So calls are paired by both, then by the id, and then by what was asked.
_PAIRED_BY: tuple[Callable[[_Call], Hashable], ...] = (
    lambda call: (call.call_id, call.tool, call.arguments),
    lambda call: (call.call_id, call.tool),
    lambda call: (call.tool, call.arguments),
)


def gated_calls(recording: Task, session: Task) -> dict[int, int]:
    """Map the id of each recorded proposal that went through the gate to that of the session's proposal."""
    return {recorded.pk: gated.pk for recorded, gated in _pairs(recording, session).items()}


def doubled_calls(conversations: Collection[Conversation]) -> dict[str, set[int]]:
    """Give the ids of the proposals that another task of their conversation holds too, by the id of their task.

    They are a recording's calls that came to the gate, and all those of a second recording. Without them, each of a
    conversation's calls counts once.
    """
    joined = [each for each in conversations if len(each.tasks) > 1]
    calls = _calls_of([task.pk for each in joined for task in each.tasks])
    doubled: dict[str, set[int]] = defaultdict(set)
    for each in joined:
        for task in each.tasks[1:]:
            is_main = task == each.recording
            copies = _paired(calls[task.pk], calls[each.lead.pk]) if is_main else calls[task.pk]
            doubled[task.pk] = {call.pk for call in copies}
    return doubled


def tool_meant_by(name: str, tools: Collection[str]) -> str | None:
    """Find the tool that a recorded name stands for.

    MCP clients put the server's name before a tool's, so a model may know `refund` as `mcp__desk__refund`.
    """
    fitting = [tool for tool in tools if name == tool or name.endswith((f"_{tool}", f"-{tool}", f".{tool}"))]
    return max(fitting, key=len, default=None)


def _pairs(recording: Task, session: Task) -> dict[_Call, _Call]:
    calls = _calls_of([recording.pk, session.pk])
    return _paired(calls[recording.pk], calls[session.pk])


def _paired(recorded: list[_Call], gated: list[_Call]) -> dict[_Call, _Call]:
    """Pair recorded calls with gated ones, by the surest evidence first. Each call is paired once, in order."""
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


def _calls_of(task_ids: list[str]) -> dict[str, list[_Call]]:
    rows = Proposal.objects.filter(task__in=task_ids).order_by("pk")
    calls = defaultdict(list)
    columns = "task_id", "pk", "round__number", "call_id", "tool", "arguments"
    for task_id, pk, number, call_id, tool, arguments in rows.values_list(*columns):
        models_id = call_id and _ADAPTERS_PREFIX.sub("", call_id)
        calls[task_id].append(_Call(pk, number, models_id, tool, rounded_text(arguments or "")))
    return calls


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


def unrecorded_messages(session: Task, recording: Task) -> list[int]:
    """List the ids of the session's latest messages that the recording does not hold, such as one that just came."""
    stored = _stored(session)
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
