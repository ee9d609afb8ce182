"""Find the operations that an auditor names by an id, a reference, or words such as an order's number."""

import re
from dataclasses import dataclass, field

from django.db.models import Q

from loops import masks
from loops.insight.models import Document
from loops.insight.search import finding
from loops.insight.search.terms import Query, fold
from loops.models import Operation, Task
from loops.models.lookups import ID, reads_as
from loops.models.operations import REFERENCE_INDEXED, REFERENCE_START

MOST_TASKS = 500


class TooMany(Exception):
    """More than `MOST_TASKS` hold the words."""


@dataclass
class Named:
    ids: list[str]  # Of tasks and of operations.
    remarks: dict[str, str] = field(default_factory=dict)  # By task, where it was found only in a looser way.

    @property
    def condition(self) -> Q:
        operation_ids = [each for each in self.ids if each.startswith("op_")]
        return Q(pk__in=operation_ids) | Q(task__in=[each for each in self.ids if not each.startswith("op_")])


def named_by(text: str) -> Named:
    """The tasks and operations that this text names. Raises `TooMany`.

    Search finds a code however its hyphens fall, so `TK2-1` also finds `TK-21`. Such finds are left out when something
    has exactly this reference, and are marked when nothing has.
    """
    if ID.fullmatch(text.lower()):
        return Named([text.lower()])
    referred = Task.objects.filter(reads_as("reference", text)).values_list("pk", flat=True)[: MOST_TASKS + 1]
    exact = [*referred, *_known_to_the_service_as(text)]
    query = Query.parse(text)
    found = finding.task_ids(query, MOST_TASKS) if query else []
    if len(exact) > MOST_TASKS or (found is None and not exact):
        raise TooMany
    # `found` is None for a reference such as 10, which is an amount in too many tasks. Only the exact ones count then.
    others = set(found or ()) - set(exact)
    loose = others - _spelling_it_so(text, others) if _is_code(text) else set()
    if not exact:
        return Named(sorted(others), dict.fromkeys(loose, "Spelled otherwise"))
    mentions = others - loose
    own_tasks = Operation.objects.filter(pk__in=exact).values_list("task_id", flat=True)
    return Named(sorted({*exact, *mentions}), dict.fromkeys(mentions.difference(own_tasks), "Only mentions it"))


def _known_to_the_service_as(reference: str) -> list[str]:
    """The operations to which the service gave this reference. A masked one is left out, or guesses could be tested."""
    indexed = Operation.objects.exclude(service_reference="").alias(start=REFERENCE_START)
    # The whole value is compared here, because SQLite would not use the index beside a condition on the column itself.
    alike = indexed.filter(start=reference[:REFERENCE_INDEXED]).values_list("pk", "service_reference")
    ids = [pk for pk, stored in alike if stored == reference][: MOST_TASKS + 1]
    having = Operation.objects.filter(pk__in=ids).select_related("task")
    return [each.pk for each in having if not masks.hides(each, "service_reference")]


def _is_code(text: str) -> bool:
    return len(text.split()) == 1 and any(map(str.isdigit, text))


def _spelling_it_so(code: str, task_ids: set[str]) -> set[str]:
    """Those of the tasks that hold the code exactly as it was typed."""
    bare = re.sub(r"^[\W_]+|[\W_]+$", "", fold(code))  # Quotation marks and a leading # are no part of it.
    whole_word = re.compile(rf"(?<![a-z0-9]){re.escape(bare)}(?![a-z0-9])")
    documents = Document.objects.filter(task_id__in=task_ids).values_list("task_id", "passages")
    return {task_id for task_id, passages in documents.iterator(50) if whole_word.search(fold(passages or ""))}
