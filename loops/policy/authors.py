"""Who has had a hand in a write, and so may not approve it unless its tool allows that.

Asking for a write, writing in its conversation and editing it all make a person an author. So does dictating it:
whoever sends a request back with "make it $900" has chosen the next one's amount as surely as by an edit. We cannot
read what they meant, so we look at what came of it. If the model proposes what it had proposed before they spoke, they
have dictated nothing.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple


class Objection(NamedTuple):
    """A person edited, sent back or rejected an earlier write of the conversation."""

    account: int
    operation: str
    at: datetime


class Proposed(NamedTuple):
    """The model proposed the same tool with the same values in this operation."""

    operation: str
    at: datetime


def dictators(objections: Iterable[Objection], same_proposals: Iterable[Proposed]) -> set[int]:
    """Return the accounts that may have dictated a write.

    The objections are in the order in which they were made, and the write itself is among the `same_proposals`.
    """
    first_objections: dict[int, Objection] = {}
    for objection in objections:
        first_objections.setdefault(objection.account, objection)
    earliest = min(same_proposals)
    return {
        account
        for account, objection in first_objections.items()
        # Ids sort by age. What was objected to had been proposed by then, whatever two machines' clocks say.
        if earliest.operation > objection.operation and earliest.at >= objection.at
    }
