"""When policy may approve a write with no person.

An `approvals` hook that returns 0 or an `Allowance` looks at one call. It cannot know that a person has just rejected
the same payment in other words, or that the refund which an email announces has failed. So its word holds only for a
write that is plainly new, which means that all of these are known:

1. No person has objected to anything in the conversation.
2. The writes that it may rest on have happened.
3. Nothing like it has been asked for before.
4. The model had the latest message, and the record is whole.

This lists what must hold, and not what may go wrong, so a case that nobody thought of goes to people.
`loops.runner.writes.by_policy` gathers the facts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from loops.core.vocabulary import OPEN, SENT, State
from loops.policy.warnings import Others

# What counts as an objection, by the decision's verdict or the task's stop reason.
OBJECTIONS = {
    "reject": "A person rejected a write in this conversation.",
    "send_back": "A person sent back a write in this conversation.",
    "edit": "A person edited a write in this conversation.",
    "withdraw": "A person withdrew an approval in this conversation.",
    "cancelled": "This conversation was cancelled before.",
}
_TURNED_DOWN = frozenset({State.REJECTED, State.SENT_BACK})


class Fate(Enum):
    """What has become of an earlier write of the conversation."""

    HAPPENED = auto()  # Or was accepted by the service.
    REFUSED = auto()  # It was never sent.
    FAILED = auto()  # It was sent, and did not happen or may not have.
    UNFINISHED = auto()


@dataclass(frozen=True)
class EarlierWrite:
    tool: str
    fate: Fate
    was_put_up: bool  # It became an operation, and was not refused on the spot.
    is_current: bool  # It was proposed since the customer's last message, or was still open at this write's proposal.
    is_fetched: bool  # Whoever runs the model has been given its result.


@dataclass(frozen=True)
class Facts:
    tool: str
    has_subject: bool
    is_repeatable: bool
    objection: str  # The latest thing that a person did against a write here, as a sentence. Empty if nobody has.
    customer_wrote_since_objection: bool
    earlier_writes: Sequence[EarlierWrite]  # In the order in which they were proposed.
    others: Sequence[Others]  # The writes on its subject, or else those with its arguments.
    has_seen_latest_message: bool
    restore_may_hide_repeat: bool


def reason_for_people(facts: Facts) -> str | None:
    """The first condition that does not hold, in words for the approver. None if policy may approve."""
    if facts.objection and not (facts.is_repeatable and facts.customer_wrote_since_objection):
        return facts.objection
    if fallen := _fallen_write(facts.earlier_writes):
        how = "has not happened yet" if fallen.fate is Fate.UNFINISHED else "did not happen"
        return f"An earlier write of this conversation, {fallen.tool}, {how}."
    if precedent := _precedent(facts):
        return precedent
    if not facts.has_seen_latest_message:
        return "The model proposed it without having seen the latest message."
    if facts.restore_may_hide_repeat:
        return "The database was restored from a backup, which may have lost a repeat of it."
    return None


def _fallen_write(earlier: Sequence[EarlierWrite]) -> EarlierWrite | None:
    """The latest write that this one may rest on, and that did not happen."""
    happened_later = set()
    for write in reversed(earlier):
        if write.fate is Fate.HAPPENED:
            happened_later.add(write.tool)
            continue
        was_mended = write.fate is Fate.REFUSED and write.tool in happened_later
        if not was_mended and (write.is_current or not write.is_fetched):
            return write
    return None


def _precedent(facts: Facts) -> str | None:
    repeats = [others for others in facts.others if others.is_repeat]
    if not facts.has_subject or facts.is_repeatable:  # Of equal writes, the first is new.
        repeats = [others for others in repeats if others.is_earlier or others.state in SENT]
    if repeats:
        return "It may be a repeat."
    if facts.is_repeatable:
        return None
    if any(_counts_against(others) for others in facts.others if not others.is_repeat):
        return "Another tool has had a write on the same subject."
    same_tool = [write for write in facts.earlier_writes if write.tool == facts.tool and write.was_put_up]
    if same_tool and not facts.has_subject:
        return f"This conversation has already had a write of {facts.tool}, so it may be a repeat in other words."
    return None


def _counts_against(others: Others) -> bool:
    """Another tool's write on the subject may have settled the same matter, unless it lapsed or is long past."""
    if others.state in OPEN or others.state == State.ACCEPTED:
        return True
    return others.is_recent and (others.state in SENT or others.state in _TURNED_DOWN)
