"""Who may decide on a write. Each function returns why a person may not, or None if they may."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from loops.policy.quorum import Places

_MOST_NAMES = 4


@dataclass(frozen=True)
class Person:
    """An account, as it stands towards one write."""

    name: str
    is_approver: bool  # Active, and with that role.
    missing_team: str  # The write's team, if they are not in it.
    groups: Collection[str]
    is_barred_author: bool  # They have had a hand in it, and its tool wants someone else to approve.


def decision_blocker(person: Person) -> str | None:
    """Any approver of the team may reject, send back, edit, comment and acknowledge."""
    if not person.is_approver:
        return "Only an approver can decide this."
    if person.missing_team:
        return f"Only an approver in the team {person.missing_team} can decide this."
    return None


def approver_blocker(person: Person) -> str | None:
    """Whatever the places: what keeps this person from approving this write at all."""
    if blocker := decision_blocker(person):
        return blocker
    if person.is_barred_author:
        return "This must be approved by someone who neither asked for it nor changed it."
    return None


def approval_blocker(person: Person, places: Places) -> str | None:
    if blocker := approver_blocker(person):
        return blocker
    if person.name in places.approvers:
        return "You have already approved this. It needs another person."
    if not places.has_place_for(person.groups):
        return f"Your approval would not count here. It needs {places.still_needed}."
    return None


def settlement_blocker(person: Person, places: Places) -> str | None:
    if blocker := decision_blocker(person):
        return blocker
    if places.named_groups and set(places.named_groups).isdisjoint(person.groups):
        return f"Only someone from {' or '.join(places.named_groups)} can say how this ended."
    return None


def denial_blocker(person: Person, places: Places, colleagues: Sequence[Person]) -> str | None:
    """Whoever says that a write did not happen clears the way for paying it again, so that too takes a second person.

    If there is none, an author may say it after all, since the write would otherwise hold its subject for ever.
    """
    if not person.is_barred_author:
        return None
    able = [each.name for each in colleagues if not each.is_barred_author and not settlement_blocker(each, places)]
    if not able:
        return None
    return f"You had a hand in this request, so someone else must say that it did not happen: {either(able)} can."


def either(names: Sequence[str]) -> str:
    """Such as "lee, sam or 12 others"."""
    shown = [*names[:_MOST_NAMES], f"{len(names) - _MOST_NAMES} others"] if len(names) > _MOST_NAMES + 1 else names
    return " or ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def lapsed_approval(approvers: Sequence[Person], places: Places) -> str | None:
    """Why the approvals that were given do not suffice any more, with everyone's roles and groups as they are now."""
    now = places.filled_by({person.name: person.groups for person in approvers if not approver_blocker(person)})
    if not now.missing:
        return None
    moved = [person.name for person in approvers if set(places.approvers[person.name]) - set(person.groups)]
    lapsed = [person.name for person in approvers if person.name not in now.approvers] or moved
    return f"{' and '.join(lapsed)} may no longer approve this." if lapsed else f"It still needs {now.still_needed}."


def can_be_approved(approvers: Sequence[Person], places: Places) -> bool:
    """Whether all these people together could fill the places."""
    return not places.filled_by({p.name: p.groups for p in approvers if not approver_blocker(p)}).missing
