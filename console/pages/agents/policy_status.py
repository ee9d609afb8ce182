"""How approval policy stands: the groups, the allowances, and the requests that nobody could approve."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from functools import cache
from typing import Any

from django.db.models import Count, Min, QuerySet
from django.utils import timezone

from loops.core.vocabulary import State
from loops.models import Account, Operation, Purse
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

    @property
    def share(self) -> Decimal:
        return min(self.used / self.limit, Decimal(1)) if self.limit else Decimal(1)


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


def allowance_use(purses: QuerySet[Purse]) -> Iterator[Use]:
    """For an allowance with keys, that of the fullest key."""
    for team, name in purses.values_list("team", "name").order_by("team", "name").distinct():
        latest = purses.filter(team=team, name=name).order_by("-checked_at")[:MOST_KEYS]
        yield max(map(_use_of, latest), key=lambda use: use.share)


def out_of_reach() -> list[Stuck]:
    """Requests that need the same are judged together. Those that bar their authors are also judged one by one."""
    pending, approvers = Operation.objects.filter(state=State.PENDING), cache(approvers_for)
    alike = pending.values("team", "needs", "approvals_needed", "open_to").annotate(number=Count("pk"), first=Min("pk"))
    stuck: Counter[tuple[str, str]] = Counter()
    for row in alike.order_by():
        kind: dict[str, Any] = dict(row)
        number, sample = kind.pop("number"), pending.filter(pk=kind.pop("first")).first()
        if sample is None:
            continue
        sample.self_approval, name = True, (sample.team, in_words(sample.needed))
        if not Review(sample).can_be_approved(approvers(sample.team)):
            stuck[name] += number
            continue
        barring = (
            pending.filter(self_approval=False, **kind).select_related("task").prefetch_related("decisions__account")
        )
        for operation in barring.order_by("expires_at")[:_MOST_WITH_AUTHORS]:
            stuck[name] += not Review(operation).can_be_approved(approvers(operation.team))
    return [Stuck(team, needs, number) for (team, needs), number in sorted(stuck.items()) if number]


def _use_of(purse: Purse) -> Use:
    used = purse.used_since(timezone.now() - timedelta(seconds=purse.seconds))
    window = allowances.window_in_words(purse.seconds)
    return Use(purse.team, purse.name, purse.has_key, used, Decimal(purse.limit_text), window)
