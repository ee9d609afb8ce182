"""A run's verdicts, case by case, and the same as JSON and as JUnit XML."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from loops.core import jsontext
from loops.evals.models import Case, Run, Trial
from loops.evals.verdicts import Difference, Verdict

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def overall(tries: Iterable[str]) -> str:
    """Return a case's verdict from those of its tries. It passes only if all do, and is empty while that is open."""
    seen = set(tries)
    for verdict in (Verdict.FAILED, "", Verdict.INCONCLUSIVE):
        if verdict in seen:
            return verdict
    return Verdict.PASSED


def verdicts_by_case(runs: Iterable[Run]) -> dict[int, dict[int, str]]:
    """For each of these runs, each case's verdict."""
    tries: dict[int, dict[int, list[str]]] = {run.pk: defaultdict(list) for run in runs}
    for run_id, case_id, verdict in Trial.objects.filter(run__in=tries).values_list("run_id", "case_id", "verdict"):
        tries[run_id][case_id].append(verdict)
    return {run_id: {case: overall(each) for case, each in cases.items()} for run_id, cases in tries.items()}


@dataclass
class Result:
    case: Case
    trials: list[Trial]

    @cached_property
    def verdict(self) -> str:
        return overall(trial.verdict for trial in self.trials)

    @property
    def tries_passed(self) -> int:
        return sum(trial.verdict == Verdict.PASSED for trial in self.trials)

    @property
    def telling_fork(self) -> str | None:
        """The fork of the first try that has the case's verdict."""
        return next((trial.fork_id for trial in self.trials if trial.verdict == self.verdict), None)

    @property
    def differences(self) -> list[Difference]:
        """The differences of all its tries, each once.

        They are masked again, because the task may have gained a sensitive value since they were stored.
        """
        mask = self.case.mask
        found = []
        for trial in self.trials:
            for stored in jsontext.loads(trial.differences or "[]"):
                found.append(Difference(stored["kind"], stored["tool"], mask.text(stored["text"])))
        return list(dict.fromkeys(found))


def results_of(run: Run, case_ids: list[int] | None = None) -> list[Result]:
    trials = run.trials.all() if case_ids is None else run.trials.filter(case__in=case_ids)
    cases = Case.objects.filter(pk__in=trials.values("case_id")).select_related("task", "message").order_by("pk")
    results = {case.pk: Result(case, []) for case in cases}
    for trial in trials.order_by("pk"):
        if trial.case_id in results:
            results[trial.case_id].trials.append(trial)
    return [result for result in results.values() if result.trials]


def in_words(difference: Difference) -> str:
    return " ".join(filter(None, [difference.kind.replace("_", " "), difference.tool])) + f": {difference.text}"


def as_json(results: list[Result]) -> dict[str, Any]:
    counts = Counter(result.verdict for result in results)
    cases = [
        {
            "task": result.case.label or result.case.task_id,
            "turn": result.case.turn,
            "verdict": result.verdict,
            "forks": [trial.fork_id for trial in result.trials if trial.fork_id],
            "differences": [{"kind": d.kind, "tool": d.tool, "text": d.text} for d in result.differences],
            "unreviewed": result.case.unreviewed,
            "tries": len(result.trials),
            "tries_passed": result.tries_passed,
        }
        for result in results
    ]
    tries = {"tries": sum(len(r.trials) for r in results), "tries_passed": sum(r.tries_passed for r in results)}
    return {verdict.value: counts[verdict] for verdict in Verdict} | tries | {"cases": cases}


def as_junit(results: list[Result], name: str, seconds: float) -> bytes:
    """Write the results as JUnit XML. An inconclusive case is an error, so that CI does not take it for a pass."""
    counts = Counter(result.verdict for result in results)
    root = Element("testsuites")
    suite = SubElement(
        root,
        "testsuite",
        tests=str(len(results)),
        failures=str(counts[Verdict.FAILED]),
        errors=str(counts[Verdict.INCONCLUSIVE]),
        name=name,
        time=f"{seconds:.3f}",
    )
    for result in results:
        case = SubElement(suite, "testcase", classname=name, name=_fit_for_xml(str(result.case)))
        if result.verdict != Verdict.PASSED:
            lines = [_fit_for_xml(in_words(difference)) for difference in result.differences]
            tag = "failure" if result.verdict == Verdict.FAILED else "error"
            problem = SubElement(case, tag, type=result.verdict, message=lines[0] if lines else "")
            problem.text = "\n".join(lines)
    indent(root)
    return tostring(root, encoding="utf-8", xml_declaration=True)


def _fit_for_xml(text: str) -> str:
    return _NOT_IN_XML.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
