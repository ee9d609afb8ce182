"""How approval policy stands: the groups, the allowances, and the requests that nobody could approve."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache
from typing import Any

from django.db.models import Count, Min, QuerySet
from django.utils import timezone

from loops.audit.models import Entry
from loops.core.vocabulary import State
from loops.models import Account, AllowanceTotal, Operation, WriteSwitch
from loops.models.review import Review, approvers_for
from loops.policy import allowances
from loops.policy.quorum import in_words

MOST_KEYS = 50  # Of an allowance with keys, only those that were used last are looked at.
_MOST_WITH_AUTHORS = 100


@dataclass(frozen=True)
class Use:
    team: str
    name: str
    has_key: bool
    used: Decimal
    limit: Decimal
    window: str
    # Only a hook knows the limit, and it says so only when it judges a write. The rules have changed since it last did.
    is_limit_in_doubt: bool
    spent_until: datetime | None  # After a restore, an allowance counts as spent for one window.

    @property
    def share(self) -> Decimal:
        if self.spent_until or not self.limit:
            return Decimal(1)
        return min(self.used / self.limit, Decimal(1))


@dataclass(frozen=True)
class Stuck:
    team: str
    needs: str
    number: int


def members_by_group() -> dict[str, list[Account]]:
    members = defaultdict(list)
    for account in Account.objects.filter(is_active=True).exclude(groups=[]).order_by("username"):
        for group in account.groups:
            members[group].append(account)
    return dict(sorted(members.items()))


def allowance_use(totals: QuerySet[AllowanceTotal]) -> Iterator[Use]:
    """Yield how much of each allowance is used. For an allowance with keys, that is the use of its fullest key."""
    change = Entry.objects.filter(kind="rules.change").last()
    changed_at = change.moment if change else None
    restored_at = WriteSwitch.objects.values_list("restored_at", flat=True).first()
    for team, name in totals.values_list("team", "name").order_by("team", "name").distinct():
        latest = list(totals.filter(team=team, name=name).order_by("-checked_at")[:MOST_KEYS])
        yield max((_use_of(each, latest[0], changed_at, restored_at) for each in latest), key=lambda use: use.share)


def out_of_reach() -> list[Stuck]:
    """Count the pending requests that today's accounts could not approve.

    Requests that need the same approvers are judged once, by a sample. If that could be approved, those that bar their
    own authors are also judged one by one, since barring someone may leave too few.
    """
    pending = Operation.objects.filter(state=State.PENDING)
    approvers = cache(approvers_for)
    alike = pending.values("team", "needs", "approvals_needed", "open_to").annotate(number=Count("pk"), first=Min("pk"))
    stuck: Counter[tuple[str, str]] = Counter()
    for row in alike.order_by():
        kind: dict[str, Any] = dict(row)
        number = kind.pop("number")
        sample = pending.filter(pk=kind.pop("first")).first()
        if sample is None:
            continue
        sample.self_approval = True  # It stands for the whole kind, so its own authors must not count. It is not saved.
        name = (sample.team, in_words(sample.needed))
        if not Review(sample).can_be_approved(approvers(sample.team)):
            stuck[name] += number
            continue
        barring = (
            pending.filter(self_approval=False, **kind).select_related("task").prefetch_related("decisions__account")
        )
        for operation in barring.order_by("expires_at")[:_MOST_WITH_AUTHORS]:
            if not Review(operation).can_be_approved(approvers(operation.team)):
                stuck[name] += 1
    return [Stuck(team, needs, number) for (team, needs), number in sorted(stuck.items()) if number]


def _use_of(
    total: AllowanceTotal, newest: AllowanceTotal, rules_changed_at: datetime | None, restored_at: datetime | None
) -> Use:
    """Describe one key's total. If it was last judged under older rules, the `newest` key may know a lower limit."""
    now, window = timezone.now(), timedelta(seconds=total.seconds)
    limit = Decimal(total.limit_text)
    if rules_changed_at and total.checked_at < rules_changed_at:
        limit = min(limit, Decimal(newest.limit_text))
    return Use(
        total.team,
        total.name,
        total.has_key,
        total.used_since(now - window),
        limit,
        allowances.window_in_words(total.seconds),
        is_limit_in_doubt=rules_changed_at is not None and newest.checked_at < rules_changed_at,
        spent_until=restored_at + window if restored_at and restored_at + window > now else None,
    )
