"""A task's events, as a stream that can be resumed in any process.

No event is stored. Each event's id is a `Sent`, which says how much the listener has been sent so far. Whenever the
task changes, a `Feed` reads what the task holds beyond that and sends it. A listener that reconnects gives its last id
back, so the server needs to remember nothing.
"""

import re
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from typing import Any

from django.db.models import Max
from django.http import HttpRequest, StreamingHttpResponse
from ninja import Header, Router

from console.api.auth import BearerToken, Request
from console.api.documents import operation_document, round_document
from console.api.schemas import problems
from console.live.watcher import watcher
from console.pages.tasks.draft import draft_of
from console.server import tokens
from console.server.threads import in_thread
from loops import masks
from loops.actions import access
from loops.actions.errors import Invalid, Refusal
from loops.audit.models import Entry
from loops.core import jsontext
from loops.core.digests import digest
from loops.core.vocabulary import Status
from loops.models import Operation, Proposal, Round, Task
from loops.models.db import CONNECTION_LOST
from loops.models.transcript import answer_of, attach_proposals, describe_call, result_of
from loops.runner import agent_registry

router = Router(tags=["tasks"])
COMMENT_SECONDS = 15
_ROUNDS_AT_ONCE = 50
_MOST_OPEN = 200  # A recording may leave any number of calls unanswered, and an id must fit in a header.
_ID = re.compile(r"([0-9]{1,9})-([0-9]{1,18})-([0-9a-f]{0,8})((?:-[0-9]{1,18}){0,200})")
_EVENT = {"type": "object", "properties": {name: {"type": "string"} for name in ("event", "id", "data")}}
_STREAM = {"description": "Server-sent events of JSON", "content": {"text/event-stream": {"schema": _EVENT}}}


@dataclass
class Sent:
    """How far a listener has come."""

    rounds: int = 0
    entry: int = 0  # Operations as of this entry of the audit log, which numbers their changes in order.
    status: str = ""  # A digest.
    open_calls: list[int] = field(default_factory=list)  # Of those rounds, the calls whose result is still to send.

    @classmethod
    def read(cls, event_id: str) -> "Sent":
        found = _ID.fullmatch(event_id)
        if not found:
            raise Invalid("Last-Event-ID must be the id of an event of this stream.")
        return cls(int(found[1]), int(found[2]), found[3], [int(pk) for pk in found[4].split("-") if pk])

    def __str__(self) -> str:
        return "-".join(map(str, [self.rounds, self.entry, self.status, *self.open_calls[-_MOST_OPEN:]]))


class Feed:
    def __init__(self, request: HttpRequest, task_id: str, sent: Sent) -> None:
        self._request = request
        self._task_id = task_id
        self._sent = sent
        self._draft = ""
        self._version: object = None
        self.is_behind = self.is_over = False

    @masks.showing()
    def read(self) -> str:
        """Return the events since the last call. If the token may no longer read the task, the stream is over."""
        try:
            actor = BearerToken()(self._request)
            task = access.find_task(actor, self._task_id) if actor else None
        except Refusal:
            task = None
        if task is None:
            self.is_over = True
            return ""
        if task.updated_at == self._version:
            return ""
        events = "".join(self._news(task))
        self._version = None if self.is_behind else task.updated_at
        self.is_over = not self.is_behind and (task.has_ended or task.status == Status.IMPORTED)
        return events

    def _news(self, task: Task) -> Iterator[str]:
        """Yield the new events.

        Everything is read before the first event is sent, and in this order, so that no event refers to something that
        the listener has not been told of yet.
        """
        sent = self._sent
        last = min(task.requests, sent.rounds + _ROUNDS_AT_ONCE)
        changed = self._changed_operations(task)
        rounds, answered = self._rounds_and_results(task, last)
        operations = deque(
            (entry, operation.proposal.round.number, operation_document(operation)) for entry, operation in changed
        )
        self.is_behind = last < task.requests
        status = None if self.is_behind else self._status(task)

        yield from self._operations(operations)
        yield from self._results(answered)
        for round_ in rounds:
            sent.rounds = round_.number
            self._draft = ""
            sent.open_calls += [proposal.pk for proposal in round_.proposed]
            yield self._event("round", round_document(round_))
            yield from self._operations(operations)
            yield from self._results(round_.proposed)
        sent.rounds = max(sent.rounds, last)  # A fork need not store all of its parent's rounds.
        if status:
            ended = task.ended_at.isoformat() if task.ended_at else None
            mark = digest([status, ended])[:8]
            if mark != sent.status:
                sent.status = mark
                yield self._event("status", status)
        text = _draft_text(task)
        if text != self._draft and not self.is_behind:
            self._draft = text  # An empty one takes back the text of an attempt that failed.
            yield f"event: draft\ndata: {_line({'text': text})}\n\n"

    def _changed_operations(self, task: Task) -> list[tuple[int, Operation]]:
        changes = Entry.objects.filter(task=task.pk, number__gt=self._sent.entry, kind__startswith="operation.")
        latest = dict(changes.values_list("operation").annotate(Max("number")).order_by())
        found = task.operations.filter(pk__in=latest).select_related("proposal__round") if latest else []
        return sorted(((latest[operation.pk], operation) for operation in found), key=lambda pair: pair[0])

    def _rounds_and_results(self, task: Task, last: int) -> tuple[list[Round], list[Proposal]]:
        """Read the new rounds, and the calls whose results are still to be sent.

        The calls are read second, so that a new round never comes before the results that led to it.
        """
        proposals = task.proposals.select_related("result", "operation")
        rounds = []
        if last > self._sent.rounds:
            numbers = self._sent.rounds + 1, last
            rounds = list(task.rounds.filter(number__range=numbers).defer("message", "reasoning").order_by("number"))
            attach_proposals(rounds, proposals.filter(round__number__range=numbers))
        return rounds, list(proposals.filter(pk__in=self._sent.open_calls).order_by("pk"))

    def _status(self, task: Task) -> dict[str, Any]:
        last = list(task.rounds.filter(number=task.requests)) if task.has_ended else []
        answer = answer_of(task, last)
        return {"status": task.status, "stop_reason": task.stop_reason or None, "answer": answer}

    def _operations(self, waiting: deque[tuple[int, int, dict[str, Any]]]) -> Iterator[str]:
        """Send the waiting operations whose rounds have been sent. Each is (audit entry, round, document)."""
        while waiting and waiting[0][1] <= self._sent.rounds:
            self._sent.entry, _, document = waiting.popleft()
            yield self._event("operation", document)

    def _results(self, proposals: list[Proposal]) -> Iterator[str]:
        for proposal in filter(result_of, proposals):
            self._sent.open_calls.remove(proposal.pk)
            yield self._event("result", describe_call(proposal))

    def _event(self, name: str, data: dict[str, Any]) -> str:
        return f"event: {name}\nid: {self._sent}\ndata: {_line(data)}\n\n"


def _draft_text(task: Task) -> str:
    """Return the answer as streamed so far.

    An agent that has `verify` sends none, or a customer could read an answer before it is refused.
    """
    agent = agent_registry.model_agents().get(task.agent)
    if agent and agent.verify:
        return ""
    draft = draft_of(task)
    return draft["text"] if draft else ""


def _line(data: dict[str, Any]) -> str:
    """Return JSON on one line, with escapes for the Unicode line breaks at which some clients would split it."""
    return re.sub("[\x85\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", jsontext.dumps(data))


async def _stream(feed: Feed, *topics: str) -> AsyncIterator[str]:
    commented = time.monotonic()
    has_news = True
    with watcher.listen(*topics) as listener:
        while not listener.must_end:
            try:
                events = await in_thread(feed.read) if has_news else ""
                if events:
                    yield events
            except CONNECTION_LOST:  # Everyone is woken when the database is back.
                feed.is_behind = False
            if feed.is_over:
                return
            if time.monotonic() - commented >= COMMENT_SECONDS:
                commented = time.monotonic()
                yield ": still here\n\n"
            has_news = feed.is_behind or await listener.changed(commented + COMMENT_SECONDS - time.monotonic())


@router.get("/tasks/{task_id}/events", response=problems(404), openapi_extra={"responses": {200: _STREAM}})
def task_events(
    request: Request, task_id: str, last_event_id: str | None = Header(None, alias="Last-Event-ID")
) -> StreamingHttpResponse:
    """Server-sent events: `status`, `round`, `result`, `operation` and `draft`. It begins with all that has happened,
    or with what came after Last-Event-ID, and closes when the task has ended."""
    task = access.find_task(request.auth, task_id)
    feed = Feed(request, task.pk, Sent.read(last_event_id) if last_event_id else Sent())
    unbuffered = {"X-Accel-Buffering": "no"}  # Or nginx holds the events back.
    stream = _stream(feed, task.pk, tokens.topic_of(request.auth))
    return StreamingHttpResponse(stream, content_type="text/event-stream", headers=unbuffered)
