"""Who may decide on a write. Each function returns why a person may not, or None if they may."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from loops.policy.quorum import Quorum

_MOST_NAMES = 4


@dataclass(frozen=True)
class Person:
    """An account, as it stands towards one write."""

    name: str
    is_approver: bool  # Active, and with that role.
    missing_team: str  # The write's team, if they are not in it.
    groups: Collection[str]
    is_barred_author: bool  # They have had a hand in it, and its tool wants someone else to approve.
    has_passkey: bool = False  # It is looked up only for a write that needs one.


def decision_blocker(person: Person) -> str | None:
    """Any approver of the team may reject, send back, edit, comment and acknowledge."""
    if not person.is_approver:
        return "Only an approver can decide this."
    if person.missing_team:
        return f"Only an approver in the team {person.missing_team} can decide this."
    return None


def approver_blocker(person: Person) -> str | None:
    """Say what keeps this person from approving this write at all, whichever seats are open."""
    if blocker := decision_blocker(person):
        return blocker
    if person.is_barred_author:
        return "This must be approved by someone who neither asked for it nor changed it."
    return None


def approval_blocker(person: Person, quorum: Quorum) -> str | None:
    if blocker := approver_blocker(person):
        return blocker
    if person.name in quorum.approvers:
        return "You have already approved this. It needs another person."
    if not quorum.has_seat_for(person.groups):
        return f"Your approval would not count here. It needs {quorum.still_needed}."
    if not quorum.has_seat_for(person.groups, signed=person.has_passkey):
        return "Your approval must be signed with a passkey, and you have none."
    return None


def settlement_blocker(person: Person, quorum: Quorum) -> str | None:
    if blocker := decision_blocker(person):
        return blocker
    if quorum.named_groups and set(quorum.named_groups).isdisjoint(person.groups):
        return f"Only someone from {' or '.join(quorum.named_groups)} can say how this ended."
    return None


def denial_blocker(person: Person, quorum: Quorum, colleagues: Sequence[Person]) -> str | None:
    """Whoever says that a write did not happen clears the way for paying it again, so that too takes a second person.

    If there is none, an author may say it after all, since the write would otherwise hold its subject for ever.
    """
    if not person.is_barred_author:
        return None
    able = [each.name for each in colleagues if not each.is_barred_author and not settlement_blocker(each, quorum)]
    if not able:
        return None
    return f"You had a hand in this request, so someone else must say that it did not happen: {either(able)} can."


def either(names: Sequence[str]) -> str:
    """List names in words such as "lee, sam or 12 others"."""
    shown = list(names)
    if len(names) > _MOST_NAMES + 1:
        shown = [*names[:_MOST_NAMES], f"{len(names) - _MOST_NAMES} others"]
    if len(shown) == 1:
        return shown[0]
    return f"{', '.join(shown[:-1])} or {shown[-1]}"


def lapsed_approval(approvers: Sequence[Person], quorum: Quorum, lost_passkeys: Collection[str] = ()) -> str | None:
    """Why the approvals that were given do not suffice any more, with everyone's roles and groups as they are now.

    `lost_passkeys` names those who signed with a passkey that has since been removed, and so may have been stolen.
    """
    able = {person.name: person.groups for person in approvers if not approver_blocker(person)}
    now = quorum.filled_by(able, set(quorum.signers) - set(lost_passkeys))
    if not now.missing:
        return None
    if not quorum.filled_by(able, quorum.signers).missing:
        return f"The passkey with which {' and '.join(lost_passkeys)} signed has been removed."
    lapsed = [person.name for person in approvers if person.name not in now.approvers]
    if not lapsed:  # They are all still approvers, so some may have left a group.
        lapsed = [person.name for person in approvers if set(quorum.approvers[person.name]) - set(person.groups)]
    if lapsed:
        return f"{' and '.join(lapsed)} may no longer approve this."
    return f"It still needs {now.still_needed}."


def can_be_approved(approvers: Sequence[Person], quorum: Quorum) -> bool:
    """Whether all these people together could make up the quorum."""
    able = {person.name: person.groups for person in approvers if not approver_blocker(person)}
    return not quorum.filled_by(able, [person.name for person in approvers if person.has_passkey]).missing
