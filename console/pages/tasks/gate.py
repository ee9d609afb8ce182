"""The gate's side of a conversation that was recorded too.

The page shows the recording's transcript, and each call there stands with what the gate made of it. Whatever only the
gate has seen follows the last round, so that a recording that lags can hide neither a request nor a customer's words.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from django.db.models import Prefetch
from django.http import QueryDict
from django.urls import reverse

from console.pages.tasks.calls import Call
from console.pages.tasks.writes import TO_LOOK_AT, Effect, Write, effects_of
from loops import conversation
from loops.conversation import Conversation
from loops.core.sameness import same_arguments
from loops.models import Account, Decision, Message, Task
from loops.models.transcript import operation_of

MOST_UNRECORDED = 50  # Of calls, and of messages. The session's own page has the rest.
_MOST_QUOTED = 3
_ROUND = re.compile(r"(?:round|call)-([0-9]{1,9})(?:-1)?")


class GateSide:
    def __init__(self, recording: Task, session: Task) -> None:
        self.recording = recording
        self.session = session
        self._gated = conversation.gated_calls(recording, session)

    @cached_property
    def _places(self) -> dict[int, tuple[int, int]]:
        """The recorded round and position of each gated call, by the number of its round in the session."""
        numbers = dict(self.session.proposals.values_list("pk", "round__number"))
        recorded = self.recording.proposals.values_list("pk", "round__number", "position")
        return {numbers[self._gated[pk]]: (number, position) for pk, number, position in recorded if pk in self._gated}

    def anchor_of(self, round_number: int) -> str:
        """Give the anchor at which the page shows the call of this round of the session."""
        if round_number not in self._places:
            return f"gate-{round_number}"
        number, position = self._places[round_number]
        return f"call-{number}-{position + 1}"

    def anchor_of_write(self, operation_id: str) -> str:
        found = self.session.operations.filter(pk=operation_id).values_list("proposal__round__number", flat=True)
        return self.anchor_of(found.first() or 0)

    def attach(self, calls: Iterable[Call], reader: Account) -> None:
        """Give each recorded call the same call in the session, and note whether their arguments differ."""
        shown = {self._gated[call.proposal.pk]: call for call in calls if call.proposal.pk in self._gated}
        for gated in self._calls(shown, reader):
            call = shown[gated.proposal.pk]
            call.gated = gated
            call.is_gated_otherwise = not same_arguments(call.proposal.arguments or "", gated.proposal.arguments or "")

    def unrecorded(self, reader: Account) -> tuple[list[Call | Message], bool]:
        """List the latest calls and messages that the recording does not hold, and say whether there are more."""
        paired = set(self._gated.values())
        call_ids = [pk for pk in self.session.proposals.order_by("pk").values_list("pk", flat=True) if pk not in paired]
        message_ids = self._unrecorded_messages
        calls = self._calls(call_ids[-MOST_UNRECORDED:], reader)
        for call in calls:
            call.is_unrecorded = True
        messages = self.session.messages.filter(pk__in=message_ids[-MOST_UNRECORDED:])
        entries: list[Call | Message] = [*calls, *messages]
        return sorted(entries, key=_position), max(len(call_ids), len(message_ids)) > MOST_UNRECORDED

    @cached_property
    def unrecorded_words(self) -> list[Message]:
        """The customer's latest words that only the gate has. They stand last, so each request repeats them."""
        written = self.session.messages.filter(pk__in=self._unrecorded_messages, role="user")
        return list(written.order_by("-pk")[:_MOST_QUOTED])[::-1]

    @cached_property
    def _unrecorded_messages(self) -> list[int]:
        return [] if self.session.erased_at else conversation.unrecorded_messages(self.session, self.recording)

    def effects(self) -> list[Effect]:
        """List the session's writes at their places in the recording. One that it lacks is placed by its time."""
        effects = effects_of(self.session)
        rounds = {number: place[0] for number, place in self._places.items()}
        if any(effect.round_number not in rounds for effect in effects):
            times = sorted(self.recording.rounds.values_list("created_at", flat=True))
            for number, came_at in self.session.rounds.values_list("number", "created_at"):
                rounds.setdefault(number, bisect_right(times, came_at))
        return [
            replace(effect, round_number=rounds[effect.round_number], anchor=self.anchor_of(effect.round_number))
            for effect in effects
        ]

    def writes_to_look_at(self) -> Iterator[tuple[int, int]]:
        """Yield the recorded round and position of each write that the outline points out."""
        writes = self.session.operations.filter(TO_LOOK_AT)
        for number in writes.values_list("proposal__round__number", flat=True):
            if number in self._places:
                yield self._places[number]

    def _calls(self, proposal_ids: Iterable[int], reader: Account) -> list[Call]:
        decisions = Prefetch("operation__decisions", Decision.objects.select_related("account"))
        proposals = self.session.proposals.filter(pk__in=list(proposal_ids))
        calls = []
        for proposal in proposals.select_related("round", "result", "operation", "gate").prefetch_related(decisions):
            calls.append(Call(proposal, imported=False, is_at_gate=True))
            if operation := operation_of(proposal):
                operation.task = self.session
                calls[-1].write = Write(operation, reader)
        return calls


def _position(entry: Call | Message) -> tuple[int, int]:
    return (entry.proposal.round.number, 0) if isinstance(entry, Call) else (entry.after_round, entry.pk)


def address_of_place(whole: Conversation, task: Task, query: QueryDict) -> str:
    """Say where to go instead, if a link names a place in a task other than the one whose transcript the page shows."""
    place = query.get("at", "")
    if task == whole.fullest or not place.startswith(("round-", "call-", "message-")):
        return ""
    if task.is_session and (named := _ROUND.fullmatch(place)):
        anchor = GateSide(whole.fullest, task).anchor_of(int(named[1]))
        if anchor.startswith("call-"):
            return f"{reverse('task', args=[whole.fullest.pk])}?at={anchor}#{anchor}"
    return f"{reverse('task_alone', args=[task.pk])}?{query.urlencode()}"
