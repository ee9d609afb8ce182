"""What a run will cost, and how many trials its cap can afford."""

from dataclasses import dataclass
from decimal import Decimal

from django.db.models import QuerySet, Sum

from loops.core import jsontext
from loops.core.completion import Usage
from loops.evals.models import Case, Run
from loops.tools.agent import Agent

_CHARACTERS_A_TOKEN = 4


@dataclass(frozen=True)
class Estimate:
    requests: int
    tokens: int
    cost: Decimal | None  # None if the model has no prices.


def estimate(cases: QuerySet[Case], agent: Agent, repeat: int) -> Estimate:
    """Estimate a run, supposing that the agent takes as many rounds as the record shows and that nothing is cached."""
    sums = cases.aggregate(asked=Sum("requests"), read=Sum("characters_read"), written=Sum("characters_written"))
    requests, read, written = (repeat * (sums[name] or 0) for name in ("asked", "read", "written"))
    preamble = len(agent.system_message) + len(jsontext.dumps([vars(tool.spec) for tool in agent.tools.values()]))
    tokens_in = (read + requests * preamble) // _CHARACTERS_A_TOKEN
    tokens_out = written // _CHARACTERS_A_TOKEN
    return Estimate(requests, tokens_in + tokens_out, agent.model.cost(Usage(input=tokens_in, output=tokens_out)))


def affordable(run: Run, most: int) -> int:
    """Return how many trials may be under way at once. Near its cap a run goes one by one, to pass it by little."""
    if run.max_cost is None:
        return most
    judged = run.trials.exclude(verdict="").exclude(fork=None).count()
    if not judged:
        return 1
    if not run.cost:
        return most
    trials_within_cap = int((run.max_cost - run.cost) * judged / run.cost)  # At the average cost so far.
    return max(min(trials_within_cap, most), 1)
