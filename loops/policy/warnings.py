"""What happened around a write, and what its approver must therefore be warned of."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from loops.core.digests import digest
from loops.core.vocabulary import SENT, UNDISPATCHED, State

VALUES_CHANGED = "The values that the tool would run with changed after it was put up for approval."
CUSTOMER_WROTE = "A new message came after this was proposed."
STAFF_WROTE = "A member of staff wrote to the customer after this was proposed."
MESSAGE_REFUSED = (
    "A new message came after this was proposed, but it was refused for a limit and cannot be shown. "
    "Read it where it was written."
)


class Others(NamedTuple):
    """A `number` of other writes on the same subject, or with the same arguments, that are alike in these ways."""

    is_repeat: bool  # Of the same tool. The others are called related.
    is_hidden: bool  # Erased, or of a team that this write's team cannot see.
    is_erased: bool
    in_task: bool
    in_batch: bool
    is_earlier: bool  # Proposed before this write.
    is_recent: bool  # Proposed or ended in the last 30 days.
    state: str
    is_contradicted: bool  # Its tool answered late, and not as it was settled. So it may have happened.
    number: int


class Caution(NamedTuple):
    kind: str  # The page's section that has the details.
    lead: str
    text: str


@dataclass(frozen=True)
class Surroundings:
    """All that an approver is warned of beside the request itself."""

    others: Sequence[Others] = ()
    earlier_failed: int = 0  # Writes before it in its batch that did not happen.
    earlier_edits: int = 0  # Changes to what the writes before it in its batch run with.
    has_missed_message: bool = False  # The conversation's latest message was refused for a limit.
    unknown_names: Sequence[str] = ()  # It was asked for on behalf of these, who have no account and so are not barred.

    @property
    def repeats(self) -> int:
        return sum(others.number for others in self.others if others.is_repeat)

    @property
    def hidden_repeats(self) -> int:
        return sum(others.number for others in self.others if others.is_repeat and others.is_hidden)

    @property
    def visible_repeats(self) -> int:
        return self.repeats - self.hidden_repeats

    @property
    def visible_related(self) -> int:
        return sum(others.number for others in self.others if not (others.is_repeat or others.is_hidden))

    @property
    def sent_repeats(self) -> int:
        """How much news there is that a repeat may have run: each sending, and each contradiction after one."""
        sent = [others for others in self.others if others.is_repeat and others.state in SENT]
        contradictions = sum(others.number for others in sent if others.is_contradicted)
        return sum(others.number for others in sent) + contradictions

    @property
    def is_likely_repeat(self) -> bool:
        """Whether the approve button warns of a repeat.

        What became of another team's write is not told, so any of those counts.
        """
        return bool(self.hidden_repeats or self._count("sent", repeats=True))

    @property
    def accepted_elsewhere(self) -> int:
        return sum(others.number for others in self.others if others.state == State.ACCEPTED and not others.in_task)

    def seen(self, salt: str) -> str:
        """Return a digest that changes whenever the `cautions`, or the writes that they point to, would change."""
        counts = [self._count(phase, repeats=r) for r in (True, False) for phase in ("waiting", "sent", "void")]
        elsewhere = [self.hidden_repeats, self.accepted_elsewhere]
        earlier = [self.earlier_failed, self.earlier_edits]
        return digest([salt, counts, elsewhere, earlier, self.has_missed_message, *self.unknown_names])[:32]

    def cautions(self) -> Iterator[Caution]:
        repeat = "This may be a repeat."
        if sent := self._count("sent", repeats=True):
            yield Caution("repeats", repeat, f"{_writes(sent)} like it {_was(sent)} already sent.")
        elif waiting := self._count("waiting", repeats=True):
            yield Caution("repeats", repeat, f"{_writes(waiting)} like it {'is' if waiting == 1 else 'are'} waiting.")
        elif void := self._count("void", repeats=True):
            yield Caution(
                "repeats", repeat, f"{_writes(void)} like it {_was(void)} proposed before, and did not happen."
            )
        erased = sum(others.number for others in self.others if others.is_repeat and others.is_erased)
        if erased:
            yield Caution("", repeat, f"{_writes(erased)} like it {_was(erased)} sent, in a task that has been erased.")
        if hidden := self.hidden_repeats - erased:
            yield Caution("", repeat, f"{_writes(hidden)} like it {_was(hidden)} proposed in another team.")
        if related := self._count("sent", repeats=False) + self._count("waiting", repeats=False):
            text = f"{_writes(related)} of another tool {_was(related)} sent or proposed for it."
            yield Caution("related", "The same subject has other writes.", text)
        if self.accepted_elsewhere:
            yield Caution("", "Another write on this subject is under way.", "It was accepted, and has not finished.")
        check = "Check that this one still makes sense."
        if self.earlier_failed:
            yield Caution("batch", "An earlier write of this reply did not happen.", check)
        if self.earlier_edits:
            yield Caution("batch", "An earlier write of this reply was edited.", check)
        if self.has_missed_message:
            yield Caution(
                "", "The latest message is missing here.", "It was past a limit. Read it where it was written."
            )
        for name in self.unknown_names:
            text = f"It was asked for on behalf of “{name}”. If that is you, leave it to a colleague."
            yield Caution("", "No account has the name that was given.", text)

    def _count(self, phase: str, *, repeats: bool) -> int:
        """Count the visible repeats, or else the related writes, that are "waiting", "sent" or "void".

        A related write of its own batch is left out, since the batch is shown, and is meant to run together.
        """
        shown = (o for o in self.others if o.is_repeat == repeats and not o.is_hidden and (repeats or not o.in_batch))
        return sum(others.number for others in shown if _phase(others) == phase)


def _phase(others: Others) -> str:
    if others.state in UNDISPATCHED:
        return "waiting"
    return "sent" if others.is_contradicted or others.state in SENT - {State.FAILED} else "void"


def _writes(count: int) -> str:
    return "One write" if count == 1 else f"{count:,} writes"


def _was(count: int) -> str:
    return "was" if count == 1 else "were"
