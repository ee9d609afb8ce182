"""What the eval pages share."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from django.db.models import QuerySet

from console.pages.debug.charts import Share
from console.pages.debug.common import excerpt
from loops.actions import suites
from loops.core import jsontext
from loops.core.masking import Mask
from loops.evals.cases import Write
from loops.evals.models import Case, Run, Suite
from loops.evals.results import verdicts_by_case
from loops.evals.verdicts import Verdict
from loops.models import Actor

TONES = {Verdict.PASSED: "good", Verdict.FAILED: "bad", Verdict.INCONCLUSIVE: "doubt", "": "busy"}


@dataclass
class Scored:
    run: Run
    verdicts: dict[int, str]  # By case.

    @property
    def counts(self) -> Counter[str]:
        return Counter(self.verdicts.values())

    @property
    def passed(self) -> Share:
        return Share(self.counts[Verdict.PASSED], len(self.verdicts), "")

    @property
    def tone(self) -> str:
        worst = next((each for each in (Verdict.FAILED, Verdict.INCONCLUSIVE) if self.counts[each]), Verdict.PASSED)
        return TONES[worst if self.run.ended_at else ""]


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
