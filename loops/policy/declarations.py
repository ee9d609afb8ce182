"""What a write's `approvals` hook may return."""

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from uuid import UUID

from loops.core.checks import NAME, require_count, require_seconds

MOST_APPROVALS = 2**31 - 1  # What the column holds.


@dataclass(frozen=True, init=False)
class Approvers:
    """`count` people from any of these groups; with no group, from all approvers.

    If the entry is still open `escalate_after` seconds after it was first asked for, `escalate_to` may fill it too.
    With `passkey`, only an approval that the person's passkey has signed counts.
    """

    groups: tuple[str, ...]
    count: int
    escalate_to: tuple[str, ...]
    escalate_after: float | None
    passkey: bool

    def __init__(
        self,
        *groups: str,
        count: int = 1,
        escalate_to: str | Iterable[str] | None = None,
        escalate_after: float | None = None,
        passkey: bool = False,
    ) -> None:
        require_count("Approvers: count", count, 1)
        if not isinstance(passkey, bool):
            raise ValueError(f"Approvers: passkey must be True or False, not {passkey!r}")
        if isinstance(escalate_to, str):
            escalate_to = [escalate_to]
        wider = _group_names(escalate_to or ())
        if bool(wider) != (escalate_after is not None):
            raise ValueError("Approvers: give both escalate_to and escalate_after, or neither")
        if escalate_after is not None:
            require_seconds("Approvers: escalate_after", escalate_after)
            escalate_after = float(escalate_after)
            if not groups:
                raise ValueError(
                    "Approvers: with no group every approver may approve, so nobody is left to escalate to"
                )
        # The class is frozen, so its fields cannot be assigned in the usual way.
        vars(self).update(
            groups=_group_names(groups), count=count, escalate_to=wider, escalate_after=escalate_after, passkey=passkey
        )


Needs = tuple[Approvers, ...]


@dataclass(frozen=True, init=False)
class Allowance:
    """Approve by policy while the spends under this name and key, in the last `seconds`, come to at most `limit`.

    Otherwise `otherwise` applies: a number of approvers, `Approvers`, or a list of them.
    """

    name: str
    spend: Decimal
    limit: Decimal
    seconds: float
    key: str | None
    otherwise: Needs

    def __init__(
        self,
        name: str,
        *,
        spend: Decimal | float,
        limit: Decimal | float,
        seconds: float = 86400,
        key: str | int | UUID | None = None,
        otherwise: int | Approvers | Iterable[Approvers] = 1,
    ) -> None:
        if not isinstance(name, str) or not NAME.fullmatch(name):
            raise ValueError(f"Allowance: a name is 1 to 64 letters, digits, '_', '.' or '-', not {name!r}")
        require_seconds("Allowance: seconds", seconds)
        if isinstance(key, bool) or not isinstance(key, str | int | UUID | None):
            raise ValueError(f"Allowance: key must be text, a whole number or a UUID, not {type(key).__name__}")
        vars(self).update(
            name=name,
            spend=_amount("spend", spend),
            limit=_amount("limit", limit),
            seconds=float(seconds),
            key=None if key is None else str(key),
            otherwise=_needs("Allowance: otherwise must be a number from 1, Approvers or a list of them", otherwise),
        )


@dataclass(frozen=True)
class Ruling:
    """What the hook said, in one shape."""

    needs: Needs  # Who must approve, unless policy does.
    by_policy: bool = False  # Policy may approve, within the allowance if there is one.
    allowance: Allowance | None = None

    @classmethod
    def of(cls, returned: Any) -> "Ruling":
        """Read what an `approvals` hook returned. Raises ValueError, in words for the developer."""
        if isinstance(returned, Allowance):
            return cls(returned.otherwise, by_policy=True, allowance=returned)
        if type(returned) is int and returned == 0:
            return cls((Approvers(),), by_policy=True)
        return cls(_needs("it must be a whole number from 0 up, Approvers, a list of them, or an Allowance", returned))


def _needs(rule: str, given: Any) -> Needs:
    if type(given) is int and given > 0:
        given = Approvers(count=given)
    needs = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not needs or not all(isinstance(need, Approvers) for need in needs):
        raise ValueError(f"{rule}, not {given!r}")
    if sum(need.count for need in needs) > MOST_APPROVALS:
        raise ValueError(f"at most {MOST_APPROVALS} approvals can be asked for")
    return needs


def _group_names(names: Iterable[Any]) -> tuple[str, ...]:
    names = tuple(names)
    for name in names:
        if not isinstance(name, str) or not NAME.fullmatch(name):
            raise ValueError(f"Approvers: a group's name is 1 to 64 letters, digits, '_', '.' or '-', not {name!r}")
    return tuple(dict.fromkeys(names))


def _amount(field: str, value: Any) -> Decimal:
    is_number = isinstance(value, int | float | Decimal) and not isinstance(value, bool)
    if is_number:
        amount = Decimal(str(value))
        if amount.is_finite() and amount >= 0:
            return amount
    raise ValueError(f"Allowance: {field} must be a number from 0 up, not {value!r}")
