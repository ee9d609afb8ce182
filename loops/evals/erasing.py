"""Erasure's reach into suites and runs."""

from collections import Counter
from collections.abc import Sequence

from django.db.models import F

from loops.evals.models import Case, Suite, Trial


def forget(task_ids: Sequence[str]) -> None:
    """Delete these tasks' cases, and have each suite count how many it lost.

    Call it in the transaction that erases the tasks, with them locked.
    """
    cases = Case.objects.filter(task_id__in=task_ids)
    for suite_id, gone in sorted(Counter(cases.exclude(suite=None).values_list("suite_id", flat=True)).items()):
        Suite.objects.filter(pk=suite_id).update(erased_cases=F("erased_cases") + gone)
    cases.delete()
    Trial.objects.filter(fork_id__in=task_ids).update(differences="")  # A fork can be erased without its parent.
