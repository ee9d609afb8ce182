"""The quorum of a write: whose approvals it needs, and which of them it still lacks.

A write's *needs* are a list of *entries*, such as "two from finance", and each entry has that many *seats*. One person
fills one seat. Someone in two groups is moved to whichever seat is left for them, so the order in which people approve
never matters. A seat that needs a passkey takes only an approval that was signed.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from loops.policy.declarations import Approvers, Needs


def dump_needs(needs: Needs) -> str:
    entries = [dict(vars(need)) for need in needs]
    for entry in entries:
        if not entry["passkey"]:  # Digests cover this text, so it stays as it was before there were passkeys.
            del entry["passkey"]
    return json.dumps(entries, ensure_ascii=False)


def load_needs(text: str) -> Needs:
    return tuple(Approvers(*need.pop("groups"), **need) for need in json.loads(text))


def same_needs(first: Needs, second: Needs) -> bool:
    """Compare who is needed, whatever the order of the entries and of their groups."""
    return sorted(map(_comparable, first)) == sorted(map(_comparable, second))


def _comparable(need: Approvers) -> tuple[list[str], int, list[str], float, bool]:
    return sorted(need.groups), need.count, sorted(need.escalate_to), need.escalate_after or 0, need.passkey


def entry_name(need: Approvers) -> str:
    """Name an entry in a way that stays the same from one revision to the next."""
    return " ".join(sorted(need.groups))


def escalation_name(need: Approvers) -> str:
    """Name an entry with its delay, so that an edit cannot carry a quick escalation over to a slow one."""
    return f"{entry_name(need)} after {need.escalate_after or 0:g}>{' '.join(sorted(need.escalate_to))}"


def in_words(needs: Needs) -> str:
    return " and ".join(_people(need.count, need.groups, need.passkey) for need in needs)


@dataclass(frozen=True)
class Quorum:
    """A write's needs, with the people who have approved it so far."""

    needs: Needs
    escalated: Collection[str] = ()  # By `escalation_name`.
    approvers: Mapping[str, Collection[str]] = field(default_factory=dict)  # Each one's groups, by name.
    signers: Collection[str] = ()  # Those of them whose approval a passkey signed.

    def groups_for(self, need: Approvers) -> tuple[str, ...]:
        """Return the groups whose members may fill this entry now. There are none if any approver will do."""
        wider = need.escalate_to if escalation_name(need) in self.escalated else ()
        return tuple(dict.fromkeys(need.groups + wider))

    @property
    def named_groups(self) -> list[str]:
        return self._groups_of(self.needs)

    @property
    def needs_passkey(self) -> bool:
        return any(need.passkey for need in self.needs)

    @property
    def is_escalated(self) -> bool:
        return any(escalation_name(need) in self.escalated for need in self.needs)

    @cached_property
    def seated(self) -> list[list[str]]:
        """Who fills each entry, when as many seats as possible are filled."""
        seats: list[list[str]] = [[] for _ in self.needs]
        for name in self.approvers:
            self._make_room(self._entries_for(name), seats, set(), name)
        return seats

    @property
    def missing(self) -> int:
        return sum(need.count for need in self.needs) - sum(map(len, self.seated))

    @cached_property
    def open_needs(self) -> Needs:
        """The entries for which one more person would bring the request nearer to being approved."""
        return tuple(
            need
            for entry, need in enumerate(self.needs)
            if self._make_room([entry], [list(names) for names in self.seated], set(), "")
        )

    @property
    def open_to(self) -> list[str] | None:
        """The groups whose members can fill a seat now. None if any approver can."""
        if any(not need.groups for need in self.open_needs):
            return None
        return self._groups_of(self.open_needs)

    def has_seat_for(self, groups: Collection[str], *, signed: bool = True) -> bool:
        return any(self._admits(need, groups, signed) for need in self.open_needs)

    def takes_signature_from(self, groups: Collection[str]) -> bool:
        """Whether a signature would let someone in these groups fill a seat, now or when others have come and gone."""
        return any(need.passkey and self._admits(need, groups, signed=True) for need in self.needs)

    def filled_by(self, approvers: Mapping[str, Collection[str]], signers: Collection[str] = ()) -> "Quorum":
        return replace(self, approvers=approvers, signers=signers)

    @property
    def still_needed(self) -> str:
        """What is missing, in words such as "1 from finance"."""
        left = [(need, need.count - len(names)) for need, names in zip(self.needs, self.seated, strict=True)]
        if sum(count > 0 for _, count in left) < len(self.open_needs):  # Someone could still change seats.
            return _people(self.missing, self.open_to or (), all(need.passkey for need in self.open_needs))
        return " and ".join(_people(count, self.groups_for(need), need.passkey) for need, count in left if count)

    def seat_of(self, name: str) -> str | None:
        """The group for which this person's approval counts, if it counts for one."""
        for need, names in zip(self.needs, self.seated, strict=True):
            if name in names:
                return next((group for group in self.groups_for(need) if group in self.approvers[name]), None)
        return None

    def _groups_of(self, needs: Needs) -> list[str]:
        return list(dict.fromkeys(group for need in needs for group in self.groups_for(need)))

    def _admits(self, need: Approvers, groups: Collection[str], signed: bool) -> bool:
        if need.passkey and not signed:
            return False
        return not need.groups or not set(self.groups_for(need)).isdisjoint(groups)

    def _entries_for(self, name: str) -> list[int]:
        """List the entries that this person's approval may fill, those that take any group coming last."""
        groups, signed = self.approvers[name], name in self.signers
        entries = [entry for entry, need in enumerate(self.needs) if self._admits(need, groups, signed)]
        return sorted(entries, key=lambda entry: not self.needs[entry].groups)

    def _make_room(self, entries: list[int], seats: list[list[str]], tried: set[int], name: str) -> bool:
        """Seat someone at one of these entries, moving others on if need be (Kuhn's algorithm for a matching)."""
        entries = [entry for entry in entries if entry not in tried]
        for entry in entries:
            if len(seats[entry]) < self.needs[entry].count:
                seats[entry].append(name)
                return True
        tried.update(entries)
        for entry in entries:
            for position, other in enumerate(seats[entry]):
                if self._make_room(self._entries_for(other), seats, tried, other):
                    seats[entry][position] = name
                    return True
        return False


def _people(count: int, groups: Collection[str], passkey: bool) -> str:
    how = " with a passkey" if passkey else ""
    if groups:
        return f"{count} from {' or '.join(groups)}{how}"
    return f"1 approver{how}" if count == 1 else f"{count} approvers{how}"
