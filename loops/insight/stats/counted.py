"""What the overview counts. Its totals and the lists behind them both start from here, so that they agree."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from typing import Any

from django.db.models import Case, Q, QuerySet, Value, When

from loops import conversation
from loops.core.vocabulary import ENDED, State
from loops.models import Account, Operation, Origin, Task
from loops.models.tasks import EVALS, RECORDINGS

EXPERIMENTS = (Origin.IMPORT, Origin.FORK, Origin.LIVE_FORK, *EVALS)
BY_PEOPLE = ("approved", "edited", "sent_back", "rejected")
UNDECIDED = ("pending", "expired", "cancelled")
# The tasks whose tokens and cost are charted. A recording never ends, so it counts with what it has used so far.
IS_CHARTED = Q(status__in=ENDED) | Q(origin__in=RECORDINGS)
# Each write has exactly one of these. An approval stands whatever became of the write afterwards.
DECISION = Case(
    When(state__in=[State.REJECTED, State.SENT_BACK], then="state"),
    When(approved_at__isnull=False, by_policy=True, then=Value("policy")),
    When(approved_at__isnull=False, edited=True, then=Value("edited")),
    When(approved_at__isnull=False, then=Value("approved")),
    When(state__in=[State.PENDING, State.EXPIRED], then="state"),
    default=Value("cancelled"),
)


@dataclass(frozen=True)
class Scope:
    """The tasks that a reader asks about. Each counts, with all that it did, on the day that it began (UTC)."""

    account: Account
    since: date
    until: date | None = None
    agent: str = ""

    def tasks(self) -> QuerySet[Task]:
        """One for each conversation."""
        return Task.objects.filter(self.of_task(), conversation.is_lead())

    def writes(self) -> QuerySet[Any]:
        return Operation.objects.filter(self.of_task("task__")).annotate(decision=DECISION)

    def of_task(self, way: str = "") -> Q:
        """The condition that a task is in the scope. `way` leads from the queried model to its task."""
        wanted: dict[str, object] = {"created_at__gte": datetime.combine(self.since, time.min, UTC)}
        if self.until:
            wanted["created_at__lte"] = datetime.combine(self.until, time.max, UTC)
        if self.agent:
            wanted["agent"] = self.agent
        within = Q(**{way + name: value for name, value in wanted.items()})
        return within & self.account.visibility(f"{way}team") & ~Q(**{f"{way}origin__in": EXPERIMENTS})
