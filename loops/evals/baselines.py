"""What a run's verdicts are compared with.

An inconclusive case says nothing about the agent, so it is never a baseline. If it were, one run during an outage would
hide every regression from the next.
"""

from collections.abc import Iterable
from typing import NamedTuple

from loops.evals.models import Run
from loops.evals.results import verdicts_by_case
from loops.evals.verdicts import JUDGED


class Earlier(NamedTuple):
    verdict: str
    run: Run


def last_verdicts(case_ids: Iterable[int], earlier_runs: Iterable[Run]) -> dict[int, Earlier]:
    """Return each case's latest pass or failure in these runs, which must come newest first."""
    found: dict[int, Earlier] = {}
    sought = set(case_ids)
    for run in earlier_runs:
        if not sought:
            break
        verdicts = verdicts_by_case([run])[run.pk]
        sought &= verdicts.keys()  # A run tries the whole suite, so a case that it lacks is in no earlier one either.
        for case_id in sought:
            if verdicts[case_id] in JUDGED:
                found[case_id] = Earlier(verdicts[case_id], run)
        sought -= found.keys()
    return found
