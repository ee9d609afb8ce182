"""The marks beside a request's values: gather what they may have come from, and put each find into words.

Both the request and its sources are read as the page shows them, which is masked. So a mark tells a reader nothing
about a hidden value, not even that it equals another.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from weakref import WeakValueDictionary

from django.db.models import Q, QuerySet
from django.db.models.functions import Length
from django.urls import reverse

from loops import conversation
from loops.core import jsontext, money
from loops.core.vocabulary import Code, Outcome
from loops.models import Message, Operation, Proposal, Task
from loops.transcripts.provenance import Mark, Origin, Passage, Source, marks

# Only the latest results and messages are searched: of each, so many, with so many characters in all.
MOST_SOURCES, MOST_CHARACTERS = 200, 200_000
_LONGEST_FIELD = 40
_WARNED_OF = (Origin.NOWHERE, Origin.ASSISTANT, Origin.OTHER_CURRENCY)
# A task's page may show many requests, which then read each text once. A text is let go with its last page.
_PASSAGES: WeakValueDictionary[str, Passage] = WeakValueDictionary()
_WORDS = {
    Origin.RESULT: "in the result of {tool}",
    Origin.CONTEXT: "in the context",
    Origin.STAFF: "said by staff",
    Origin.CONFIRMED: "said by the customer, and repeated by {tool}",
    Origin.CUSTOMER: "said only by the customer",
    Origin.REPEATED: "only repeated by {tool}, which the assistant gave it to",
    Origin.SUM: "not stated, but a sum or difference of other figures",
    Origin.OTHER_CURRENCY: "found only in another currency",
    Origin.ASSISTANT: "said only by the assistant",
    Origin.NOWHERE: "found nowhere in {searched}",
    Origin.HIDDEN: "hidden, so not looked for",
    Origin.UNCHECKED: "not looked for: the request has too many values",
}


@dataclass(frozen=True)
class Note:
    origin: Origin
    words: str
    link: str
    value: str  # Empty unless the note is about one part of a longer text.


class ValueMarks:
    """`on_page` holds the anchors of the messages and look-ups that the request's own page shows, and `replies` the
    assistant's words there.
    """

    def __init__(
        self,
        operation: Operation,
        recordings: Sequence[Task],
        unstored: Sequence[Message],
        on_page: Collection[str],
        replies: Sequence[str],
    ) -> None:
        self._operation, self._task = operation, operation.task
        self._recordings = recordings
        self._unstored = unstored  # What so far only a recording holds.
        self._on_page = on_page
        self._replies = replies
        self._is_partial = False
        self._passages: list[Passage] = []

    @cached_property
    def notes(self) -> dict[tuple[str, ...], list[Note]]:
        """The notes for each path in the exact request."""
        notes: dict[tuple[str, ...], list[Note]] = defaultdict(list)
        for mark in self._marks:
            note = self._note(mark)
            at_path = notes[tuple(map(str, mark.value.path))]
            if note not in at_path[-1:]:
                at_path.append(note)
        return dict(notes)

    @property
    def warnings(self) -> dict[str, list[str]]:
        """The values that nothing vouches for, under the words of their marks."""
        warnings = {}
        for origin in _WARNED_OF:
            if values := [mark.value.text for mark in self._marks if mark.origin == origin]:
                warnings[_WORDS[origin].format(searched=self.searched)] = list(dict.fromkeys(values))
        return warnings

    @property
    def searched(self) -> str:
        return "the latest part of the conversation" if self._marks and self._is_partial else "the conversation"

    @cached_property
    def _marks(self) -> list[Mark]:
        operation, task = self._operation, self._task
        context = [Source(Origin.CONTEXT, self._passage(task.context), link="#context")]
        context.append(Source(Origin.CONTEXT, self._passage(task.reference), link="#origin"))
        replies = [Source(Origin.ASSISTANT, self._passage(text), link="#conversation") for text in self._replies]
        dated = sorted([*self._results(), *self._messages()], key=lambda pair: pair[0])
        amount = money.from_text(operation.amount) if operation.amount else None
        arguments = jsontext.loads(operation.exact_request or "{}")
        return marks(arguments, [*context, *replies, *(source for _, source in dated)], amount, operation.currency)

    def _results(self) -> Iterator[tuple[datetime, Source]]:
        """The results that the model had when it proposed the write, also of tools that an outside agent ran itself."""
        earlier = Q(task=self._task, round__number__lt=self._operation.proposal.round.number)
        for recording in self._recordings:
            gated = conversation.gated_calls(recording, self._task)
            earlier |= Q(task=recording, round__created_at__lte=self._operation.created_at) & ~Q(pk__in=list(gated))
        answered = Proposal.objects.filter(earlier, result__isnull=False)
        for call in self._latest(answered, "result__text").select_related("result", "round"):
            result = call.result
            source = Source(
                Origin.STAFF if result.code in (Code.SENT_BACK, Code.REJECTED) else Origin.RESULT,
                self._passage(result.text),
                asked=self._passage(call.arguments or ""),
                is_error=result.outcome != Outcome.SUCCEEDED,
                tool=call.tool,
                link=self._link(call.task_id, anchor_of_call(call)),
            )
            yield result.created_at, source

    def _messages(self) -> Iterator[tuple[datetime, Source]]:
        stored = self._latest(self._task.messages.filter(role__in=["user", "staff"]), "text")
        for message in [*stored, *(each for each in self._unstored if each.role == "user")]:
            origin = Origin.STAFF if message.role == "staff" else Origin.CUSTOMER
            link = self._link(self._task.pk, f"message-{message.pk}") if message.pk else "#conversation"
            yield message.created_at, Source(origin, self._passage(message.text), link=link)

    def _passage(self, text: str) -> Passage:
        self._passages.append(_PASSAGES.setdefault(text, Passage(text)))
        return self._passages[-1]

    def _latest(self, rows: QuerySet, column: str) -> QuerySet:
        """Narrow rows to the latest that fit the limits. Their sizes are read first, so that no long text is loaded."""
        sizes = list(rows.order_by("-pk").values_list("pk", Length(column))[: MOST_SOURCES + 1])
        kept, room = [], MOST_CHARACTERS
        for pk, size in sizes[:MOST_SOURCES]:
            if size <= room:
                kept.append(pk)
                room -= size
        self._is_partial |= len(kept) < len(sizes)
        return rows.model.objects.filter(pk__in=kept).order_by("pk")

    def _link(self, task_id: str, anchor: str) -> str:
        if task_id == self._task.pk and anchor in self._on_page:
            return f"#{anchor}"
        return f"{reverse('task', args=[task_id])}?at={anchor}#{anchor}"

    def _note(self, mark: Mark) -> Note:
        source = mark.source
        words = _WORDS[mark.origin].format(tool=source.tool if source else "", searched=self.searched)
        # The field tells an order's total from its weight. "data" and "message" are our own wrapping of a result.
        names_a_field = mark.field not in ("", "data", "message", mark.value.path[-1])
        if mark.origin in (Origin.RESULT, Origin.CONTEXT) and names_a_field:
            words += f", as {mark.field[:_LONGEST_FIELD]}"
        is_quoted = mark.value.is_part and mark.origin != Origin.UNCHECKED
        return Note(mark.origin, words, source.link if source else "", mark.value.text if is_quoted else "")


def anchor_of_call(call: Proposal) -> str:
    return f"call-{call.round.number}-{call.position + 1}"
