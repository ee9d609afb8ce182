"""What a run will cost, what it has cost, and its cap."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from django.db.models import QuerySet, Sum

from loops.core import jsontext
from loops.core.budget import Stop
from loops.core.completion import Usage
from loops.core.vocabulary import StopReason
from loops.evals.models import Case, Run
from loops.models import Task
from loops.tools.agent import Agent

CAP_REACHED = "The run reached its cost cap."
_CHARACTERS_A_TOKEN = 4


@dataclass(frozen=True)
class Estimate:
    requests: int
    tokens: int
    cost: Decimal | None  # None if the model has no prices.


def estimate(cases: QuerySet[Case], agent: Agent, repeat: int) -> Estimate:
    """Supposes that the agent takes as many rounds as the record shows, and that nothing is cached."""
    sums = cases.aggregate(asked=Sum("requests"), read=Sum("characters_read"), written=Sum("characters_written"))
    requests, read, written = (repeat * (sums[name] or 0) for name in ("asked", "read", "written"))
    preamble = len(agent.system_message) + len(jsontext.dumps([vars(tool.spec) for tool in agent.tools.values()]))
    tokens_in, tokens_out = (read + requests * preamble) // _CHARACTERS_A_TOKEN, written // _CHARACTERS_A_TOKEN
    return Estimate(requests, tokens_in + tokens_out, agent.model.cost(Usage(input=tokens_in, output=tokens_out)))


def spent(run: Run) -> Decimal:
    """With what the forks that have no verdict yet have cost so far."""
    under_way = run.trials.filter(verdict="", fork__isnull=False).values_list("fork__cost_text", flat=True)
    return sum((Decimal(text) for text in under_way if text), run.cost or Decimal(0))


def is_over(run: Run) -> bool:
    return run.max_cost is not None and spent(run) >= run.max_cost


def affordable(run: Run, most: int) -> int:
    """How many trials may be under way at once. Near its cap a run goes one by one, so that it passes it by little."""
    if run.max_cost is None:
        return most
    judged = run.trials.exclude(verdict="").exclude(fork=None).count()
    if not judged:
        return 1
    return max(min(int((run.max_cost - run.cost) * judged / run.cost), most), 1) if run.cost else most


def stop_if_over(task: Task, **_: Any) -> Stop | None:
    """The engine asks this before each request of a run's fork."""
    run = Run.objects.filter(trials__fork=task, trials__verdict="").first()
    if run and (why := run.stopped_because or (is_over(run) and CAP_REACHED)):
        return Stop(StopReason.CANCELLED, why)
    return None
