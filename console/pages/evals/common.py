"""What the eval pages share."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from django.db.models import QuerySet

from console.pages.debug.common import about, excerpt
from loops.actions import suites
from loops.core import jsontext
from loops.core.masking import Mask
from loops.evals.cases import Write
from loops.evals.models import Case, Run, Suite
from loops.evals.results import verdicts_by_case
from loops.evals.verdicts import JUDGED, Verdict
from loops.models import Actor, Task

TONES = {Verdict.PASSED: "good", Verdict.FAILED: "bad", Verdict.INCONCLUSIVE: "doubt", "": "busy"}


@dataclass
class Scored:
    run: Run
    verdicts: dict[int, str]  # By case.

    @property
    def counts(self) -> Counter[str]:
        return Counter(self.verdicts.values())

    @property
    def score(self) -> str:
        """An inconclusive case is no failure, so it is counted apart."""
        judged = sum(self.counts[verdict] for verdict in JUDGED)
        unjudged = self.counts[Verdict.INCONCLUSIVE]
        if not self.run.ended_at:
            return "Running"
        if not self.verdicts:
            return "No case is left"
        if not judged:
            return "Stopped, none judged" if self.run.stopped_because else "None judged"
        passed = f"{self.counts[Verdict.PASSED]:,} of {judged:,} passed"
        return f"{passed}, {unjudged:,} not judged" if unjudged else passed

    @property
    def tone(self) -> str:
        if not self.run.ended_at:
            return TONES[""]
        for verdict in (Verdict.FAILED, Verdict.INCONCLUSIVE):
            if self.counts[verdict]:
                return TONES[verdict]
        return TONES[Verdict.PASSED]


def scored(runs: Iterable[Run]) -> list[Scored]:
    listed = list(runs)
    verdicts = verdicts_by_case(listed)
    return [Scored(run, verdicts[run.pk]) for run in listed]


def runs_of(actor: Actor, suite: Suite | None) -> QuerySet[Run]:
    """Newest first."""
    return suites.visible(actor, Run.objects.filter(suite=suite)).select_related("setup").order_by("-pk")


def title_of(case: Case) -> str:
    return " ".join(excerpt(case.mask.text(case.message.text), 300).split())


def written(write: Write, mask: Mask) -> str:
    return f"{mask.text(write.tool)} {jsontext.dumps(mask.value(write.arguments))}"


def why_left_out(added: suites.Added) -> dict[str, str]:
    """Say, by task id, why each was left out. It holds no content, so it can wait in the session for the next page."""
    no_case = dict.fromkeys(added.tasks_without_a_case, "No turn has ended with every write decided.")
    return no_case | dict.fromkeys(added.tasks_of_other_teams, "It belongs to another team than the suite.")


def left_out_tasks(actor: Actor, reasons: dict[str, str]) -> list[dict[str, Any]]:
    """For evals/_left_out.html."""
    tasks = suites.visible(actor, Task.objects.filter(pk__in=reasons).order_by("-pk"))
    return [about(task) | {"reason": reasons[task.pk]} for task in tasks]
